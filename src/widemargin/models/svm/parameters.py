"""The parameters that the kernel SVMs share."""

from typing import Annotated, Literal

from widemargin.protocol import shared
from widemargin.protocol.parameters import Bounds

Nu = Annotated[
    float,
    Bounds(above=0, at_most=1),
    "At most this share of the weight violates the margin, and at least this share is on support "
    "vectors.",
]
Tol = Annotated[
    float,
    Bounds(above=0),
    "The KKT violation at which to stop, as in LIBSVM, once the duality gap is below 0.05.",
]
MaxIter = Annotated[
    int,
    Bounds(at_least=-1),
    "Two-variable steps for each problem. -1 is ten million or more.",
]
Shrinking = Annotated[bool, "Set aside rows that look settled. The optimum is the same."]
WarmStart = Annotated[bool, "Start from the last fit, if it had these classes and as many rows."]
RandomState = Annotated[shared.RandomState, "Seeds any folds and landmarks. None is a fixed seed."]
DecisionShape = Annotated[Literal["ovr", "ovo"], "A score for each class, or for each pair."]
BreakTies = Annotated[bool, "Break a tied vote by the scores. False takes the first class."]
