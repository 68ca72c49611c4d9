"""`AutoClassifier` and `AutoRegressor`."""

import copy
import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from itertools import zip_longest
from typing import Annotated, Any, ClassVar, Self, cast

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from widemargin.auto.labels import (
    as_labels,
    as_quantities,
    is_copy,
    is_missing,
    label_columns,
    labelled,
)
from widemargin.inference.anatomy import (
    by_target,
    expected_columns,
    steps_of,
    threshold_rule_of,
)
from widemargin.inference.applying import check_threshold, flags_of
from widemargin.inference.intervals import intervals_of
from widemargin.inference.targets import MultiTarget
from widemargin.kernels.compute.layout import to_dense
from widemargin.preprocessing.images.inputs import as_images
from widemargin.protocol import shared
from widemargin.protocol.abilities import has_probabilities, is_frame
from widemargin.protocol.bases import ClassifierMixin, RegressorMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import check_sample_weight, check_targets, unchanged_on_failure
from widemargin.protocol.partitions import is_elsewhere
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike, Costs, KernelLike, Weights
from widemargin.readers.dataset import Dataset, refuse_for_images
from widemargin.readers.frames import as_table, column_of, is_line
from widemargin.readers.table import NUMBER, Table
from widemargin.readers.tables.names import resolve_column
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.report.summary import summary_of
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import clock
from widemargin.train.examples import examples_of
from widemargin.train.families import CLASSIFY, METRICS, REGRESS
from widemargin.train.request import Parameters, Request, joined_parameters
from widemargin.train.training import Trained, train
from widemargin.train.tuning.contest import Tuning

_PASSED_ON = (
    *("model", "scale", "features", "cv", "metric", "probability", "costs", "device"),
    *("single", "recall", "precision", "positive"),
    *("time_limit", "n_jobs", "verbose", "scheduler"),
)


Names = str | float | Sequence[str | float] | None  # none, one or several
Data = ArrayLike | Table


