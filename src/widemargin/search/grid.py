"""The grid search."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags, indexable

from widemargin.kernels.compute.evaluator import row_count
from widemargin.protocol import shared
from widemargin.protocol.abilities import can_fit, feature_names, shape_of
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.partitions import is_elsewhere
from widemargin.protocol.state import SavedState, fitted, saved
from widemargin.protocol.types import ArrayLike
from widemargin.runtime.cluster import connected
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored
from widemargin.search import results
from widemargin.search.candidates import Candidates, configured
from widemargin.search.folds import Fold, Stage
from widemargin.search.scoring import Scorers, Scoring
from widemargin.search.spreading import joblib_on
from widemargin.search.state import SearchState

if TYPE_CHECKING:  # as in `protocol/bases.py`

    class _PlainSearch:
        def fit(self, X: ArrayLike, y: ArrayLike | None = None, **params: Any) -> Self: ...

else:
    _PlainSearch = model_selection.GridSearchCV

Grid = Mapping[str, Iterable[object]]


@declared
class GridSearchCV(Estimator, _PlainSearch):
    """scikit-learn's `GridSearchCV`, at a fraction of the cost for widemargin's estimators.

    The parameters, the attributes and `cv_results_` are scikit-learn's. The scores are those of
    separate fits, to the estimator's tolerance, but the fits share their work: distances between
    values of gamma, kernel values between folds and values of alpha, each solution with the next
    value of C, and neighbours between their counts. A pipeline's earlier steps are fitted once for
    each fold. Any other estimator gets the plain search.

    Notes
    -----
    The estimator's `cache_size` bounds the kernel values of the search, and its `n_jobs` is the
    default. In the plain search, `n_jobs` is scikit-learn's number of processes.

    `scheduler` is an address, a `distributed.Client`, or "local" for processes on this machine. The
    best candidate is refitted here. A model file drops it.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = wm.GridSearchCV(wm.SVC(), {"C": [0.01, 10], "gamma": [0.1, 100]}).fit(X, y)
    >>> model.best_params_
    {'C': 10, 'gamma': 0.1}
    """

    estimator: Annotated[BaseEstimator, "The model or pipeline to tune."]
    param_grid: Annotated[Grid | Sequence[Grid], "The values to try, by the parameter's name."]
    _: KW_ONLY
    scoring: Annotated[Scoring, "One metric or several. None is the estimator's `score`."] = None
    n_jobs: shared.NJobs = None
    refit: Annotated[
        bool | str | Callable[..., int],
        "Fit the best on all rows. A metric or function says which.",
    ] = True
    cv: Annotated[
        int | model_selection.BaseCrossValidator | Iterable | None, "The folds. None is five."
    ] = None
    verbose: shared.Verbosity = 0
    pre_dispatch: Annotated[int | str, "The jobs queued in the plain search."] = "2*n_jobs"
    error_score: Annotated[Literal["raise"] | float, "The score of a fit that fails."] = np.nan
    return_train_score: Annotated[bool, "Also score the training rows of each fold."] = False
    scheduler: Annotated[str | object | None, "Spread the search over Dask's workers."] = None

    cv_results_: dict[str, Any] = fitted("Columns of scores and times, with a row per candidate.")
    best_index_: int | np.integer = saved("best_index", "The best row of it.", if_unset="omit")
    best_score_: float = saved("best_score", "The best candidate's mean score.", if_unset="omit")
    best_params_: dict[str, Any] = fitted("The best candidate's parameters.")
    best_estimator_: BaseEstimator = saved("best_estimator", "The refitted model.", if_unset="omit")
    refit_time_: float = saved("refit_time", "The seconds that the refit took.", if_unset="omit")
    scorer_: Callable[..., float] | dict[str, Any] = fitted("The scorer, or those by name.")
    feature_names_in_: np.ndarray = fitted("Those of `best_estimator_`, if it has them.")
    multimetric_: bool = saved("multimetric", "Whether there are several scorers.")
    n_splits_: int = saved("folds", "The number of folds.")

    def __post_init__(self) -> None:
        """The plain search needs whatever else a later scikit-learn's constructor may set."""
        given = dict(vars(self))
        model_selection.GridSearchCV.__init__(self, self.estimator, self.param_grid)
        self.__dict__.update(given)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, **params: Any) -> Self:
        """Score every candidate on every fold, and fit the best on all the rows.

        `groups` goes to the splitter, and all else to the estimator's `fit`. `sample_weight` also
        goes to the scorers.
        """
        fit_params = {name: value for name, value in params.items() if name != "groups"}
        if is_elsewhere(X):
            raise InputError(
                "GridSearchCV takes rows in memory, not shards. Search on a sample, with "
                "scheduler= to use a cluster, and then fit best_params_ on all the rows."
            )
        with unchanged_on_failure(self), connected(self.scheduler, self.n_jobs) as cluster:
            self._forget(*self._fitted_fields)
            is_routed = sklearn.get_config()["enable_metadata_routing"] and params
            settings = list(model_selection.ParameterGrid(self.param_grid))
            candidates = Candidates(self.estimator, settings) if settings else None
            if is_routed or not (candidates and candidates.can_share(fit_params)):
                with joblib_on(cluster):
                    return super().fit(X, y, **params)
            X, y = indexable(X, y)
            self._search(candidates, X, y, params.get("groups"), fit_params, cluster)
            self._choose(X, y, fit_params)
        return self

    def _search(
        self,
        candidates: Candidates,
        X: ArrayLike,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        fit_params: dict[str, Any],
        cluster: Any,
    ) -> None:
        self._check_parameters()
        scorers = Scorers(self.estimator, self.scoring, self.error_score)
        if isinstance(scorers.scorer, dict):
            self._check_refit(list(scorers.scorer))
        data = Stage(X, y, self._folds(X, y, groups), fit_params, fit_params.get("sample_weight"))
        threads = thread_count(self.n_jobs or candidates.threads)
        with monitored("GridSearchCV", None, self.verbose) as monitor:
            state = SearchState(scorers, threads, monitor, cluster)
            candidates.evaluate(data, state)
        results.report_failures(state)
        if names := results.metric_names(state):
            self._check_refit(names)
        self.scorer_, self.multimetric_ = scorers.scorer, names is not None
        self.n_splits_ = len(data.folds)
        self.cv_results_ = results.results_table(state, list(candidates.settings), self.n_splits_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not (isinstance(self.error_score, Real) or self.error_score == "raise"):
            raise InputError(f"error_score must be 'raise' or a number; got {self.error_score!r}.")
        if not (isinstance(self.refit, bool | np.bool_ | str) or callable(self.refit)):
            raise InputError(
                f"refit must be True, False, a metric's name or a function; got {self.refit!r}."
            )

    def _check_refit(self, metrics: list[str]) -> None:
        if not (self.refit is False or callable(self.refit) or self.refit in metrics):
            raise InputError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key "
                f"({', '.join(metrics)}), a function or False; got {self.refit!r}."
            )

    def _folds(self, X: ArrayLike, y: ArrayLike | None, groups: ArrayLike | None) -> list[Fold]:
        if (
            get_tags(self.estimator).input_tags.pairwise
            and (shape_of(X) or np.asarray(X).shape) != (row_count(X),) * 2
        ):
            raise InputError("X should be a square kernel matrix, for kernel='precomputed'.")
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        folds, numbers = [], np.arange(row_count(X))
        for number, split in enumerate(splitter.split(X, y, groups)):
            train, test = (
                numbers[np.asarray(rows)] if len(rows) else numbers[:0] for rows in split
            )
            folds.append(Fold(number, train, (test, train) if self.return_train_score else (test,)))
        if not folds:
            raise InputError("No fits were performed, because cv gave no folds.")
        return folds

    def _choose(self, X: ArrayLike, y: ArrayLike | None, fit_params: dict[str, Any]) -> None:
        table, metric = self.cv_results_, self.refit if self.multimetric_ else "score"
        if callable(self.refit):
            self.best_index_ = self.refit(table)
            if not isinstance(self.best_index_, Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(self.best_index_) < len(table["params"]):
                raise IndexError("best_index_ index out of range")
        elif metric:
            self.best_index_ = table[f"rank_test_{metric}"].argmin()
            self.best_score_ = table[f"mean_test_{metric}"][self.best_index_]
        else:
            return
        self.best_params_ = table["params"][self.best_index_]
        if self.refit:
            started = time.perf_counter()
            self.best_estimator_ = configured(self.estimator, self.best_params_)
            self.best_estimator_.fit(X, y, **fit_params)
            self.refit_time_ = time.perf_counter() - started
            if feature_names(self.best_estimator_) is not None:
                self.feature_names_in_ = self.best_estimator_.feature_names_in_

    @property
    def n_features_in_(self) -> int:
        """That of `best_estimator_`."""
        return self.best_estimator_.n_features_in_

    @n_features_in_.setter
    def n_features_in_(self, count: int) -> None:
        """The model file sets it for every estimator. Here it is the best one's."""

    def _export_state(self) -> dict[str, Any]:
        table = {k: v for k, v in self.cv_results_.items() if not k.startswith("param_")}
        return super()._export_state() | {"results": table}

    def _import_state(self, state: SavedState) -> None:
        SavedState(vars(self)).value("refit", (Integral, np.bool_, str, type(None)))
        super()._import_state(state)
        state.require(can_fit(self.estimator), "it has no estimator")
        if self.refit and state.lacks("best_estimator"):  # it was switched on after the fit
            self.refit = False
        table: dict[str, Any] = state.value("results", dict)
        settings = SavedState(table).value("params", list)
        state.require(all(isinstance(each, dict) for each in settings), "its candidates are lost")
        self.cv_results_ = {}
        for name, column in table.items():
            self.cv_results_ |= (
                results.parameter_columns(settings) if name == "params" else {name: column}
            )
        if not state.lacks("best_index"):
            state.require(0 <= self.best_index_ < len(settings), "its best candidate is lost")
            self.best_params_ = settings[self.best_index_]
        self.scorer_ = Scorers(self.estimator, self.scoring, self.error_score).scorer
