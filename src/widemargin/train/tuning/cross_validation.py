"""Splits a sample into folds, caches each fold's preprocessed rows, and scores candidates there."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.metrics import f1_score, get_scorer, make_scorer
from sklearn.utils import get_tags

from widemargin.decision.scoring import cost_scorer
from widemargin.preprocessing.target_scaler import centre_and_spread
from widemargin.protocol.types import Costs
from widemargin.readers.table import Table
from widemargin.runtime.limits import available_memory, thread_count
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map
from widemargin.runtime.types import Matrix
from widemargin.search.candidates import Candidates
from widemargin.search.folds import Fold, Stage
from widemargin.search.scoring import Scorers
from widemargin.search.state import SearchState
from widemargin.train.examples import Examples
from widemargin.train.families import METRICS
from widemargin.train.plans.candidates import Candidate, Steps, deciding, fit_steps
from widemargin.train.plans.splitter import Split
from widemargin.train.request import Resources, SplitOptions
from widemargin.train.tuning.scorers import RankingScorer, rmsle

_MEMORY_SHARE = 0.1  # for the folds' encoded rows


@dataclass(frozen=True)
class Objective:
    """What is tuned for, and with which means. Scores are such that higher is better."""

    metric: str
    split: SplitOptions
    resources: Resources
    costs: Costs = None
    monitor: Monitor = dataclasses.field(default_factory=Monitor)
    seeks_rare_classes: bool = False
    positive: Any = None  # the label, of two

    @property
    def threads(self) -> int:
        return thread_count(self.resources.n_jobs)

    def fold_threads(self, candidate: Candidate) -> int:
        """For folds that run side by side. A user's own kernel is called from one thread."""
        return self.threads if isinstance(candidate.kernel, str | None) else 1

    @property
    def scoring(self) -> str | Callable[..., float]:
        if self.metric == "mean_cost":
            return cost_scorer(self.costs)
        if self.metric in ("roc_auc", "log_loss", "average_precision"):
            return RankingScorer(self.metric, self.positive)
        if self.metric == "f1":
            return make_scorer(f1_score, pos_label=self.positive, zero_division=0)
        if self.metric == "rmsle":
            return make_scorer(rmsle, greater_is_better=False)
        return METRICS[self.metric].scoring

    def score(
        self, model: BaseEstimator, X: Table | Matrix, y: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """NaN where the metric has no value, as ROC has none without both classes."""
        return float(Scorers(model, get_scorer(self.scoring), np.nan)(model, X, y, weights))

    def shortfall(self, score: float) -> float:
        """How far a score is from that of a faultless model."""
        return 1 - score if METRICS[self.metric].sign > 0 else -score


class CrossValidation:
    """Candidates that have the same preprocessing share its output."""

    def __init__(self, examples: Examples, split: Split, objective: Objective) -> None:
        self._split, self.objective = split, objective
        self._examples = examples.take(split.rows)
        self._encoded: dict[tuple[int, str], Matrix] = {}
        self._room = _MEMORY_SHARE * available_memory()
        self.n_rows, self.n_folds = len(split.rows), len(split.folds)

    def sample(self, candidate: Candidate) -> tuple[Matrix, np.ndarray]:
        """Training rows and their targets, as the candidate's estimator sees them."""
        stage, _ = self._stage(candidate, self._split.folds[:1])
        rows = stage.folds[0].train
        X = stage.X[rows]
        return X[:, rows] if is_pairwise(candidate) else X, stage.y[rows]

    def scores(
        self, candidate: Candidate, settings: Sequence[dict[str, Any]], found: np.ndarray
    ) -> None:
        """Fill `found[setting, fold]`: NaN for no score, and -inf for a fit that failed.

        What is finished is there even if this raises, at the deadline or on Ctrl-C.
        """
        objective, metric, model = (
            self.objective,
            METRICS[self.objective.metric],
            candidate.estimator,
        )
        if metric.needs_probabilities:  # otherwise they would only slow the search
            model = deciding(model, objective.costs)
            settings = [{f"estimator__{k}": v for k, v in each.items()} for each in settings]
        scoring = METRICS["rmse"].scoring if candidate.log1p else objective.scoring
        candidates, scorers = Candidates(model, settings), Scorers(model, scoring, np.nan)

        def run(task: tuple[list[Fold], Monitor]) -> None:
            state = SearchState(scorers, objective.threads, task[1], objective.resources.scheduler)
            state.advance(0)
            stage, unit = self._stage(candidate, task[0])
            try:
                candidates.evaluate(stage, state)
            finally:
                for place, outcome in state.outcomes.items():
                    score = outcome.scores[0] * (unit if metric.has_target_units else 1)
                    found[place] = -np.inf if outcome.failure else score

        folds = self._split.folds
        parts = [folds] if _sees_rows_unchanged(candidate) else [[fold] for fold in folds]
        tasks = list(zip(parts, objective.monitor.split(len(parts)), strict=True))
        only_waits = objective.resources.scheduler is not None  # for the workers
        parallel_map(run, tasks, len(tasks) if only_waits else objective.fold_threads(candidate))

    def _stage(self, candidate: Candidate, folds: list[Fold]) -> tuple[Stage, float]:
        """The data of folds that see the same features, and the unit of their targets."""
        examples, (fold, *_) = self._examples, folds
        if _sees_rows_unchanged(candidate):
            X = examples.matrix[:, self._split.rows] if is_pairwise(candidate) else examples.matrix
            return _weighted_stage(X, examples.y, examples.weights, folds), 1.0
        rows, count = np.concatenate([fold.train, *fold.scored]), len(fold.train)
        own = Fold(fold.number, np.arange(count), (np.arange(count, len(rows)),))
        y, unit = np.log1p(examples.y[rows]) if candidate.log1p else examples.y[rows], 1.0
        if candidate.scales_target:
            centre, unit = centre_and_spread(y[:count])
            y = (y - centre) / unit
        weights = None if examples.weights is None else examples.weights[rows]
        return _weighted_stage(
            self._through(candidate.preprocessing, fold), y, weights, [own]
        ), unit

    def _through(self, preprocessing: Steps, fold: Fold) -> Matrix:
        """The fold's training rows and then its test rows, after steps fitted on the former."""
        if not preprocessing:
            return cast(Matrix, self._examples.X[np.concatenate([fold.train, *fold.scored])])
        key = fold.number, repr([(type(step), step.get_params()) for _, step in preprocessing])
        if key in self._encoded:
            return self._encoded[key]
        X, count = self._through(preprocessing[:-1], fold), len(fold.train)
        ((_, step),), train = fit_steps(preprocessing[-1:], X[:count], self._examples.y[fold.train])
        parts = [train, step.transform(X[count:])]
        X = sp.vstack(parts, format="csr") if sp.issparse(train) else np.concatenate(parts)
        if (size := X.nbytes if isinstance(X, np.ndarray) else 12 * X.nnz) <= self._room:
            self._encoded[key], self._room = X, self._room - size
        return X


def is_pairwise(candidate: Candidate) -> bool:
    return bool(get_tags(candidate.estimator).input_tags.pairwise)


def _sees_rows_unchanged(candidate: Candidate) -> bool:
    return not (candidate.preprocessing or candidate.scales_target)


def _weighted_stage(
    X: Matrix, y: np.ndarray, weights: np.ndarray | None, folds: list[Fold]
) -> Stage:
    return Stage(X, y, folds, {} if weights is None else {"sample_weight": weights}, weights)
