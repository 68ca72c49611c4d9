"""The parameters that the linear estimators share."""

from typing import Annotated, Literal

from widemargin.protocol import shared
from widemargin.protocol.parameters import Bounds

Tol = Annotated[float, Bounds(at_least=0), "The relative duality gap at which the fit stops."]
MaxIter = Annotated[
    int | None, Bounds(at_least=0), "The most Newton steps and sweeps. None is enough to converge."
]
RandomState = Annotated[shared.RandomState, "Seeds the order of the rows. None is a fixed seed."]
InterceptScaling = Annotated[float, "A penalised intercept is the weight of a feature this large."]
Dual = Annotated[Literal["auto", True, False], "A hint. The solver is chosen by the data's shape."]
L1Ratio = Annotated[
    float | None, Bounds(at_least=0, at_most=1), "The L1 term's share of an elastic net penalty."
]