@declared
class _Auto(Estimator):
    _task: ClassVar[str]

    model: Annotated[str, "'auto', or a family such as 'svm', 'logistic' or 'boost'."] = "auto"
    _: KW_ONLY
    target: Annotated[Names, "The column of X with the labels, or several, if there is no y."] = (
        None
    )
    ignore: Annotated[Names, "Columns not to use."] = ()
    types: Annotated[
        Mapping[str, str] | None, "By column: 'number', 'category', 'date' or 'text'."
    ] = None
    weight: Annotated[str | None, "The column with each row's weight."] = None
    group: Annotated[
        str | None, "Rows that share its value share a fold. None finds one, and 'none' does not."
    ] = None
    time_order: Annotated[
        str | None, "Folds learn only from rows earlier in it. None finds one, and 'none' does not."
    ] = None
    unlabelled: Annotated[Names, "Values of y that stand for no label, such as '?'."] = None
    allow_unknown: Annotated[bool, "Predict although no value of a category is known."] = False
    single: Annotated[bool, "Keep the best one model, where a blend would be better."] = False
    kernel: Annotated[KernelLike | None, "The model's kernel."] = None
    C: Annotated[float | None, "The model's C. None tunes it."] = None
    gamma: Annotated[float | str | None, "The kernel's gamma. None tunes it."] = None
    params: Annotated[Parameters | None, "Any other parameters of the model."] = None
    scale: Annotated[str, "'auto', 'none', 'standard', 'minmax' or 'maxabs'."] = "auto"
    features: Annotated[
        str, "For images: any of pixels, color, hog, bow, fisher and backbone:NAME, joined by +."
    ] = "auto"
    cv: Annotated[int, "The number of folds."] = 5
    metric: Annotated[str | None, "What to tune for. None chooses it from the labels."] = None
    time_limit: Annotated[float, "Seconds for the run. One cheap fit always finishes."] = 60.0
    n_jobs: shared.NJobs = None
    random_state: shared.RandomState = 0
    verbose: shared.Verbose = False
    device: Annotated[str, "'cuda' or 'cuda:N' runs a kernel model's last fit on a GPU."] = "cpu"
    scheduler: Annotated[object, "Spreads the tuning over Dask's workers."] = None

    best_estimator_: Pipeline | MultiTarget = saved(
        "pipeline",
        "The fitted steps, from raw columns to answers. Of several targets, those of each.",
    )
    best_params_: dict = saved("chosen", "What the tuning chose.")
    cv_scores_: np.ndarray = fitted("The metric on each held-out fold, if anything was tuned.")
    cv_results_: dict = fitted("The chosen family's trials. A model file does not keep them.")
    summary_: str = saved("summary", "What was read, set aside and chosen, and the score.")
    n_features_in_: int = fitted("The number of columns that `fit` saw.")
    feature_names_in_: np.ndarray = fitted("Their names, if they had any.")

    def fit(self, X: Data, y: ArrayLike | None = None, sample_weight: Weights = None) -> Self:
        """Choose, tune and fit a model: one for each column of y, or each `target` in X."""
        if is_elsewhere(X):
            raise InputError(
                f"{type(self).__name__} takes rows in memory, not shards. Give it a sample, or "
                "give the files to `widemargin train`, which reads them in chunks."
            )
        request = self._request()
        with unchanged_on_failure(self), request.connected() as request:
            if len(targets := label_columns(y) or dict.fromkeys(_as_texts(self.target), y)) > 1:
                self._fit_each(X, targets, sample_weight, request)
                return self
            data = self._dataset(X, y)
            weights = check_sample_weight(sample_weight, len(data.y))
            marks = _as_texts(self.unlabelled)
            is_labelled = ~is_missing(data.y, marks)
            options = request.data
            if marks and isinstance(data.X, Table):  # whose schema tells `evaluate` of them
                options = dataclasses.replace(options, unlabelled=marks)
            if not is_labelled.all():
                data, weights = labelled(data, is_labelled), weights[is_labelled]
            if self._task == REGRESS:
                y = check_targets(as_quantities(data.y), len(data.y))
                data = dataclasses.replace(data, y=y)
            examples = examples_of(data, options, None if sample_weight is None else weights)
            self._keep(train(examples, request), request)
        return self

    def _fit_each(
        self, X: Any, targets: dict[str, Any], weights: Weights, request: Request
    ) -> None:
        """No target is a feature for another. They share the time limit."""
        if len(_as_texts(self.target)) > 1 and next(iter(targets.values())) is not None:
            raise InputError("Give several targets as y or as `target`, but not as both.")
        names = as_table(X).schema.names if _has_names(X) else ()
        in_frame = _as_texts(self.target) or [
            name
            for place, name in enumerate(names)
            if name in targets and is_copy(column_of(X, place), targets[name])
        ]
        models, deadline = dict[str, _Auto](), clock() + self.time_limit
        for name, y in targets.items():
            model = copy.copy(self).set_params(
                target=name if name in in_frame else None,
                ignore=[*_as_texts(self.ignore), *(each for each in in_frame if each != name)],
                time_limit=max(0.0, deadline - clock()) / (len(targets) - len(models)),
                scheduler=request.resources.scheduler,
            )
            models[name] = model.fit(X, y, weights)
        self._forget("n_features_in_", "feature_names_in_")
        vars(self).update({key: vars(model)[key] for key in vars(model) if key.endswith("_in_")})
        self.best_estimator_ = MultiTarget.of({n: m.best_estimator_ for n, m in models.items()})
        self.best_params_ = {name: each.best_params_ for name, each in models.items()}
        self.cv_results_ = {name: each.cv_results_ for name, each in models.items()}
        scores = zip_longest(*(each.cv_scores_ for each in models.values()), fillvalue=np.nan)
        self.cv_scores_ = np.array(list(scores), np.float64).T
        self.summary_ = "\n\n".join(each.summary_ for each in models.values())

    def predict(self, X: Data) -> np.ndarray:
        """Columns are found by name, in any order; in an array, by position."""
        X = self._checked(X)
        return np.asarray(self.best_estimator_.predict(X))

    def _request(self) -> Request:
        own, seed = self.get_params(deep=False), self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        flags = {name: own[name] for name in ("kernel", "C", "gamma")}
        # A position may be given as a number.
        columns = {n: str(own[n]) for n in ("weight", "group", "time_order") if own[n] is not None}
        return Request.of(
            task=self._task,
            parameters=joined_parameters(flags, dict(self.params or {}).items()),
            seed=int(seed),
            types=dict(self.types or {}),
            **columns,
            **{name: value for name, value in own.items() if name in _PASSED_ON},
        )

    def _dataset(self, X: Any, y: Any) -> Dataset:
        self._forget("n_features_in_", "feature_names_in_")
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
        y = as_labels(y)
        if len(y) != X.shape[0] or not len(y):
            raise InputError(
                f"Found inconsistent numbers of samples: X has {X.shape[0]} rows, y has {len(y)}."
            )
        return Dataset("X", X, y)

    def _from_frame(self, frame: Any, y: Any) -> tuple[Table, Any]:
        table = as_table(frame, types=self.types)
        names = table.schema.names
        self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, object)
        for text in _as_texts(self.target):
            target = resolve_column(table.schema, text, "`target`")
            if y is None and self._task == REGRESS and table.schema.kinds[target] == NUMBER:
                y = table.columns[target]  # it may have been written as $1,200
            y = column_of(frame, names.index(target)) if y is None else y
            return self._without(table, target), y
        series = nw.from_native(y, series_only=True, pass_through=True)
        name = (
            str(series.name)
            if isinstance(series, nw.Series) and series.name not in (None, "")
            else None
        )
        if name in table.columns:
            if is_copy(column_of(frame, names.index(name)), y):
                warnings.warn(f"X holds the target {name!r} too. It is left out.", stacklevel=4)
            else:
                message = f"X has a column {name!r}, named like y. It differs, so it is a feature."
                warnings.warn(message, stacklevel=4)
                name = None
        return self._without(table, name), y

    def _without(self, table: Table, target: str | None) -> Table:
        """The table without the ignored columns, and knowing the target's name."""
        ignored = {
            resolve_column(table.schema, name, "`ignore`") for name in _as_texts(self.ignore)
        }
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
        if (expected := expected_columns(self)).takes_images:
            return X
        takes_tables = expected.schema is not None
        if not (takes_tables and (_has_names(X) or "feature_names_in_" in vars(self))):
            X = self._array(X, reset=False)
        if not takes_tables:
            return X
        options = TableOptions(allow_unknown=self.allow_unknown)
        return as_table(to_dense(X) if sp.issparse(X) else X, expected.schema, options=options)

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
                f"Tuning stopped at time_limit={self.time_limit:g}, so another run may choose "
                "other values. Allow more time for a better and repeatable choice.",
                stacklevel=3,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | {"scores": self.cv_scores_.tolist()}

    def _import_state(self, state: SavedState) -> None:
        super()._import_state(state)
        lasts = [steps_of(each)[-1] for each in by_target(self).values()]
        is_of_task = all(map(is_classifier if is_classifier(self) else is_regressor, lasts))
        state.require(is_of_task, "it holds another kind of model than it names")
        state.require(not isinstance(self.kernel, np.ndarray), "its kernel is not valid")
        self.cv_scores_ = np.array(state.value("scores", list), np.float64)


