"""The grid search."""

import time
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import sklearn
from sklearn import model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags, indexable

from widemargin.kernels.compute.evaluator import row_count
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import check_flags, check_number, check_resources
from widemargin.protocol.partitions import is_elsewhere
from widemargin.protocol.state import SavedState
from widemargin.runtime.cluster import connected
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored
from widemargin.search import results
from widemargin.search.candidates import Candidates, configured
from widemargin.search.folds import Fold, Stage
from widemargin.search.ledger import Ledger
from widemargin.search.scoring import Judge
from widemargin.search.spreading import joblib_on

_CHOICE = {
    "best_index": Integral,
    "best_score": Real,
    "refit_time": Real,
    "best_estimator": BaseEstimator,
}


class GridSearchCV(model_selection.GridSearchCV):
    """scikit-learn's `GridSearchCV`, at a fraction of the cost for widemargin's estimators.

    The parameters, the attributes and `cv_results_` are scikit-learn's. The scores are those of
    separate fits, to the estimator's tolerance, but the fits share their work: distances between
    values of gamma, kernel values between folds, and each solution with the next value of C. A
    pipeline's earlier steps are fitted once for each fold. Any other estimator gets the plain
    search.

    Parameters
    ----------
    estimator, param_grid, scoring, refit, cv, error_score, return_train_score
        As in scikit-learn. The estimator's `cache_size` bounds the kernel values of the search.
    n_jobs : int, optional
        Threads. By default, the estimator's `n_jobs`, or else all the cores that this process may
        use. In the plain search it is scikit-learn's number of processes.
    verbose : int, default=0
        Show progress on stderr.
    pre_dispatch : int or str, default="2*n_jobs"
        For the plain search.
    scheduler : str or distributed.Client, optional
        Spread the search over Dask's workers: a scheduler's address, a client, or "local" for
        processes on this machine. The best candidate is refitted here. A model file drops it.

    Examples
    --------
    >>> grid = {"C": [1, 10, 100], "gamma": [0.01, 0.1, 1]}
    >>> search = wm.GridSearchCV(wm.SVC(), grid).fit(X, y)  # doctest: +SKIP
    """

    scheduler: Any = None  # for pickles of earlier releases

    refit: Any

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
        scheduler: Any = None,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.scheduler = scheduler

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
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
            for name in [*_CHOICE, "best_params", "feature_names_in"]:
                if hasattr(self, f"{name}_"):
                    delattr(self, f"{name}_")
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
        X: Any,
        y: Any,
        groups: Any,
        fit_params: dict[str, Any],
        cluster: Any,
    ) -> None:
        self._check_parameters()
        judge = Judge(self.estimator, self.scoring, self.error_score)
        if isinstance(judge.scorer, dict):
            self._check_refit(list(judge.scorer))
        data = Stage(X, y, self._folds(X, y, groups), fit_params, fit_params.get("sample_weight"))
        last = getattr(self.estimator, "steps", [("", self.estimator)])[-1][1]
        threads = thread_count(self.n_jobs or getattr(last, "n_jobs", None))
        with monitored("GridSearchCV", None, self.verbose) as monitor:
            ledger = Ledger(judge, threads, monitor, cluster)
            candidates.evaluate(data, ledger)
        results.report_failures(ledger)
        if names := results.metric_names(ledger):
            self._check_refit(names)
        self.scorer_, self.multimetric_ = judge.scorer, names is not None
        self.n_splits_ = len(data.folds)
        self.cv_results_ = results.results_table(ledger, list(candidates.settings), self.n_splits_)

    def _check_parameters(self) -> None:
        check_resources(self)
        check_flags(self, "return_train_score")
        check_number("verbose", self.verbose, at_least=0, integer=True)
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

    def _folds(self, X: Any, y: Any, groups: Any) -> list[Fold]:
        if get_tags(self.estimator).input_tags.pairwise and np.shape(X) != (row_count(X),) * 2:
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

    def _choose(self, X: Any, y: Any, fit_params: dict[str, Any]) -> None:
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
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @n_features_in_.setter
    def n_features_in_(self, count: int) -> None:
        """The model file sets it for every estimator. Here it is the best one's."""

    def _export_state(self) -> dict[str, Any]:
        table = {k: v for k, v in self.cv_results_.items() if not k.startswith("param_")}
        choice = {name: getattr(self, f"{name}_") for name in _CHOICE if hasattr(self, f"{name}_")}
        return {
            "results": table,
            "folds": self.n_splits_,
            "multimetric": self.multimetric_,
        } | choice

    def _import_state(self, state: SavedState) -> None:
        SavedState(vars(self)).value("refit", (Integral, np.bool_, str, type(None)))
        state.require(hasattr(self.estimator, "fit"), "it has no estimator")
        if self.refit and "best_estimator" not in state:  # it was switched on after the fit
            self.refit = False
        table: dict[str, Any] = state.value("results", dict)
        settings = SavedState(table).value("params", list)
        state.require(all(isinstance(each, dict) for each in settings), "its candidates are lost")
        self.cv_results_ = {}
        for name, column in table.items():
            self.cv_results_ |= (
                results.parameter_columns(settings) if name == "params" else {name: column}
            )
        self.n_splits_ = state.value("folds", int)
        self.multimetric_ = state.value("multimetric", bool)
        for name, kind in _CHOICE.items():
            if name in state:
                setattr(self, f"{name}_", state.value(name, kind))
        if "best_index" in state:
            state.require(0 <= self.best_index_ < len(settings), "its best candidate is lost")
            self.best_params_ = settings[self.best_index_]
        self.scorer_ = Judge(self.estimator, self.scoring, self.error_score).scorer
