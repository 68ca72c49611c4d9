"""A weighted mean of several models, with weights that are chosen on held-out rows."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state, column_or_1d, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from widemargin.kernels.compute.evaluator import row_count
from widemargin.protocol import shared
from widemargin.protocol.abilities import (
    can_fit,
    feature_count,
    feature_names,
    has_probabilities,
    has_tags,
    shape_of,
)
from widemargin.protocol.bases import ClassifierMixin, MetaEstimatorMixin, RegressorMixin
from widemargin.protocol.cross_fitting import Folded
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import check_labels, check_sample_weight, check_targets
from widemargin.protocol.state import SavedState, cache, fitted, saved
from widemargin.protocol.types import ArrayLike, Weights
from widemargin.readers.frames import as_table
from widemargin.readers.table import Schema, Table
from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.search.cross_fit import fit_folds, fit_whole, probabilities_over
from widemargin.search.folds import take
from widemargin.solvers.blending import greedy_weights, log_losses

Members = Sequence[BaseEstimator | tuple[str, BaseEstimator]]


@declared
class Blend(MetaEstimatorMixin, Estimator):
    estimators: Annotated[Members, "The candidates, or pairs of a name and a candidate."]
    _: KW_ONLY
    cv: Annotated[object, "A number of shuffled folds, a splitter, or a list of splits."] = 5
    n_jobs: shared.NJobs = None
    random_state: shared.RandomState = 0

    estimators_: list[BaseEstimator] = fitted("Each candidate, fitted on all the rows.")
    weights_: np.ndarray = saved("weights", "One for each. They add up to 1.", shape=(None,))
    n_features_in_: int = fitted("That of the first member, if it has one.")
    feature_names_in_: np.ndarray = fitted("Those of the first member, if it has them.")
    _takes: dict[str, bool] = cache()

    @classmethod
    def of(cls, named: Sequence[tuple[str, BaseEstimator]], weights: np.ndarray) -> Self:
        """The blend of members that are fitted already."""
        blend = cls([(name, clone(member)) for name, member in named])
        blend.estimators_, blend.weights_ = [member for _, member in named], weights
        blend._takes = {}
        return blend

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: Weights = None, groups: Weights = None
    ) -> Self:
        """Cross-validate the candidates, weigh them, and fit each. `groups` goes to `cv`."""
        with self._checked_fit():
            members, self._takes = self._members(), {}
            X = indexable(X)[0] if shape_of(X) or isinstance(X, Sequence) else np.asarray(X)
            y = self._targets(y, row_count(X), sample_weight)
            weights = None if sample_weight is None else check_sample_weight(sample_weight, len(y))
            data = Folded(X, y, weights, self._folds(X, y, groups))
            with muted():  # the last fits give any that matter
                by_fold = [fit_folds(member, data, self._threads) for member in members]
                held_out = [self._held_out(models, data) for models in by_fold]
            rows = np.concatenate([test for _, test in data.folds])
            shares = None if weights is None else weights[rows]
            self.weights_ = greedy_weights(
                held_out, lambda mean: np.average(self._losses(mean), weights=shares)
            )
            self.estimators_ = [
                fit_whole(*pair, data) for pair in zip(members, by_fold, strict=True)
            ]
            first = self.estimators_[0]
            seen = {"n_features_in_": feature_count(first)}
            seen |= {"feature_names_in_": feature_names(first)}  # type: ignore[dict-item]
            self._forget(*seen)
            vars(self).update({name: value for name, value in seen.items() if value is not None})
        return self

    @property
    def names_(self) -> list[str]:
        """The name of each member: the one that it was given, or that of its class."""
        check_is_fitted(self)
        return [
            str(each[0]) if isinstance(each, tuple) else type(each).__name__
            for each in self.estimators
        ]

    def _members(self) -> list[BaseEstimator]:
        listed = self.estimators if isinstance(self.estimators, list | tuple) else ()
        members = [each[-1] if isinstance(each, tuple) and each else each for each in listed]
        if not (members and all(map(can_fit, members))):
            raise InputError(
                "estimators must be a list of estimators, or of pairs of a name and an estimator; "
                f"got {self.estimators!r}."
            )
        return members

    def _folds(self, X: ArrayLike, y: np.ndarray, groups: Weights) -> list[Any]:
        """Shuffled folds give each class its share, and never hold out a class's only row."""
        if not isinstance(self.cv, Integral):
            from sklearn.model_selection import check_cv  # which predicting does not wait for

            return list(check_cv(self.cv).split(X, y, groups))
        codes = np.unique(y, return_inverse=True)[1] * is_classifier(self)
        rows = check_random_state(self.random_state).permutation(len(y))
        rows = rows[np.bincount(codes)[codes[rows]] > 1]
        if not 2 <= (count := int(self.cv)) <= len(rows):
            raise InputError(
                f"cv must be from 2 to the {len(rows)} samples that can be held out; got {count}."
                + " X has only one sample." * (len(y) == 1)
            )
        turns = np.full(len(y), -1)
        turns[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % count
        return [(np.flatnonzero(turns != k), np.flatnonzero(turns == k)) for k in range(count)]

    def _held_out(self, models: list[BaseEstimator], data: Folded) -> np.ndarray:
        pairs = zip(models, data.folds, strict=True)
        return np.concatenate([self._evidence(m, take(data.X, f[1]), data, f[1]) for m, f in pairs])

    def _at_work(self, X: ArrayLike) -> Iterator[tuple[float, BaseEstimator, ArrayLike]]:
        """Each weight above 0, its member's last step, and what that step is to see."""
        check_is_fitted(self)
        shared_outputs: dict[int, ArrayLike] = {}
        schema: object = None
        table: Any = None
        for weight, member in zip(self.weights_.tolist(), self.estimators_, strict=True):
            first, rest = _parted(member)
            if weight and first is not None and id(first) not in shared_outputs:
                own = vars(first).get("schema_")
                reads = isinstance(own, Schema) and not isinstance(X, Table)
                if reads and own != schema:  # once, for all that read it alike
                    schema, table = own, as_table(X, own)
                shared_outputs[id(first)] = first.transform(table if reads else X)
            if weight:
                yield weight, rest, shared_outputs.get(id(first), X)

    def __sklearn_tags__(self) -> Tags:
        """A fitted blend keeps its members' answer, since each prediction asks several times."""
        tags, takes = super().__sklearn_tags__(), vars(self).get("_takes", {})
        if not takes:
            try:
                inputs = [get_tags(each).input_tags for each in self._members() if has_tags(each)]
            except InputError:  # reported at fit
                return tags
            takes["sparse"] = all(each.sparse for each in inputs)
            takes["allow_nan"] = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse, tags.input_tags.allow_nan = takes["sparse"], takes["allow_nan"]
        return tags

    def _export_state(self) -> dict[str, Any]:
        """A first step that members share is saved once, and is shared again on loading."""
        parts = [_parted(member) for member in self.estimators_]
        firsts = list({id(first): first for first, _ in parts if first is not None}.values())
        return super()._export_state() | {
            "firsts": firsts,
            "uses": np.array([-1 if first is None else firsts.index(first) for first, _ in parts]),
            "rests": [rest for _, rest in parts],
        }

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        firsts, rests = state.value("firsts", list), state.value("rests", list)
        uses, members = state.array("uses", (len(rests),), "i").tolist(), self._members()
        is_whole = len(members) == len(rests) == len(self.weights_) and max(uses) < len(firsts)
        state.require(is_whole and all(map(can_fit, firsts + rests)), "its members do not agree")
        state.require(all(hasattr(first, "transform") for first in firsts), "a step is not valid")
        is_mean = self.weights_.min() >= 0 and abs(self.weights_.sum() - 1) < 1e-6
        state.require(is_mean, "its weights are not those of a mean")
        self.estimators_ = [
            rest
            if use < 0
            else Pipeline([(member.steps[0][0], firsts[use]), (member.steps[1][0], rest)])
            for use, rest, member in zip(uses, rests, members, strict=True)
        ]


def _parted(member: BaseEstimator) -> tuple[BaseEstimator | None, BaseEstimator]:
    """A pipeline of two steps as those, and anything else as a whole."""
    if isinstance(member, Pipeline) and len(member) == 2 and can_fit(member.steps[0][1]):
        return member.steps[0][1], member.steps[1][1]
    return None, member


@declared
class BlendClassifier(ClassifierMixin, Blend):
    """The weighted mean of several classifiers' probabilities.

    Each candidate is cross-validated, and the weights are those that give its held-out
    probabilities the least log loss. A candidate that does not help gets a weight of 0, and takes
    no part in predicting. X goes to the candidates untouched, so each may be a pipeline.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> members = [wm.LogisticRegression(C=10), wm.RandomForestClassifier(random_state=0)]
    >>> wm.BlendClassifier(members).fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`."""
        at_work, classes = self._at_work(X), self.classes_
        parts = [
            weight * probabilities_over(classes, model, rows) for weight, model, rows in at_work
        ]
        return np.array(parts, np.float64).sum(axis=0)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class."""
        places = self.predict_proba(X).argmax(axis=1)
        return self.classes_[places]

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        check_is_fitted(self)
        return np.asarray(max((each.classes_ for each in self.estimators_), key=len))

    @property
    def class_prior_(self) -> np.ndarray:
        """The class frequencies that the members' probabilities assume, if they record them."""
        lasts = [each[-1] if isinstance(each, Pipeline) else each for each in self.estimators_]
        priors = np.zeros(len(classes := self.classes_))
        for weight, last in zip(self.weights_, lasts, strict=True):
            priors[np.searchsorted(classes, last.classes_)] += weight * last.class_prior_
        return priors

    def _targets(self, y: ArrayLike, n_rows: int, sample_weight: Weights) -> np.ndarray:
        for member in self._members():
            if not has_probabilities(member):
                raise InputError(
                    f"{type(member).__name__} has no predict_proba, which a blend needs. For an "
                    "SVM, set probability=True."
                )
        labels = check_labels(y, n_rows, sample_weight, None)
        return labels.classes[labels.codes]

    def _evidence(
        self, model: BaseEstimator, X: ArrayLike, data: Folded, rows: np.ndarray
    ) -> np.ndarray:
        """The probability of each row's true class."""
        classes = np.unique(data.y)
        found = probabilities_over(classes, model, X)
        return found[np.arange(len(rows)), np.searchsorted(classes, data.y[rows])]

    def _losses(self, evidence: np.ndarray) -> np.ndarray:
        return log_losses(evidence)

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        agree = (
            has_probabilities(each) and np.array_equal(each.classes_, self.classes_)
            for each in self.estimators_
        )
        state.require(all(agree), "its members are not classifiers of the same classes")


@declared
class BlendRegressor(RegressorMixin, Blend):
    """The weighted mean of several regressors' predictions.

    Each candidate is cross-validated, and the weights are those that give its held-out
    predictions the least squared error. A candidate that does not help gets a weight of 0, and
    takes no part in predicting. X goes to the candidates untouched, so each may be a pipeline.

    Examples
    --------
    >>> import widemargin as wm
    >>> X, y = [[x] for x in range(20)], [3 * x for x in range(20)]
    >>> members = [("line", wm.Ridge(alpha=1e-6)), ("tree", wm.DecisionTreeRegressor())]
    >>> wm.BlendRegressor(members).fit(X, y).weights_
    array([1., 0.])
    """

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The weighted mean."""
        parts = [weight * np.ravel(model.predict(rows)) for weight, model, rows in self._at_work(X)]
        return np.array(parts, np.float64).sum(axis=0)

    def _targets(self, y: ArrayLike, n_rows: int, sample_weight: Weights) -> np.ndarray:
        return column_or_1d(check_targets(y, n_rows), warn=True)

    def _evidence(
        self, model: BaseEstimator, X: ArrayLike, data: Folded, rows: np.ndarray
    ) -> np.ndarray:
        """Each row's miss, in units whose squares cannot overflow."""
        return (np.ravel(model.predict(X)) - data.y[rows]) / (np.abs(data.y).max() or 1.0)

    def _losses(self, evidence: np.ndarray) -> np.ndarray:
        return evidence**2

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        state.require(all(map(is_regressor, self.estimators_)), "a member is no regressor")
