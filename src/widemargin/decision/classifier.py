"""The classifier that turns another's probabilities into decisions."""

import copy
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from widemargin.decision import rule
from widemargin.decision.scoring import mean_cost
from widemargin.decision.tables import cost_table
from widemargin.protocol.inputs import check_labels, unchanged_on_failure
from widemargin.protocol.priors import listed, prior_values
from widemargin.protocol.state import SavedState
from widemargin.runtime.errors import InputError


class CostSensitiveClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Predicts what has the least expected cost, from any classifier's probabilities.

    `costs` and `priors` play no part in fitting, so either may be changed on a fitted model.

    Args:
        estimator: A classifier or pipeline with `predict_proba`. X goes to it untouched. For one
            that is already fitted, use scikit-learn's `FrozenEstimator`, and still call `fit`.
        costs: `costs[truth][prediction]`, as an array in the order of `classes_`, or as nested
            dicts by label. A prediction in the dicts that is no class, such as "review", is made
            wherever it is cheapest. None is a cost of 1 for each mistake.
        priors: The class frequencies where the model is used: "uniform", or shares or counts in
            the order of `classes_` or by label. They replace those of training, and so undo any
            `class_weight`. A prior of 0 switches a class off.

    Attributes:
        estimator_: The fitted copy of `estimator`.
        actions_: What `predict` can return: `classes_`, and then the other predictions in `costs`.
        training_prior_: The frequencies that the probabilities of `estimator_` assume: its own
            `class_prior_`, or else each class's share of the sample weights times class weights.
        class_prior_: Those that `predict_proba` assumes: `priors`, or else `training_prior_`.
    """

    def __init__(self, estimator: Any, costs: Any = None, priors: Any = None) -> None:
        self.estimator = estimator
        self.costs = costs
        self.priors = priors

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Self:
        """Fit a copy of the estimator. In a pipeline, each step that takes weights gets them."""
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                f"{type(rule.final_classifier(self.estimator)).__name__} has no predict_proba, "
                "which decisions under costs need. For an SVM, set probability=True."
            )
        if y is None:
            raise InputError("This classifier requires y to be passed, but the target y is None.")
        y, model = column_or_1d(y, warn=True), clone(self.estimator)
        if len(y) and model is not self.estimator:  # a frozen one has its own classes
            self._check_tables(check_labels(y, len(y), sample_weight, None).classes)
        if sample_weight is not None:
            fit_params = dict.fromkeys(_weight_parameters(model), sample_weight) | fit_params
        model.fit(X, y, **fit_params)
        with unchanged_on_failure(self):
            self.estimator_, self.classes_ = model, np.asarray(model.classes_)
            self._check_tables(self.classes_)
            self.training_prior_ = _frequencies(model, y, sample_weight, fit_params)
            for name in ("n_features_in_", "feature_names_in_"):
                if hasattr(self, name):
                    delattr(self, name)
                if hasattr(model, name):
                    setattr(self, name, getattr(model, name))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, corrected for `priors`."""
        check_is_fitted(self)
        if self.priors is None:
            return np.asarray(self.estimator_.predict_proba(X))
        priors = self.class_prior_
        # With the likeliest class switched off, what had underflowed beside it decides.
        with np.errstate(divide="ignore"):
            if hasattr(self.estimator_, "predict_log_proba"):
                logs = self.estimator_.predict_log_proba(X)
            else:
                logs = np.log(self.estimator_.predict_proba(X))
        return rule.corrected(logs, priors, self.training_prior_)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def expected_cost(self, X: Any) -> np.ndarray:
        """The risk of each prediction, (rows, actions), in the order of `actions_`."""
        return rule.expected_costs(self.predict_proba(X), cost_table(self.costs, self.classes_))

    def predict(self, X: Any) -> np.ndarray:
        """The action of least expected cost; in a tie, the first."""
        decisions = rule.decide(self.predict_proba(X), self.classes_, self.costs)
        return decisions.actions[decisions.chosen]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, in which an action that is no class is wrong. For cost, use `cost_scorer`."""
        return 1 - mean_cost(y, self.predict(X), self.classes_, None, sample_weight)

    @property
    def actions_(self) -> np.ndarray:
        check_is_fitted(self)
        return cost_table(self.costs, self.classes_).actions

    @property
    def class_prior_(self) -> np.ndarray:
        check_is_fitted(self)
        if self.priors is None:
            return self.training_prior_
        return prior_values(self.priors, self.classes_)

    def _check_tables(self, classes: np.ndarray) -> None:
        cost_table(self.costs, classes)
        if self.priors is not None:
            prior_values(self.priors, classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = copy.copy(get_tags(self.estimator).input_tags)
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {"estimator": self.estimator_, "training_prior": self.training_prior_}

    def _import_state(self, state: SavedState) -> None:
        model: Any = state.value("estimator", BaseEstimator)
        usable = hasattr(model, "predict_proba") and hasattr(model, "classes_")
        usable = usable and hasattr(self.estimator, "fit")
        state.require(usable, "its estimator is not a fitted classifier with probabilities")
        self.estimator_, self.classes_ = model, np.asarray(model.classes_)
        self.training_prior_ = state.shares("training_prior", len(self.classes_))
        self._check_tables(self.classes_)


def _weight_parameters(model: Any, prefix: str = "") -> list[str]:
    """The names under which `fit` takes weights. The classifier itself is never passed over."""
    if not isinstance(model, Pipeline) or sklearn.get_config()["enable_metadata_routing"]:
        return [f"{prefix}sample_weight"]
    *earlier, (last_name, last) = model.steps
    names = [
        f"{prefix}{name}__sample_weight"
        for name, step in earlier
        if has_fit_parameter(step, "sample_weight")
    ]
    return names + _weight_parameters(last, f"{prefix}{last_name}__")


def _frequencies(model: Any, y: np.ndarray, weights: Any, fit_params: dict[str, Any]) -> np.ndarray:
    recorded = rule.frequencies_of(model)
    if recorded is not None:
        return recorded
    weights = fit_params.get(_weight_parameters(model)[-1], weights)
    class_weight = getattr(rule.final_classifier(model), "class_weight", None)
    if isinstance(class_weight, str):  # a forest's "balanced_subsample" too
        class_weight = "balanced"
    classes, seen = np.asarray(model.classes_).tolist(), set(y.tolist())
    if missing := [label for label in classes if label not in seen]:
        raise InputError(
            "The fitted estimator does not record its class frequencies, so they are counted in y, "
            f"which lacks class {listed(missing)}. Give fit the rows that it was trained on."
        )
    labels = check_labels(y, len(y), weights, class_weight)
    shares = dict(zip(labels.classes.tolist(), labels.frequencies.tolist(), strict=True))
    return np.array([shares[label] for label in classes])