def _winner_s_trials(tuning: Tuning | None) -> dict[str, object]:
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
        if "best_estimator_" in vars(auto):
            return hasattr(auto.best_estimator_, method)
        has_rule = auto.recall or auto.precision or auto.costs is not None
        is_asked = auto.probability or has_rule or auto.metric in ("log_loss", "f1")
        return bool(is_asked) and method == "predict_proba"

    return available_if(check)


@declared
class AutoClassifier(ClassifierMixin, _Auto):
    """From a raw table or images to a tuned classifier, as `widemargin train` does it.

    X is a data frame, a dict of columns, an array of any type or a sparse matrix; or images, as
    paths, Pillow images or arrays. Rows whose label is None or NaN are skipped, with a warning, and
    so are image files that cannot be read.

    Examples
    --------
    >>> import widemargin as wm
    >>> orders = {"price": [5, 9, 40, 70] * 5, "outcome": ["kept", "kept", "back", "back"] * 5}
    >>> model = wm.AutoClassifier("logistic", target="outcome", C=10).fit(orders)
    >>> model.predict({"price": [7, 60]}).tolist()
    ['kept', 'back']
    """

    _task: ClassVar[str] = CLASSIFY

    _: KW_ONLY
    probability: Annotated[bool, "Insist on `predict_proba`, and predict from it."] = False
    costs: Annotated[Costs, "As in `CostSensitiveClassifier`. They imply `probability`."] = None
    recall: Annotated[float | None, "Set the threshold to catch this share of `positive`."] = None
    precision: Annotated[float | None, "Set it so that this share of the flags is right."] = None
    positive: Annotated[object, "The class to flag, of two. None is the rarer."] = None

    def predict(self, X: Data, threshold: float | None = None) -> np.ndarray:
        """A `threshold` on the positive class's probability replaces the model's own rule."""
        if threshold is None:
            return super().predict(X)
        X, columns = self._checked(X), []
        for model in by_target(self.best_estimator_).values():
            check_threshold(model, threshold)
            if not has_probabilities(model):
                raise InputError("`threshold` needs probabilities. Fit with `probability=True`.")
            columns.append(model.classes_[flags_of(model, model.predict_proba(X), threshold)])
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def score(self, X: Data, y: ArrayLike, sample_weight: Weights = None) -> float:
        """The share of the rows that are right; of several targets, right in all of them."""
        if not (columns := label_columns(y)):
            return super().score(cast(ArrayLike, X), y, sample_weight)
        pairs = zip(self.predict(X).T, map(as_labels, columns.values()), strict=True)
        is_right = np.all([answers == truth for answers, truth in pairs], axis=0)
        return float(
            np.average(
                is_right, weights=np.asarray(sample_weight) if sample_weight is not None else None
            )
        )

    @property
    def threshold_(self) -> float | None:
        """That which was set on the held-out folds, if any."""
        check_is_fitted(self)
        rule = threshold_rule_of(self)
        return None if rule is None else rule.threshold

    @property
    def classes_(self) -> Any:
        """The labels, sorted. Of several targets, a list with those of each."""
        return self.best_estimator_.classes_

    @_offers("predict_proba")
    def predict_proba(self, X: Data) -> Any:
        """The probability of each of `classes_`. Of several targets, a list of such arrays."""
        X = self._checked(X)
        return self.best_estimator_.predict_proba(X)

    @_offers("decision_function")
    def decision_function(self, X: Data) -> np.ndarray:
        """The chosen model's scores, if it has any."""
        X = self._checked(X)
        return np.asarray(self.best_estimator_.decision_function(X))


