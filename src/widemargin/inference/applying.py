"""Any fitted model, from `train` or from Python, applied to the rows of a file."""

import warnings
from collections.abc import Iterator
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags

from widemargin.decision import rule
from widemargin.decision.tables import cost_table
from widemargin.inference import matching
from widemargin.inference.anatomy import (
    all_parts,
    by_target,
    class_scores,
    class_texts,
    cost_rule_of,
    expected_columns,
    positive_of,
    steps_of,
    threshold_rule_of,
    transformed,
)
from widemargin.inference.intervals import intervals_of
from widemargin.kernels.compute.layout import to_dense
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.steps import ColumnScaler
from widemargin.protocol.abilities import Detects, classes_of, has_probabilities
from widemargin.protocol.estimator import takes
from widemargin.protocol.types import Costs, Priors
from widemargin.readers import decisions
from widemargin.readers.table import Table
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.devices import CPU, open_device
from widemargin.runtime.errors import InputError
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix, issparse

_SEVERAL_LABELS = "This model gives each row several labels. Use it from Python."
_BATCH_ROWS = 1 << 16
_BATCH_VALUES = 1 << 25  # of a batch that is made dense


def move_to_device(model: BaseEstimator, device: str) -> None:
    """Have the model predict there, whatever it was fitted on."""
    open_device(device)
    able = [step for step in steps_of(model) if takes(step, "device")]
    if device != CPU and not able:
        raise InputError(
            f"{type(steps_of(model)[-1]).__name__} does not run on a GPU; the kernel SVMs and "
            "kernel ridge do. Drop --device."
        )
    for step in able:
        step.device = device


def check_predictor(model: BaseEstimator) -> None:
    if isinstance(model, Detects):
        raise InputError("This model finds objects in images. Use it with: widemargin detect")
    if not (is_classifier(model) or is_regressor(model) or classes_of(model) is not None):
        last = type(steps_of(model)[-1]).__name__
        raise InputError(
            f"This model ends with {last}, not a classifier or a regressor. Use it from Python."
        )


def predictors_of(
    model: BaseEstimator, n_jobs: int | None, given: "Rule", proba: bool = False, **options: Any
) -> dict[str | None, "Predictor"]:
    """One for each of `by_target`. Among classes and quantities, each takes what suits it."""
    models = by_target(model)
    is_mixed = len({classes_of(each) is None for each in models.values()}) > 1
    found = {}
    for name, each in models.items():
        own, wants_proba = given, proba
        if is_mixed and classes_of(each) is None:
            own, wants_proba = Rule(interval=given.interval), False
        elif is_mixed:
            own = given._replace(interval=None)
        found[name] = Predictor(each, n_jobs, own, proba=wants_proba, **options)
    return found


def check_threshold(model: BaseEstimator, threshold: float) -> None:
    if not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"`threshold` must be a probability, from 0 to 1; got {threshold!r}.")
    if len(model.classes_) != 2:
        raise InputError(
            f"`threshold` is for two classes, but the model has {len(model.classes_)}. Use `costs`."
        )


