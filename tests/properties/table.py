"""Every public estimator, in each of its main forms, and where a property cannot hold by design."""

from typing import Any, NamedTuple

import pytest
from sklearn.base import clone

import widemargin as wm
from widemargin import maps, vision

ORDER, CLASS_ORDER, SPARSE, REPEATS = "row order", "class order", "sparse", "repeats"


class Unless(NamedTuple):
    """Why a property does not hold, and the parameters, if any, under which it does."""

    reason: str
    instead: dict[str, Any] | None = None


class Entry(NamedTuple):
    model: Any
    limits: dict[str, Unless] = {}  # noqa: RUF012
    tolerance: float = 1e-6


def unless(properties, reason, **instead):
    return dict.fromkeys(properties, Unless(reason, instead or None))


TIGHT, SEEDED = {"tol": 1e-10}, {"random_state": 0}
FEW = {"n_estimators": 4, "random_state": 0}
GAP = 1e-4  # a duality gap of 1e-10 bounds the weights' error by about its root

DRAWN = (ORDER, REPEATS)
LANDMARKS = unless(DRAWN, "landmarks are drawn by position", n_landmarks=300)
CALIBRATED = unless(
    (ORDER, CLASS_ORDER), "folds are dealt by position, class by class", probability=False
)
METRIC = unless((*DRAWN, CLASS_ORDER), "folds are dealt by position, class by class")
BOOTSTRAP = unless(DRAWN, "the bootstrap draws by position", bootstrap=False)
SAMPLED = unless([ORDER], "it starts from rows or descriptors that are drawn by position")
STEPS = unless([ORDER], "steps follow the rows' order") | unless([REPEATS], "a repeat is a step")
FIRST_WEIGHTS = unless([CLASS_ORDER], "each output starts from random weights of its own")
AUTO = unless(
    [REPEATS], "only the weights' ratios matter, and scaling counts each row once"
) | unless([SPARSE], "an array is read as a table, and scaled by its columns' kinds", scale="none")

