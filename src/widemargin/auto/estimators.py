"""`widemargin train` as estimators."""

import dataclasses
import datetime
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, ClassVar, Self, cast

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.auto.anatomy import expected_columns, steps_of
from widemargin.auto.contest import Tuning
from widemargin.auto.examples import examples_of
from widemargin.auto.families import CLASSIFY, METRICS, REGRESS
from widemargin.auto.images.inputs import as_images
from widemargin.auto.matching import is_marked
from widemargin.auto.request import Request, joined_parameters
from widemargin.auto.summary import summary_of
from widemargin.auto.training import Trained, train
from widemargin.kernels.layout import to_dense
from widemargin.protocol.inputs import check_sample_weight, check_targets, unchanged_on_failure
from widemargin.protocol.partitions import is_elsewhere
from widemargin.protocol.state import SavedState
from widemargin.readers.dataset import Dataset, refuse_for_images
from widemargin.readers.frames import as_table, column_of
from widemargin.readers.table import NUMBER, Table
from widemargin.readers.tables.names import resolve_column
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError


@dataclasses.dataclass(eq=False, repr=False)
class _Auto(BaseEstimator):
    """The fields are the constructor's parameters, which scikit-learn reads from its signature."""

    _task: ClassVar[str]

    model: str = "auto"
    _: dataclasses.KW_ONLY
    target: str | int | None = None
    ignore: Any = ()
    types: Any = None
    weight: str | None = None
    group: str | None = None
    time_order: str | None = None
    unlabelled: Any = None
    allow_unknown: bool = False
    kernel: Any = None
    C: float | None = None
    gamma: float | str | None = None
    params: Any = None
    scale: str = "auto"
    features: str = "auto"
    cv: int = 5
    metric: str | None = None
    time_limit: float = 60.0
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool = False
    device: str = "cpu"
    scheduler: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Choose, tune and fit a model. With `target`, the labels are that column of X."""
        if is_elsewhere(X):
            raise InputError(
                f"{type(self).__name__} takes rows in memory, not shards. Give it a sample, or "
                "give the files to `widemargin train`, which reads them in chunks."
            )
        request = self._request(scheduler=self.scheduler)
        with unchanged_on_failure(self), request.connected() as request:
            data = self._dataset(X, y)
            weights = check_sample_weight(sample_weight, len(data.y))
            marks = _as_texts(self.unlabelled)
            is_labelled = ~_is_missing(data.y, marks)
            if marks and isinstance(data.X, Table):  # whose schema tells `evaluate` of them
                request = dataclasses.replace(request, unlabelled=marks)
            if not is_labelled.all():
                data, weights = _labelled(data, is_labelled), weights[is_labelled]
            if self._task == REGRESS:
                data = dataclasses.replace(
                    data, y=check_targets(_as_quantities(data.y), len(data.y))
                )
            examples = examples_of(data, request, None if sample_weight is None else weights)
            self._keep(train(examples, request), request)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Columns are found by name, in any order; in an array, by position."""
        X = self._checked(X)
        return np.asarray(self.best_estimator_.predict(X))

    def _request(self, **more: Any) -> Request:
        flags = {"kernel": self.kernel, "C": self.C, "gamma": self.gamma}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        same = ("model", "scale", "features", "metric", "time_limit", "n_jobs", "verbose")
        options: dict[str, Any] = {name: getattr(self, name) for name in same}
        for name in ("weight", "group", "time_order"):  # a position may be given as a number
            options[name] = None if getattr(self, name) is None else str(getattr(self, name))
        return Request(
            task=self._task,
            parameters=joined_parameters(flags, dict(self.params or {}).items()),
            folds=self.cv,
            seed=int(seed),
            device=self.device,
            types=dict(self.types or {}),
            **options,
            **more,
        )

    def _dataset(self, X: Any, y: Any) -> Dataset:
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if (images := as_images(X)) is not None:
            refuse_for_images("X", DETECTED, {"target": self.target, "ignore": self.ignore or None})
            X = images
        elif _has_names(X):
            X, y = self._from_frame(X, y)
        else:
            X = self._array(X, reset=True)
            if not (sp.issparse(X) or self.kernel == "precomputed"):
                X = self._without(as_table(X, types=self.types), None)
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Pass "
                "y, or name a column of a data frame with target=."
            )
        y = _labels(y)
        if len(y) != X.shape[0] or not len(y):
            raise InputError(
                f"Found inconsistent numbers of samples: X has {X.shape[0]} rows, y has {len(y)}."
            )
        return Dataset("X", X, y)

    def _from_frame(self, frame: Any, y: Any) -> tuple[Table, Any]:
        table = as_table(frame, types=self.types)
        names = table.schema.names
        self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, object)
        if self.target is not None:
            target = resolve_column(table.schema, str(self.target), "target")
            if y is None and self._task == REGRESS and table.schema.kinds[target] == NUMBER:
                y = table.columns[target]  # it may have been written as $1,200
            y = column_of(frame, names.index(target)) if y is None else y
            return self._without(table, target), y
        name = None if getattr(y, "name", None) is None else str(y.name)
        if name in table.columns:
            if _is_copy(column_of(frame, names.index(name)), y):
                warnings.warn(f"X holds the target {name!r} too. It is left out.", stacklevel=4)
            else:
                message = f"X has a column {name!r}, named like y. It differs, so it is a feature."
                warnings.warn(message, stacklevel=4)
                name = None
        return self._without(table, name), y

    def _without(self, table: Table, target: str | None) -> Table:
        """The table without the ignored columns, and knowing the target's name."""
        ignored = {resolve_column(table.schema, name, "ignore") for name in _as_texts(self.ignore)}
        columns = {name: column for name, column in table.columns.items() if name not in ignored}
        names = table.schema.names + (
            (target,) if target and target not in table.schema.names else ()
        )
        schema = dataclasses.replace(table.schema, names=names, target=target or None)
        return dataclasses.replace(table, columns=columns, schema=schema)

    def _array(self, X: Any, reset: bool) -> Any:
        if isinstance(X, list | tuple) and np.asarray(X, object).ndim == 2:
            X = np.array(X, object)  # or NumPy would turn numbers beside text into text
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite=False
        )

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self)
        if expected_columns(self).takes_images:
            return X
        takes_tables = hasattr(steps_of(self)[0], "schema_")
        if not (takes_tables and (_has_names(X) or hasattr(self, "feature_names_in_"))):
            X = self._array(X, reset=False)
        if not takes_tables:
            return X
        options = TableOptions(allow_unknown=self.allow_unknown)
        return as_table(
            to_dense(X) if sp.issparse(X) else X, steps_of(self)[0].schema_, options=options
        )

    def _keep(self, trained: Trained, request: Request) -> None:
        tuning, assessment = trained.tuning, trained.assessment
        self.best_estimator_ = trained.pipeline
        self.best_params_ = dict(tuning.chosen) if tuning else {}
        self.cv_scores_ = assessment.scores if assessment else np.empty(0)
        self.cv_results_ = _winner_s_trials(tuning)
        self.summary_ = "\n".join(
            f"{name:<12} {text}" for name, text in summary_of(trained, request)
        )
        if tuning and tuning.limit_reached:
            warnings.warn(
                f"Tuning stopped at time_limit={request.time_limit:g}, so another run may choose "
                "other values. Allow more time for a better and repeatable choice.",
                stacklevel=3,
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _export_state(self) -> dict[str, Any]:
        return {
            "pipeline": self.best_estimator_,
            "chosen": self.best_params_,
            "scores": self.cv_scores_.tolist(),
            "summary": self.summary_,
        }

    def _import_state(self, state: SavedState) -> None:
        self.best_estimator_ = state.value("pipeline", Pipeline)
        last = steps_of(self)[-1]
        is_of_task = is_classifier(last) if is_classifier(self) else is_regressor(last)
        state.require(is_of_task, "it holds another kind of model than it names")
        state.require(not isinstance(self.kernel, np.ndarray), "its kernel is not valid")
        self.best_params_, self.summary_ = state.value("chosen", dict), state.value("summary", str)
        self.cv_scores_ = np.array(state.value("scores", list), np.float64)


def _winner_s_trials(tuning: Tuning | None) -> dict[str, Any]:
    """In the layout of scikit-learn's searches, where a higher score is better."""
    trials = [t for t in tuning.trials if t.family == tuning.winner.family] if tuning else []
    sign = METRICS[tuning.metric].sign if tuning else 1
    return {
        "params": [trial.parameters for trial in trials],
        "mean_test_score": sign * np.array([trial.score for trial in trials]),
        "n_resources": np.array([trial.rows for trial in trials], int),
    }


def _offers(method: str) -> Any:
    """Until the model is chosen, all that is sure is that probabilities come if asked for."""

    def check(auto: "AutoClassifier") -> bool:
        if hasattr(auto, "best_estimator_"):
            return hasattr(auto.best_estimator_, method)
        is_asked = auto.probability or auto.costs is not None or auto.metric == "log_loss"
        return bool(is_asked) and method == "predict_proba"

    return available_if(check)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class AutoClassifier(ClassifierMixin, _Auto):
    """From a raw table or images to a tuned classifier, as `widemargin train` does it.

    X is a data frame, a dict of columns, an array of any type or a sparse matrix; or images, as
    paths, Pillow images or arrays. Rows whose label is None or NaN are skipped, with a warning, and
    so are image files that cannot be read.

    Args:
        model: "auto", or a family such as "svm", "logistic", "forest" or "boost".
        target: The column of X that holds the labels, if `fit` gets no y.
        ignore: Columns not to use.
        types: `{column: "number" | "category" | "date" | "text"}`, where the guess is wrong.
        weight, group, time_order: Columns that hold each row's weight; a group, such as a patient,
            whose rows stay in one fold; a time, so that folds learn from the past only.
            A group, copies and a time are found by themselves; "none" turns that off.
        unlabelled: A value of y that stands for no label, such as "?" or -999, or several.
        allow_unknown: Whether to predict although a category has several values and none is known.
        kernel, C, gamma, params: The model's parameters. What is not given is tuned.
        scale: "auto", "none", "standard", "minmax" or "maxabs".
        features: For images: "auto", or any of "pixels", "color", "hog", "bow", "fisher" and
            "backbone:NAME", joined by "+".
        cv: The number of folds.
        metric: What to tune for. By default "accuracy", or "mean_cost" with `costs`. With none
            given, a rare class is tuned for by ranking, and answered from a threshold.
        time_limit: Seconds for the tuning. The final fit always finishes.
        scheduler: Spreads the tuning over Dask's workers, as in `GridSearchCV`.
        probability: Whether to insist on `predict_proba`, and to predict from it.
        device: "cuda" or "cuda:N" runs the last fit on a GPU, for `model` "svm", which "auto" then
            means, or "kernel-ridge". Tuning and prediction are on the CPU.
        costs: As in `CostSensitiveClassifier`. They imply `probability`.

    Attributes:
        best_estimator_: The fitted `Pipeline`, from raw columns to labels.
        best_params_: What the tuning chose.
        cv_scores_: The metric on each held-out fold. Empty if nothing was tuned.
        cv_results_: The chosen family's `params`, `mean_test_score` and `n_resources` (rows), for
            each trial. A model file does not keep them.
        summary_: What was read, set aside and chosen, and the score, as text.
    """

    _task: ClassVar[str] = CLASSIFY

    probability: bool = False
    costs: Any = None

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.best_estimator_.classes_)

    @_offers("predict_proba")
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`."""
        X = self._checked(X)
        return np.asarray(self.best_estimator_.predict_proba(X))

    @_offers("decision_function")
    def decision_function(self, X: Any) -> np.ndarray:
        """The chosen model's scores, if it has any."""
        X = self._checked(X)
        return np.asarray(self.best_estimator_.decision_function(X))

    def _request(self, **more: Any) -> Request:
        return super()._request(probability=self.probability, costs=self.costs, **more)


class AutoRegressor(RegressorMixin, _Auto):
    """From a raw table to a tuned regressor, as `widemargin train` does it.

    It has the parameters and attributes of `AutoClassifier`, but for `probability` and `costs`.
    The default `metric` is "rmse".
    """

    _task: ClassVar[str] = REGRESS


def _has_names(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], dict)
    is_record = getattr(getattr(X, "dtype", None), "names", None)
    return not sp.issparse(X) and bool(
        isinstance(X, dict | Table) or hasattr(X, "columns") or is_record
    )


def _labels(y: Any) -> np.ndarray:
    """In their own type. NumPy would make floats of integers or truths that have a gap."""
    found = nw.from_native(y, allow_series=True, pass_through=True)
    if isinstance(found, nw.DataFrame) and found.shape[1] == 1:
        column_or_1d(np.empty((0, 1)), warn=True)  # scikit-learn's warning of a column
        found = found[:, 0]
    if isinstance(found, nw.Series):
        y = found.to_list() if found.null_count() else np.asarray(found.to_native())
    if isinstance(y, list | tuple) and any(map(_is_no_label, y)):
        y = np.array(y, object)
    y = column_or_1d(y, warn=True)
    return y if y.dtype.kind != "O" or _is_missing(y).any() else _narrowed(y)


def _as_quantities(y: np.ndarray) -> np.ndarray:
    """Durations and dates in seconds, as a table's columns have them."""
    if y.dtype.kind in "mM" or isinstance(y[0], datetime.date | datetime.timedelta):
        [y] = cast(list[np.ndarray], as_table({"y": y}).columns.values())
        return y.astype(np.int64) if y.dtype.kind == "M" else y
    return y


def _is_no_label(label: object) -> bool:
    is_gap = label is None or type(label).__name__ in ("NAType", "NaTType")
    return is_gap or (isinstance(label, Real) and label != label)


def _narrowed(y: np.ndarray) -> np.ndarray:
    """Objects that are all truths or all numbers, as such."""
    is_plain = all(isinstance(label, Real | np.bool_) for label in y)
    return np.array(y.tolist()) if is_plain else y


def _is_copy(column: Any, y: Any) -> bool:
    first, second = (_labels(each) for each in (column, y))
    known = ~_is_missing(second)
    is_aligned = first.shape == second.shape and not _is_missing(first)[known].any()
    return is_aligned and first[known].tolist() == second[known].tolist()


def _as_texts(given: Any) -> list[str]:
    """Of a parameter that takes None, one value or several."""
    return [] if given is None else list(map(str, [given] if np.isscalar(given) else given))


def _is_missing(y: np.ndarray, marks: Sequence[str] = ()) -> np.ndarray:
    if marks:
        return _is_missing(y) | is_marked(y.tolist(), marks)
    if y.dtype.kind != "O":
        return np.isnan(y) if y.dtype.kind in "fmM" else np.zeros(len(y), bool)
    return np.array(list(map(_is_no_label, y.tolist())), bool)


def _labelled(data: Dataset, is_labelled: np.ndarray) -> Dataset:
    if not is_labelled.any():
        raise InputError("Input y contains NaN, None or a mark in every row, so there is no label.")
    warnings.warn(f"Skipped {np.count_nonzero(~is_labelled):,} rows without a label.", stacklevel=3)
    y = data.y[is_labelled]
    return Dataset(data.name, data.X[is_labelled], _narrowed(y) if y.dtype.kind == "O" else y)
