"""The parameters that estimators of several families share. Each class gives its own default."""

from collections.abc import Mapping
from typing import Annotated, Literal

from widemargin.protocol import types
from widemargin.protocol.parameters import Bounds, LeftOut, check_threads

NJobs = Annotated[int | None, check_threads, "Threads. None is all the cores that may be used."]
MaxTime = Annotated[
    float | None,
    Bounds(above=0, infinite=True),
    "Seconds until it stops, with the model so far.",
]
Verbose = Annotated[bool | int, "Show progress on stderr."]
Verbosity = Annotated[Verbose, Bounds(at_least=0)]
RandomState = Annotated[types.Seed, "Seeds the random choices."]
WarmStart = Annotated[bool, "Start from the last fit."]
Shuffle = Annotated[bool, "Whether each pass takes the rows in a new order."]
FitIntercept = Annotated[bool, "Whether the model has an intercept."]
ClassWeight = Annotated[types.ClassWeight, "A factor by label, for the rows' weights."]
Cost = Annotated[float, Bounds(above=0), "The price of the loss. A larger one fits more closely."]
CostOrHardMargin = Annotated[
    float, Bounds(above=0, infinite=True), "The price of a margin violation. inf is a hard margin."
]
HingeLoss = Annotated[Literal["hinge", "squared_hinge"], "What a margin violation costs."]
MultiClass = Annotated[
    Literal["ovo", "ovr", "crammer_singer"],
    "One problem for each pair of classes, for each class, or for all at once.",
]
PenalizeIntercept = Annotated[bool, "Penalise the intercept like a weight, as LIBLINEAR does."]
Probability = Annotated[bool | LeftOut, "Also fit `predict_proba`. It does not change `predict`."]
Epsilon = Annotated[float, Bounds(at_least=0), "Errors up to this size, in y's units, are free."]
CopyX = Annotated[bool, "Accepted from scikit-learn. X is never written to."]
Alphas = Annotated[
    float | types.ArrayLike, Bounds(at_least=0, each=True), "The penalty, or one for each target."
]

# Of kernels. The kernel's own class checks the three numbers.
Kernel = Annotated[
    types.KernelLike,
    "A name, an object from `widemargin.kernels`, 'precomputed', or a function `f(A, B)` that "
    "returns a block. A function also takes lists of any objects.",
]
Gamma = Annotated[float | str, "For a kernel given by name: a number, 'scale' or 'auto'."]
Degree = Annotated[int, "Of the kernel named 'poly'."]
Coef0 = Annotated[float, "The constant of the kernels named 'poly' and 'sigmoid'."]
KernelParams = Annotated[Mapping[str, object] | None, "Keyword arguments of a kernel function."]
CacheSize = Annotated[
    float | None,
    Bounds(above=0, infinite=True),
    "Megabytes for kernel values. None is 30% of the available memory, or half of a GPU's.",
]
Precision = Annotated[
    Literal["auto", "float32", "float64"],
    "Of the kernel values. 'auto' uses float32 where a check in float64 shows it to be enough.",
]
NLandmarks = Annotated[
    int | None,
    Bounds(at_least=1),
    "Find the best model in the span of this many rows, in time that is linear in the data.",
]
Device = Annotated[str, "'cuda' or 'cuda:N' fits and predicts on a GPU, through CuPy or PyTorch."]
