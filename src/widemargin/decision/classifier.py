"""The classifier that turns another's probabilities into decisions."""

import copy
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted

from widemargin.decision import rule
from widemargin.decision.scoring import mean_cost
from widemargin.decision.tables import cost_table
from widemargin.protocol.abilities import (
    can_fit,
    classes_of,
    feature_count,
    feature_names,
    has_probabilities,
    has_tags,
)
from widemargin.protocol.bases import ClassifierMixin, MetaEstimatorMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import check_labels, unchanged_on_failure
from widemargin.protocol.pipelines import weight_parameters
from widemargin.protocol.priors import listed, prior_values
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, ClassWeight, Costs, Priors, Weights
from widemargin.runtime.errors import InputError


@declared
class CostSensitiveClassifier(ClassifierMixin, MetaEstimatorMixin, Estimator):
    """Predicts what has the least expected cost, from any classifier's probabilities.

    `costs` and `priors` play no part in fitting, so either may be changed on a fitted model.

    Notes
    -----
    X goes to the estimator untouched. For one that is already fitted, use scikit-learn's
    `FrozenEstimator`, and still call `fit`.

    Costs and priors are arrays in the order of `classes_`, or dicts by label. A prediction in the
    dicts that is no class, such as "review", is made wherever it is cheapest. Priors replace the
    frequencies of training, and so undo any `class_weight`. A prior of 0 switches a class off.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[0], [1], [2], [3]], ["well", "well", "ill", "ill"]
    >>> costs = {"ill": {"well": 20}, "well": {"ill": 1}}
    >>> model = wm.CostSensitiveClassifier(wm.LogisticRegression(), costs).fit(X, y)
    >>> model.predict([[1]]).tolist()
    ['ill']
    """

    estimator: Annotated[BaseEstimator, "A classifier or pipeline with `predict_proba`."]
    costs: Annotated[Costs, "`costs[truth][prediction]`. None is 1 for each mistake."] = None
    priors: Annotated[Priors, "The class frequencies where it is used, as shares or counts."] = None

    estimator_: BaseEstimator = saved("estimator", "The fitted copy of `estimator`.")
    classes_: np.ndarray = fitted("Those of `estimator_`.")
    n_features_in_: int = fitted("That of `estimator_`, if it has one.")
    feature_names_in_: np.ndarray = fitted("Those of `estimator_`, if it has them.")
    training_prior_: np.ndarray = saved(
        "training_prior", "The frequencies that `estimator_` assumes.", read=SavedState.shares
    )

    @classmethod
    def around(cls, fitted: BaseEstimator, costs: Costs) -> Self:
        """For a classifier that is fitted already, and records its class frequencies."""
        model = cls(clone(fitted), costs)
        model.estimator_, model.classes_ = fitted, np.asarray(fitted.classes_)
        model.training_prior_ = fitted.class_prior_
        return model

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None, **fit_params: Any
    ) -> Self:
        """Fit a copy of the estimator. In a pipeline, each step that takes weights gets them."""
        if not has_probabilities(self.estimator):
            raise InputError(
                f"{type(rule.final_classifier(self.estimator)).__name__} has no predict_proba, "
                "which decisions under costs need. For an SVM, set probability=True."
            )
        if y is None:
            raise InputError("This classifier requires y to be passed, but the target y is None.")
        y, model = np.asarray(column_or_1d(y, warn=True)), clone(self.estimator)
        if len(y) and model is not self.estimator:  # a frozen one has its own classes
            self._check_tables(check_labels(y, len(y), sample_weight, None).classes)
        if sample_weight is not None:
            fit_params = dict.fromkeys(weight_parameters(model), sample_weight) | fit_params
        model.fit(X, y, **fit_params)
        with unchanged_on_failure(self):
            self.estimator_, self.classes_ = model, np.asarray(model.classes_)
            self._check_tables(self.classes_)
            self.training_prior_ = _frequencies(model, y, sample_weight, fit_params)
            seen = {
                "n_features_in_": feature_count(model),
                "feature_names_in_": feature_names(model),
            }
            self._forget(*seen)
            vars(self).update({name: value for name, value in seen.items() if value is not None})
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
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

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def expected_cost(self, X: ArrayLike) -> np.ndarray:
        """The risk of each prediction, (rows, actions), in the order of `actions_`."""
        return rule.expected_costs(self.predict_proba(X), cost_table(self.costs, self.classes_))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The action of least expected cost; in a tie, the first."""
        decisions = rule.decide(self.predict_proba(X), self.classes_, self.costs)
        return decisions.actions[decisions.chosen]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None) -> float:
        """Accuracy, in which an action that is no class is wrong. For cost, use `cost_scorer`."""
        return 1 - mean_cost(y, self.predict(X), self.classes_, None, sample_weight)

    @property
    def actions_(self) -> np.ndarray:
        """What `predict` can return: `classes_`, and then the other predictions in `costs`."""
        check_is_fitted(self)
        return cost_table(self.costs, self.classes_).actions

    @property
    def class_prior_(self) -> np.ndarray:
        """The frequencies that `predict_proba` assumes: `priors`, or else `training_prior_`."""
        check_is_fitted(self)
        if self.priors is None:
            return self.training_prior_
        return prior_values(self.priors, self.classes_)

    def _check_tables(self, classes: np.ndarray) -> None:
        cost_table(self.costs, classes)
        if self.priors is not None:
            prior_values(self.priors, classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        model = vars(self).get("estimator_", self.estimator)  # a fitted blend answers sooner
        if has_tags(model):
            tags.input_tags = copy.copy(get_tags(model).input_tags)
        return tags

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        model = self.estimator_
        usable = (
            has_probabilities(model) and classes_of(model) is not None and can_fit(self.estimator)
        )
        state.require(usable, "its estimator is not a fitted classifier with probabilities")
        self.classes_ = np.asarray(model.classes_)
        state.shares("training_prior", len(self.classes_))
        self._check_tables(self.classes_)


def _frequencies(
    model: BaseEstimator, y: np.ndarray, weights: Any, fit_params: dict[str, Any]
) -> np.ndarray:
    recorded = rule.frequencies_of(model)
    if recorded is not None:
        return recorded
    weights = fit_params.get(weight_parameters(model)[-1], weights)
    class_weight: ClassWeight = getattr(rule.final_classifier(model), "class_weight", None)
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
