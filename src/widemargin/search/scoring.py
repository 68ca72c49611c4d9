"""Scoring a model on a fold, by scikit-learn's rules for scorers, weights and failures."""

import inspect
import numbers
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, check_scoring, make_scorer
from sklearn.utils.metaestimators import available_if

from widemargin.protocol.types import ArrayLike, Samples
from widemargin.runtime.errors import InputError

Scorer = str | Callable[..., Any]
Scoring = Scorer | Collection[str] | Mapping[str, Scorer] | None

_Standard = type(make_scorer(accuracy_score))


@dataclass(eq=False)
class Answers(ClassifierMixin, BaseEstimator):
    """Stands in for a fitted classifier, whose output on the rows to be scored is known."""

    classes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray | None = None
    probabilities: np.ndarray | None = None

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self.labels

    @available_if(lambda self: self.scores is not None)
    def decision_function(self, X: ArrayLike) -> np.ndarray | None:
        return self.scores

    @available_if(lambda self: self.probabilities is not None)
    def predict_proba(self, X: ArrayLike) -> np.ndarray | None:
        return self.probabilities


@dataclass(eq=False)
class Estimates(RegressorMixin, BaseEstimator):
    """The same for a regressor."""

    values: np.ndarray

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self.values


class _AskedError(Exception):
    """Holds the name of the method that a scorer wanted."""


class _Probe(ClassifierMixin, BaseEstimator):
    """Stops a scorer at the first kind of output that it looks for, before its metric is called."""

    def __getattr__(self, name: str) -> NoReturn:
        raise (_AskedError if name.startswith(("predict", "decision_")) else AttributeError)(name)


def _asks_for_labels(scorer: Callable[..., Any]) -> bool:
    if type(scorer) is _Standard:
        try:
            scorer(_Probe(), None, None)
        except Exception as error:
            return isinstance(error, _AskedError) and error.args == ("predict",)
    return False


class Scorers:
    """Calls the scorers, one at a time: a user's need not be safe on threads.

    Attributes:
        scorer: One scorer, or a dict of them by name.
        sees_model: Whether a scorer may look at more than the model's output.
        sees_scores: Whether one may look at more than the predicted labels.
    """

    def __init__(
        self, estimator: BaseEstimator, scoring: Scoring, error_score: float | str
    ) -> None:
        self.error_score = error_score
        self.scorer = check_scoring(estimator, scoring)
        self._given = {"score": scoring}
        if isinstance(scoring, list | tuple | set | dict):
            self._given = scoring if isinstance(scoring, dict) else {s: s for s in scoring}
            self.scorer = {name: check_scoring(estimator, s) for name, s in self._given.items()}
        self.sees_model = any(
            callable(given)
            and type(given) is not _Standard
            and not getattr(given, "reads_output_only", False)
            for given in self._given.values()
        )
        self.sees_scores = not all(
            given is None or _asks_for_labels(self._named(name))
            for name, given in self._given.items()
        )
        self._lock = threading.Lock()
        self._unweighted: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __call__(self, model: BaseEstimator, X: Samples, y: ArrayLike, weights: Any) -> Any:
        """A number, or a dict of numbers by name."""
        with self._lock:
            if not isinstance(self.scorer, dict):
                return self._score("score", self.scorer, model, X, y, weights)
            return {n: self._score(n, s, model, X, y, weights) for n, s in self.scorer.items()}

    def _named(self, name: str) -> Any:
        return self.scorer[name] if isinstance(self.scorer, dict) else self.scorer

    def _score(
        self,
        name: str,
        scorer: Callable[..., Any],
        model: BaseEstimator,
        X: Samples,
        y: ArrayLike,
        weights: Any,
    ) -> Any:
        if isinstance(model, Answers) and self._given[name] in (None, "accuracy"):
            # scikit-learn's checks on the labels would take longer than the fit did.
            return float(np.average(model.labels == np.asarray(y).ravel(), weights=weights))
        try:
            score = self._call(name, scorer, (model, X) if y is None else (model, X, y), weights)
        except Exception:
            if self.error_score == "raise":
                raise
            warnings.warn(
                "Scoring failed. The score on this train-test partition for these parameters "
                f"will be set to {self.error_score}. Details: \n{traceback.format_exc()}",
                stacklevel=2,
            )
            return self.error_score
        if isinstance(score, dict) and not isinstance(self.scorer, dict):
            return {key: _number(value, key) for key, value in score.items()}
        return _number(score, scorer)

    def _call(
        self, name: str, scorer: Callable[..., Any], arguments: tuple[Any, ...], weights: Any
    ) -> Any:
        if weights is None or name in self._unweighted:
            return scorer(*arguments)
        is_own = callable(self._given[name]) and type(scorer) is not _Standard
        if not is_own or "sample_weight" in inspect.signature(scorer).parameters:
            try:
                return scorer(*arguments, sample_weight=weights)
            except TypeError as error:
                if "unexpected keyword argument 'sample_weight'" not in str(error):
                    raise
        self._unweighted.add(name)
        warnings.warn(
            f"The scoring {scorer} does not support sample_weight, so its scores are unweighted.",
            stacklevel=2,
        )
        return scorer(*arguments)


def _number(score: Any, scorer: Callable[..., Any]) -> Any:
    if getattr(score, "size", None) == 1:
        score = score.item()
    if not isinstance(score, numbers.Number):
        raise InputError(f"scoring must return a number, but {scorer} returned {score!r}.")
    return score
