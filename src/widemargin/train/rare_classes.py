"""Where one class outnumbers the rest, accuracy ties, and the likeliest class is always that one.

Candidates are then chosen by how they rank, and the answer comes from a threshold that is set on
the held-out folds. A metric, costs or class weights of the user's own replace all this.
"""

import math
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_fscore_support
from sklearn.pipeline import Pipeline

from widemargin.decision.ranking import needs_ranking
from widemargin.decision.threshold import challenges
from widemargin.runtime.muting import muted
from widemargin.train.assessment import Assessment, held_out_scores
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY
from widemargin.train.request import ModelOptions
from widemargin.train.thresholds import Cut
from widemargin.train.tuning.scorers import mean_auc

_LOPSIDED = 0.8  # the commonest class's share of the rows
_ONE_SIDED = 0.8  # of the other classes' rows, given one class
_CLEARLY = 2.5  # standard errors: the best of many candidates gains about two by chance
_TOO_FEW_FOUND = 2 / 3  # of the F1 score at the best threshold
_CHECKED_ROWS = 500  # in equal shares of the classes


class ClassScores(NamedTuple):
    """Of the held-out folds. `recall` and `precision` are by class, and NaN without such rows."""

    roc_auc: float
    beats_chance: bool
    recall: np.ndarray
    precision: np.ndarray


def is_left_to_us(examples: Examples, models: ModelOptions) -> bool:
    """Whether the user has said nothing of what a mistake costs."""
    given = (models.metric, models.costs, models.aim, models.parameters.get("class_weight"))
    return examples.task == CLASSIFY and all(each is None for each in given)


def is_lopsided(examples: Examples) -> bool:
    totals = _totals(examples)
    return bool(totals.max() >= _LOPSIDED * totals.sum())


def has_rare_class(examples: Examples) -> bool:
    counts = np.bincount(class_codes(examples))
    return needs_ranking(counts, counts) or (len(counts) > 1 and is_lopsided(examples))


def is_one_sided(fitted: Pipeline, assessment: Assessment | None, examples: Examples) -> bool:
    """Whether nearly all rows get one answer: in most folds, or else among the training rows."""
    if assessment is not None:
        if assessment.lead > (1 - _ONE_SIDED) * (1 - assessment.baseline):
            return False
        trials = [(fold.pipeline, fold.X, fold.rows) for fold in assessment.folds]
    else:
        codes = class_codes(examples)
        chances = _CHECKED_ROWS / (codes.max() + 1) / np.bincount(codes)[codes]
        rows = np.flatnonzero(np.random.default_rng(0).random(len(codes)) < chances)
        trials = [(fitted, examples.X[rows], rows)]
    with muted():
        shares = [_swallowed(examples.y[rows], model.predict(X)) for model, X, rows in trials]
    return bool(np.median(shares) > _ONE_SIDED)


def _swallowed(truth: np.ndarray, answers: np.ndarray) -> float:
    """The share of the other classes' rows that get the commonest answer."""
    labels, counts = np.unique(answers, return_counts=True)
    is_other = truth != labels[counts.argmax()]
    return float(np.mean(answers[is_other] == labels[counts.argmax()])) if is_other.any() else 1.0


def scores_of(assessment: Assessment, examples: Examples) -> ClassScores:
    held = _HeldOut.of(assessment, examples)
    precision, recall, *_ = precision_recall_fscore_support(
        held.truth,
        held.answers,
        labels=np.arange(len(examples.classes)),
        sample_weight=held.weights,
        zero_division=np.nan,
    )
    return ClassScores(*held.ranking(examples), recall, precision)


def choose_cut(assessment: Assessment, examples: Examples) -> Cut | None:
    """That of the best F1 score for the rarer classes, if their own answers fall far short of it.

    At least as many rows are flagged as there are cases, and beyond that at most half of all.
    """
    held, usual = _HeldOut.of(assessment, examples), _totals(examples).argmax()
    if held.scores is None or not held.ranking(examples)[1]:
        return None
    rivals, strengths = challenges(held.scores, int(usual), held.are_probabilities)
    order, weights = np.argsort(-strengths, kind="stable"), held.weights
    strengths, cases = strengths[order], weights[held.truth != usual].sum()
    flagged, caught = weights[order].cumsum(), (weights * (rivals == held.truth))[order].cumsum()
    if not len(cuts := np.flatnonzero(strengths[1:] < strengths[:-1])):
        return None
    beyond = np.abs(flagged - flagged.clip(cases, max(cases, flagged[-1] / 2)))[cuts]
    cuts, f1 = cuts[beyond == beyond.min()], 2 * caught / (flagged + cases)
    best, is_flagged = cuts[f1[cuts].argmax()], held.answers != usual
    right = weights[is_flagged & (held.answers == held.truth)].sum()
    is_fair = 2 * right / (weights[is_flagged].sum() + cases) >= _TOO_FEW_FOUND * f1[best]
    if is_fair and _swallowed(held.truth, held.answers) <= _ONE_SIDED:
        return None
    return Cut(float(strengths[best : best + 2].mean()), np.unique(examples.y)[usual])


class _HeldOut(NamedTuple):
    """The folds' rows, one fold after another. Classes go by their numbers."""

    rows: np.ndarray
    folds: np.ndarray
    truth: np.ndarray
    answers: np.ndarray
    weights: np.ndarray
    scores: np.ndarray | None
    are_probabilities: bool

    @classmethod
    def of(cls, assessment: Assessment, examples: Examples) -> "_HeldOut":
        folds, classes = assessment.folds, np.unique(examples.y)
        rows = assessment.held_rows
        places = {label: place for place, label in enumerate(classes.tolist())}
        with muted():
            answers = [a for fold in folds for a in fold.pipeline.predict(fold.X).tolist()]
        return cls(
            rows,
            assessment.held_turns,
            class_codes(examples)[rows],
            np.array([places.get(answer, -1) for answer in answers]),  # costs may add an action
            np.ones(len(rows)) if examples.weights is None else examples.weights[rows],
            *held_out_scores(folds, classes),
        )

    def ranking(self, examples: Examples) -> tuple[float, bool]:
        """The folds' mean AUC, and whether that is clearly above the half that chance gives."""
        if self.scores is None:
            return math.nan, False
        is_of_class = self.truth[:, None] == np.arange(self.scores.shape[1])
        parts = [self.folds == number for number in range(self.folds.max() + 1)]
        areas = [mean_auc(is_of_class[p], self.scores[p], self.weights[p]) for p in parts]
        if np.isnan(areas).all():
            return math.nan, False
        units = self.rows if examples.units is None else examples.units[self.rows]
        sizes = np.array([len(np.unique(units[own])) for own in is_of_class.T if own.any()])
        variances = (1 / sizes + 1 / (sizes.sum() - sizes)) / 12  # Mann and Whitney's, by class
        area = float(np.nanmean(areas))
        return area, area - 0.5 > _CLEARLY * math.sqrt(variances.mean() / (len(sizes) - 1))


def _totals(examples: Examples) -> np.ndarray:
    return np.bincount(class_codes(examples), examples.weights)
