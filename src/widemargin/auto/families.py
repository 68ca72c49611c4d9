"""The one table of model families. Adding a family is adding a row.

The command line's help reads this file, so it imports nothing heavy.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """A kind of model that `--model` names.

    Attributes:
        estimator: A public name of the package.
        hyperparameters: The parameters that decide its accuracy, which a summary always shows.
    """

    estimator: str
    hyperparameters: tuple[str, ...]


FAMILIES = {
    "svm": Family("SVC", ("kernel", "C", "gamma")),
    "linear": Family("LinearSVC", ("penalty", "loss", "C")),
    "logistic": Family("LogisticRegression", ("C",)),
    "ridge": Family("RidgeClassifier", ("alpha",)),
}
DEFAULT_FAMILY = "svm"
SCALINGS = ("none", "standard", "minmax", "maxabs")