TABLE = {
    "svc": Entry(wm.SVC()),
    "svc-linear-balanced": Entry(wm.SVC(kernel="linear", class_weight="balanced")),
    "svc-one-vs-rest": Entry(wm.SVC(multi_class="ovr", loss="squared_hinge")),
    "svc-crammer-singer": Entry(wm.SVC(kernel="laplacian", multi_class="crammer_singer"), {}, 1e-2),
    "svc-probabilities": Entry(wm.SVC(probability=True, **SEEDED), CALIBRATED),
    "svc-landmarks": Entry(
        wm.SVC(kernel="laplacian", n_landmarks=12, tol=1e-8, **SEEDED), LANDMARKS, 1e-3
    ),
    # Where a smooth kernel leaves next to no margin, `tol` does not settle the nu form's scores.
    "nu-svc": Entry(wm.NuSVC(nu=0.3, kernel="laplacian")),
    "svr": Entry(wm.SVR(kernel="laplacian")),
    "svr-landmarks": Entry(
        wm.SVR(kernel="laplacian", n_landmarks=12, tol=1e-8, **SEEDED), LANDMARKS, 1e-3
    ),
    "nu-svr": Entry(wm.NuSVR()),
    "one-class": Entry(wm.OneClassSVM(nu=0.3)),
    "linear-svc": Entry(wm.LinearSVC(**TIGHT), {}, GAP),
    "linear-svc-hinge-pairs": Entry(
        wm.LinearSVC(loss="hinge", multi_class="ovo", **TIGHT), {}, GAP
    ),
    "linear-svc-crammer-singer": Entry(
        wm.LinearSVC(multi_class="crammer_singer", tol=1e-6), {}, 1e-2
    ),
    "linear-svc-probabilities": Entry(
        wm.LinearSVC(probability=True, **TIGHT, **SEEDED), CALIBRATED, GAP
    ),
    "linear-svr": Entry(wm.LinearSVR(**TIGHT), {}, GAP),
    "logistic": Entry(wm.LogisticRegression(**TIGHT), {}, GAP),
    "logistic-elastic": Entry(wm.LogisticRegression(l1_ratio=0.5, **TIGHT), {}, GAP),
    "ridge": Entry(wm.Ridge(**TIGHT), {}, GAP),
    "ridge-positive": Entry(wm.Ridge(positive=True, **TIGHT), {}, GAP),
    "ridge-classifier": Entry(wm.RidgeClassifier(class_weight="balanced", **TIGHT), {}, GAP),
    "sgd": Entry(wm.SGDClassifier("log_loss", alpha=0.01, max_iter=5, tol=None, **SEEDED), STEPS),
    "perceptron": Entry(
        wm.MLPClassifier(6, batch_size=32, tol=10, n_iter_no_change=4, **SEEDED),
        unless(DRAWN, "batches are drawn by position", batch_size=300) | FIRST_WEIGHTS,
        GAP,
    ),
    "kernel-ridge": Entry(wm.KernelRidge(kernel="rbf", gamma="scale", fit_intercept=True)),
    "kernel-ridge-landmarks": Entry(
        wm.KernelRidge(kernel="laplacian", n_landmarks=12, **SEEDED), LANDMARKS, GAP
    ),
    "kernel-ridge-classifier": Entry(wm.KernelRidgeClassifier(kernel="intersection")),
    "kernel-ridge-cv": Entry(wm.KernelRidgeCV(kernel="rbf")),
    "kernel-ridge-classifier-cv": Entry(wm.KernelRidgeClassifierCV(kernel="rbf")),
    "metric-kernel-classifier": Entry(wm.MetricKernelClassifier(max_rounds=1), METRIC),
    "metric-kernel-regressor": Entry(wm.MetricKernelRegressor("full", max_rounds=1), METRIC),
    "neighbors-classifier": Entry(wm.KernelNeighborsClassifier()),
    "neighbors-regressor": Entry(wm.KernelNeighborsRegressor(weights="distance")),
    "kernel-pca": Entry(wm.KernelPCA(3, kernel="rbf", **SEEDED)),
    "tree": Entry(wm.DecisionTreeClassifier(**SEEDED)),
    "tree-linear": Entry(
        wm.DecisionTreeClassifier(split="linear", max_depth=2, **SEEDED),
        unless([REPEATS], "a hyperplane's penalty, and whether one is tried, go by rows")
        | unless([ORDER, CLASS_ORDER], "a hyperplane is found roughly, so rounding can move it"),
    ),
    "tree-regressor": Entry(wm.DecisionTreeRegressor(**SEEDED)),
    "forest": Entry(wm.RandomForestClassifier(**FEW), BOOTSTRAP),
    "forest-regressor": Entry(wm.RandomForestRegressor(**FEW), BOOTSTRAP),
    "boosting": Entry(wm.GradientBoostingClassifier(**FEW)),
    "boosting-vector": Entry(wm.GradientBoostingClassifier(vector_leaves=True, **FEW)),
    "boosting-regressor": Entry(wm.GradientBoostingRegressor(**FEW)),
    "boosting-huber": Entry(wm.GradientBoostingRegressor(loss="huber", **FEW)),
    "adaboost": Entry(
        wm.AdaBoostClassifier(**FEW), unless([CLASS_ORDER], "a tied leaf votes for the first class")
    ),
    "bayes": Entry(wm.BayesClassifier()),
    "bayes-histogram": Entry(wm.BayesClassifier("histogram", per_feature=True)),
    "bayes-kde": Entry(wm.BayesClassifier("kde")),
    "bayes-mixture": Entry(wm.BayesClassifier("mixture", covariance="diagonal", n_components=2)),
    "costs": Entry(
        wm.CostSensitiveClassifier(wm.LogisticRegression(**TIGHT), priors="uniform"), {}, GAP
    ),
    "search": Entry(
        wm.GridSearchCV(wm.SVC(), {"C": [0.5, 4]}, cv=3),
        unless(DRAWN, "folds are cut by position", param_grid={"C": [4]}),
    ),
    "blend-classifier": Entry(
        wm.BlendClassifier([wm.LogisticRegression(**TIGHT), wm.BayesClassifier()], cv=3),
        unless(
            (*DRAWN, CLASS_ORDER), "folds are dealt by position", estimators=[wm.BayesClassifier()]
        ),
        GAP,
    ),
    "blend-regressor": Entry(
        wm.BlendRegressor([wm.Ridge(**TIGHT), wm.KernelRidge(kernel="rbf")], cv=3),
        unless(DRAWN, "folds are dealt by position", estimators=[wm.Ridge(**TIGHT)]),
        GAP,
    ),
    "auto-classifier": Entry(wm.AutoClassifier(C=2, gamma=0.1, kernel="rbf", cv=2), AUTO, 1e-3),
    "auto-regressor": Entry(wm.AutoRegressor("ridge", params={"alpha": 1}, cv=2), AUTO, 1e-2),
    "angle-map": Entry(maps.AngleMap()),
    "hellinger-map": Entry(maps.HellingerMap()),
    "homogeneous-map": Entry(maps.HomogeneousKernelMap()),
    "nystroem": Entry(maps.Nystroem(n_components=9, **SEEDED), SAMPLED),
    "polar-map": Entry(maps.PolarMap()),
    "polynomial-map": Entry(maps.PolynomialMap()),
    "power-map": Entry(maps.PowerMap()),
    "prototype-map": Entry(maps.PrototypeDistanceMap(n_components=5, **SEEDED), SAMPLED),
    "fourier-map": Entry(maps.RandomFourierFeatures(**SEEDED)),
    "hog": Entry(vision.HOG()),
    "pixels": Entry(vision.Pixels()),
    "color-histogram": Entry(vision.ColorHistogram(2)),
    "sift": Entry(vision.DenseSIFT()),
    "words": Entry(vision.BagOfWords(4, levels=2), SAMPLED),
    "fisher-vector": Entry(vision.FisherVector(2, n_dimensions=3), SAMPLED),
    "pixel-classifier": Entry(vision.PixelClassifier("gaussian", levels=16)),
}

ELSEWHERE = {
    vision.Backbone: "needs PyTorch and a network's weights: tests/vision/descriptors",
    vision.Detector: "learns from scenes, and answers with boxes: tests/vision/detection",
    vision.Segmenter: "learns from masks, and answers with them: tests/vision/segmentation",
}


def entries(property_=None, applies=lambda model: True):
    """Parametrises a test by each entry, in the form in which it has the property."""
    chosen = {}
    for name, entry in TABLE.items():
        limit = entry.limits.get(property_)
        if limit is not None and limit.instead is not None:
            entry = entry._replace(model=clone(entry.model).set_params(**limit.instead))
        if applies(entry.model) and (limit is None or limit.instead is not None):
            chosen[name] = entry
    return pytest.mark.parametrize("entry", chosen.values(), ids=chosen.keys())
