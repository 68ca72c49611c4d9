"""The one table of model families, and that of the metrics. Adding a family is adding a row.

The command line's help reads this file, so it imports nothing heavy.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

CLASSIFY, REGRESS = TASKS = ("classify", "regress")


@dataclass(frozen=True)
class Family:
    """A kind of model that `--model` names.

    Attributes:
        classifier, regressor: Public names of the package. There may be no regressor.
        hyperparameters: The parameters that decide its accuracy, which a summary always shows.
            Those that have an axis in `spaces.py` are tuned.
        tuning_rows: The most rows that cross-validation uses, to classify and to regress.
        presets: Where the family's defaults are not the estimator's, for those that it has.
        sees: What it looks at in the features, which decides their preparation: "distances",
            "values", or only their "order".
        implied: For a parameter, the presets that change when it is given.
        by_products: Whether it can work from the rows' inner products alone, so that very many
            columns do not defeat it.
        settings: A few that are good across tables, by name, which take the place of a search.
        in_chunks: Whether it can be fitted to rows that are not in memory.
    """

    classifier: str
    regressor: str | None
    hyperparameters: tuple[str, ...]
    tuning_rows: tuple[int, int] = (100_000, 100_000)
    presets: dict[str, Any] = field(default_factory=dict)
    sees: str = "values"
    implied: dict[str, dict[str, Any]] = field(default_factory=dict)
    by_products: bool = False
    in_chunks: bool = False
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def estimator_name(self, task: str) -> str | None:
        return self.classifier if task == CLASSIFY else self.regressor


class Metric(NamedTuple):
    """`scoring` is scikit-learn's name, which starts with "neg_" if lower is better."""

    task: str
    scoring: str
    needs_probabilities: bool = False
    has_target_units: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.scoring.startswith("neg_") else 1


FAMILIES = {
    "svm": Family(
        "SVC",
        "SVR",
        ("kernel", "C", "gamma", "epsilon"),
        (12_000, 6_000),
        sees="distances",
        by_products=True,
        in_chunks=True,
    ),
    "linear": Family(
        "LinearSVC", "LinearSVR", ("penalty", "loss", "C"), by_products=True, in_chunks=True
    ),
    "logistic": Family("LogisticRegression", None, ("C",), by_products=True, in_chunks=True),
    "ridge": Family("RidgeClassifier", "Ridge", ("alpha",), by_products=True, in_chunks=True),
    "kernel-ridge": Family(
        "KernelRidgeClassifier",
        "KernelRidge",
        ("kernel", "alpha", "gamma"),
        (4_000, 4_000),
        {"kernel": "rbf", "gamma": "scale", "fit_intercept": True},
        sees="distances",
        by_products=True,
        in_chunks=True,
    ),
    "metric-kernel": Family(
        "MetricKernelClassifier",
        "MetricKernelRegressor",
        ("metric", "kernel"),
        (12_000, 12_000),
        sees="distances",
        settings={
            "metric-kernel": {"metric": "diagonal", "kernel": "laplacian"},
            "metric-kernel (full)": {"metric": "full", "kernel": "matern"},
        },
    ),
    "knn": Family(
        "KernelNeighborsClassifier",
        "KernelNeighborsRegressor",
        ("kernel", "n_neighbors"),
        (20_000, 20_000),
        sees="distances",
        by_products=True,
    ),
    "bayes": Family("BayesClassifier", None, ("density",), (10_000, 0)),
    "tree": Family(
        "DecisionTreeClassifier", "DecisionTreeRegressor", ("min_samples_leaf",), sees="order"
    ),
    "forest": Family(
        "RandomForestClassifier",
        "RandomForestRegressor",
        ("max_features", "min_samples_leaf"),
        (12_000, 6_000),
        sees="order",
    ),
    "boost": Family(
        "GradientBoostingClassifier",
        "GradientBoostingRegressor",
        ("max_leaf_nodes",),
        (50_000, 50_000),
        {"max_depth": None, "min_samples_leaf": 4, "l2_regularization": 1.0, "vector_leaves": True}
        | {"learning_rate": 0.1, "n_estimators": 2000, "n_iter_no_change": 50, "tol": 0.0}
        | {"category_smoothing": 30.0},
        sees="order",
        implied={"n_estimators": {"n_iter_no_change": None}},  # a given number is no mere ceiling
        settings={
            "boost": {"max_leaf_nodes": 16, "max_thresholds": 5, "max_features": 0.5}
            | {"subsample": 0.8, "max_bins": 128, "learning_rate": 0.06, "n_estimators": 1600},
            "boost (small trees)": {"max_leaf_nodes": 6, "max_thresholds": 8, "max_features": 0.7}
            | {"min_samples_leaf": 2, "l2_regularization": 0.5, "learning_rate": 0.1},
        },
    ),
    "mlp": Family(
        "MLPClassifier", None, ("hidden_layer_sizes", "alpha"), (6_000, 0), {"tol": 1e-3}
    ),
}
METRICS = {
    "accuracy": Metric(CLASSIFY, "accuracy"),
    "balanced_accuracy": Metric(CLASSIFY, "balanced_accuracy"),
    "f1_macro": Metric(CLASSIFY, "f1_macro"),
    "f1": Metric(CLASSIFY, "f1"),
    "roc_auc": Metric(CLASSIFY, "roc_auc"),
    "average_precision": Metric(CLASSIFY, "average_precision"),
    "log_loss": Metric(CLASSIFY, "neg_log_loss", needs_probabilities=True),
    "mean_cost": Metric(CLASSIFY, "neg_mean_cost", needs_probabilities=True),
    "rmse": Metric(REGRESS, "neg_root_mean_squared_error", has_target_units=True),
    "mae": Metric(REGRESS, "neg_mean_absolute_error", has_target_units=True),
    "rmsle": Metric(REGRESS, "neg_root_mean_squared_log_error", has_target_units=True),
    "r2": Metric(REGRESS, "r2"),
}
