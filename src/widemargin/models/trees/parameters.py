"""The parameters that the tree models share. Where a count is wanted, a float is a fraction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np

from widemargin.protocol.parameters import Bounds
from widemargin.solvers.trees.bins import MAX_BINS

Impurity = Annotated[Literal["gini", "entropy", "log_loss"], "The impurity that a split lowers."]
Variance = Annotated[Literal["squared_error", "friedman_mse"], "Both lower the squared error."]
Split = Annotated[
    Literal["axis", "linear"],
    "'linear' also fits a linear SVM in each node, between two groups of its classes, and keeps "
    "that hyperplane where it beats the best single feature.",
]
AxisSplit = Annotated[Literal["axis"], "A regressor splits on one feature at a time."]
MaxDepth = Annotated[int | None, Bounds(at_least=1), "The most splits above a leaf."]
MaxLeafNodes = Annotated[
    int | None, Bounds(at_least=2), "The most leaves. With it, the best split is always made next."
]
MinSamplesSplit = Annotated[int | float, Bounds(at_least=2), "The rows a node needs to be split."]
MinSamplesLeaf = Annotated[int | float, Bounds(at_least=1), "The rows that a leaf must keep."]
MinWeightFractionLeaf = Annotated[
    float, Bounds(at_least=0, at_most=0.5), "The share of the weight that a leaf must keep."
]
MinImpurityDecrease = Annotated[float, Bounds(at_least=0), "The least that a split must gain."]
MaxFeatures = Annotated[
    Literal["sqrt", "log2"] | int | float | None,
    Bounds(at_least=1),
    "The features drawn for each split. None is all of them.",
]
CcpAlpha = Annotated[float, Bounds(at_least=0), "The price of a leaf, by which a tree is pruned."]
MaxBins = Annotated[int, Bounds(at_least=2, at_most=MAX_BINS), "The most bins of a feature."]
CategoricalFeatures = Annotated[
    Sequence[int] | Sequence[str] | np.ndarray | None,
    "The columns that hold categories, by position, name or mask. Their cells are whole numbers "
    "from 0. A negative one, or one that the fit has not seen, is missing.",
]

# Of ensembles.
NEstimators = Annotated[int, Bounds(at_least=1), "The number of trees."]
WarmStart = Annotated[bool, "Keep the trees of the last fit, and add more up to `n_estimators`."]
Bootstrap = Annotated[bool, "Draw each tree's rows, in proportion to their weights."]
MaxSamples = Annotated[
    int | float | None, Bounds(at_least=1), "The draws for each tree. None is one for each row."
]
OobScore = Annotated[
    bool | Callable[..., float],
    "Score each row by the trees that did not draw it: as `score` does, or by `f(y, predictions)`.",
]
Rounds = Annotated[NEstimators, "Rounds. Each adds a tree, or one for each of many classes."]
LearningRate = Annotated[float, Bounds(at_least=0), "The factor of each tree's values."]
Subsample = Annotated[float, Bounds(above=0, at_most=1), "The share of rows that a round draws."]
L2Regularization = Annotated[float, Bounds(at_least=0), "Added to each leaf's curvature."]
MaxThresholds = Annotated[
    int | None,
    Bounds(at_least=1),
    "The thresholds drawn at random for each feature of each split. None tries all of them.",
]
CategorySmoothing = Annotated[
    float, Bounds(at_least=0), "Rows of the node's mean that each level gets, to rank the levels."
]
MonotonicCst = Annotated[
    Sequence[int] | Mapping[str, int] | np.ndarray | None,
    "For each feature, 1 if the score may only rise with it, -1 if only fall, or 0. Or a dict of "
    "those by name.",
]
NIterNoChange = Annotated[
    int | None,
    Bounds(at_least=1),
    "Hold out some rows, and stop when their loss has not fallen by `tol` for this many rounds. "
    "The rounds up to the lowest loss are kept.",
]
ValidationFraction = Annotated[float, Bounds(above=0, at_most=0.99), "The share that is held out."]
Tol = Annotated[float, Bounds(at_least=0), "The fall in the held-out loss that counts as progress."]
