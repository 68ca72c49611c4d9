"""The one table of model families, and that of the metrics. Adding a family is adding a row.

The command line's help reads this file, so it imports nothing heavy.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Family:
    """A kind of model that `--model` names.

    Attributes:
        classifier, regressor: Public names of the package.
        hyperparameters: The parameters that decide its accuracy, which a summary always shows.
            Those that have an axis in `spaces.py` are tuned.
        tuning_rows: The most rows that cross-validation uses, to classify and to regress.
        presets: Where the family's defaults are not the estimator's.
    """

    classifier: str
    regressor: str | None
    hyperparameters: tuple[str, ...]
    tuning_rows: tuple[int, int] = (100_000, 100_000)
    presets: dict[str, Any] = field(default_factory=dict)


class Metric(NamedTuple):
    """`scoring` is scikit-learn's name, which starts with "neg_" if lower is better."""

    task: str
    scoring: str


FAMILIES = {
    "svm": Family("SVC", "SVR", ("kernel", "C", "gamma", "epsilon"), (12_000, 6_000)),
    "linear": Family("LinearSVC", "LinearSVR", ("penalty", "loss", "C")),
    "logistic": Family("LogisticRegression", None, ("C",)),
    "ridge": Family("RidgeClassifier", "Ridge", ("alpha",)),
    "kernel-ridge": Family(
        "KernelRidgeClassifier",
        "KernelRidge",
        ("kernel", "alpha", "gamma"),
        (4_000, 4_000),
        {"kernel": "rbf", "gamma": "scale", "fit_intercept": True},
    ),
    "knn": Family(
        "KernelNeighborsClassifier",
        "KernelNeighborsRegressor",
        ("kernel", "n_neighbors"),
        (20_000, 20_000),
    ),
}
DEFAULT_FAMILY = "svm"
METRICS = {
    "accuracy": Metric("classify", "accuracy"),
    "balanced_accuracy": Metric("classify", "balanced_accuracy"),
    "f1_macro": Metric("classify", "f1_macro"),
    "roc_auc": Metric("classify", "roc_auc"),
    "rmse": Metric("regress", "neg_root_mean_squared_error"),
    "mae": Metric("regress", "neg_mean_absolute_error"),
    "r2": Metric("regress", "r2"),
}
TASKS = ("classify", "regress")
SCALINGS = ("none", "standard", "minmax", "maxabs")