@declared
class AutoRegressor(RegressorMixin, _Auto):
    """From a raw table or images to a tuned regressor, as `widemargin train` does it.

    Examples
    --------
    >>> import widemargin as wm
    >>> flats = {"area": [30, 45, 60, 80], "rent": ["$600", "$900", "$1,200.00", "$1,600"]}
    >>> model = wm.AutoRegressor("ridge", target="rent", params={"alpha": 1e-6}).fit(flats)
    >>> model.predict({"area": [50]}).round().tolist()
    [1000.0]
    """

    _task: ClassVar[str] = REGRESS

    def predict_interval(self, X: Data, coverage: float = 0.9) -> np.ndarray:
        """Each row's lower and upper bound, which hold this share of the true values."""
        X = self._checked(X)
        model = self.best_estimator_
        return (model if isinstance(model, MultiTarget) else intervals_of(model)).predict_interval(
            X, coverage
        )


def _has_names(X: object) -> bool:
    if is_line(X):
        return True
    if isinstance(X, list | tuple):
        return bool(X) and isinstance(X[0], dict)
    is_record = isinstance(X, np.ndarray) and X.dtype.names
    return not sp.issparse(X) and bool(isinstance(X, dict | Table) or is_frame(X) or is_record)


def _as_texts(given: Names) -> list[str]:
    """Of a parameter that takes None, one value or several."""
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    return (
        [] if given is None else [str(given)] if is_one else list(map(str, cast(Iterable, given)))
    )