def flags_of(model: BaseEstimator, probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Each row's place among two classes: the positive one's, where that is likely enough."""
    positive = positive_of(model)
    return np.where(probabilities[:, positive] > threshold, positive, 1 - positive)


class Predictions(NamedTuple):
    """A regressor's numbers, or each row's place in the predictor's `labels`."""

    values: np.ndarray
    probabilities: np.ndarray | None = None


class Rule(NamedTuple):
    """What a command changes in the answers. `costs` is a file, and `priors` one or "uniform"."""

    costs: str | None = None
    priors: str | None = None
    threshold: float | None = None
    interval: float | None = None


_ITS_OWN = Rule()


class Predictor:
    """A model that predicts under a given rule, or else under its own.

    It sets the model's `n_jobs` and `priors`.

    Args:
        proba: Whether the probabilities are wanted.
        may_only_price: Whether a model without probabilities takes costs too. They then put a
            price on its predictions, and do not change them.

    Attributes:
        classes: As they were written. Empty for a regressor.
        labels: What can be predicted: the classes, and then any actions that the costs offer.
        actions: The same, as the model has them.
        costs: The cost of each of `labels` for each true class, if there are any.
    """

    def __init__(
        self,
        model: BaseEstimator,
        n_jobs: int | None = None,
        given: Rule = _ITS_OWN,
        *,
        proba: bool = False,
        may_only_price: bool = False,
        table: TableOptions = DETECTED,
    ) -> None:
        check_predictor(model)
        costs, priors, self.threshold, self.interval = given
        self.model, self.expected, self._proba = model, expected_columns(model), proba
        for step in all_parts(model):
            if "n_jobs" in vars(step):
                step.n_jobs = n_jobs
            for column in (step.images or {}).values() if isinstance(step, TableEncoder) else ():
                column.features_.n_jobs = n_jobs
        self.classes: list[str] = [] if classes_of(model) is None else class_texts(model)
        self.labels, self.actions = self.classes, np.empty(0)
        self.costs: np.ndarray | None = None
        only_prices = may_only_price and bool(self.classes) and not has_probabilities(model)
        deciding_costs = None if only_prices else costs
        flags: dict[str, object] = {
            "--proba": proba or None,
            "--costs": deciding_costs,
            "--priors": priors,
        }
        flags["--threshold"] = self.threshold
        for flag in (flag for flag, value in flags.items() if value is not None):
            self._require_probabilities(flag)
        if self.classes:
            self._set_rule(deciding_costs, priors, table)
        if only_prices and costs is not None:
            self._set_prices(costs, table)
        if self.threshold is not None:
            check_threshold(model, self.threshold)
            self._decides = True
        if self.interval is not None:
            self.bounds(np.empty((0, 0)), np.empty(0))  # refuses before any row is read

    def bounds(self, X: Table | Matrix, predictions: np.ndarray) -> np.ndarray:
        """The intervals around the predictions for these rows."""
        if self.classes:
            raise InputError("--interval is for a quantity. For classes, use --proba.")
        return intervals_of(self.model).bounds_around(X, predictions, cast(float, self.interval))

    def _require_probabilities(self, flag: str) -> None:
        if not self.classes:
            raise InputError(f"{flag} is for a model of classes, but this one is a regressor.")
        if not has_probabilities(self.model):
            raise InputError(
                f"{flag} needs probabilities, which this model does not give. Train it again with "
                "--probability or, in Python, with probability=True."
            )

    def _set_rule(self, cost_file: str | None, prior_file: str | None, table: TableOptions) -> None:
        classes = dict(zip(self.classes, self.model.classes_.tolist(), strict=True))
        own = cost_rule_of(self.model)
        self._costs: Costs = None if own is None else own.costs
        self._priors: Priors = None if prior_file is None else "uniform"
        if cost_file is not None:
            given = decisions.read_costs(cost_file, table)
            self._costs = matching.match_costs(given, classes, cost_file)
        if prior_file is not None and (prior_file != "uniform" or Path(prior_file).exists()):
            shares = decisions.read_priors(prior_file, table)
            self._priors = matching.match_priors(shares, classes, prior_file)
        if own is not None and prior_file is not None:
            own.priors, self._priors = self._priors, None
        self._decides = own is not None or cost_file is not None or prior_file is not None
        self.actions, self.costs = cost_table(self._costs, self.model.classes_)
        self.labels = self.classes + [str(action) for action in self.actions[len(classes) :]]

    def _set_prices(self, cost_file: str, table: TableOptions) -> None:
        classes = dict(zip(self.classes, self.model.classes_.tolist(), strict=True))
        given = decisions.read_costs(cost_file, table)
        prices = matching.match_costs(given, classes, cost_file, with_actions=False)
        self.costs = cost_table(prices, self.model.classes_)[1]
        warnings.warn(
            "This model gives no probabilities, so the mean cost is that of its plain predictions. "
            "To predict what costs least, train it again with --costs or --probability.",
            stacklevel=3,
        )

    def predict(self, X: Table | Matrix) -> Predictions:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            values, probabilities = zip(*map(self._predict, self._pieces(X)), strict=True)
        return Predictions(
            np.concatenate(values), np.concatenate(probabilities) if self._proba else None
        )

    def predict_some(self, X: Table | Matrix, is_present: np.ndarray) -> Predictions:
        """X has only the rows that are present. The others get NaN, or the place -1."""
        values = np.full(len(is_present), -1 if self.classes else np.nan)
        probabilities = np.full((len(values), len(self.classes)), np.nan) if self._proba else None
        if is_present.any():
            found = self.predict(X)
            values[is_present] = found.values
            if probabilities is not None:
                probabilities[is_present] = found.probabilities
        return Predictions(values, probabilities)

    def _predict(self, X: Table | Matrix) -> Predictions:
        model = self.model
        if self.classes and self._decides:
            frequencies = None if self._priors is None else rule.frequencies_of(model)
            made = rule.decide(
                model.predict_proba(X), model.classes_, self._costs, self._priors, frequencies
            )
            if self.threshold is None:
                return Predictions(made.chosen, made.probabilities)
            return Predictions(
                flags_of(model, made.probabilities, self.threshold), made.probabilities
            )
        if (values := model.predict(X)).size > len(values):
            raise InputError(_SEVERAL_LABELS)
        if not self.classes:
            return Predictions(values.ravel())
        return Predictions(self._places(values), model.predict_proba(X) if self._proba else None)

    def _places(self, labels: np.ndarray) -> np.ndarray:
        order = np.argsort(self.model.classes_)
        return order[np.searchsorted(self.model.classes_, labels.ravel(), sorter=order)]

    def predict_scored(self, X: Table | Matrix) -> tuple[np.ndarray, np.ndarray | None]:
        """The predictions, and each class's probability or else its score, if there is any."""
        if not self.classes:
            return self.predict(X).values, None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            values, scores = zip(*map(self._predict_scored, self._pieces(X)), strict=True)
        return np.concatenate(values), None if scores[0] is None else np.concatenate(scores)

    def _predict_scored(self, X: Table | Matrix) -> tuple[np.ndarray, np.ndarray | None]:
        if self._decides:
            return self._predict(X)
        *steps, last = steps_of(self.model)
        last = cast(BaseEstimator, threshold_rule_of(self.model) or last)
        X = transformed(steps, X)  # once, since for images this is nearly all the work
        if (labels := last.predict(X)).size > len(labels):
            raise InputError(_SEVERAL_LABELS)
        return self._places(labels), class_scores(last, X)[0]

    def _pieces(self, X: Table | Matrix) -> Iterator[Table | Matrix]:
        """Rows in the form that the model takes, few enough that making them dense is harmless."""
        steps = steps_of(self.model)
        needs_dense = issparse(X) and not all(get_tags(s).input_tags.sparse for s in steps)
        makes_dense = any(isinstance(s, ColumnScaler) and s.method != "maxabs" for s in steps)
        size = _BATCH_ROWS
        if needs_dense or makes_dense or not issparse(X):
            size = min(size, max(1, _BATCH_VALUES // X.shape[-1]))
        for rows in spans(X.shape[0], size):
            yield to_dense(X[rows]) if needs_dense else X[rows]
