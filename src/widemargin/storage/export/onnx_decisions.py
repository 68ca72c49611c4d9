"""From scores to votes, probabilities and labels, as ONNX. Each mirrors the estimators' rule."""

import numpy as np

from widemargin.decision.classifier import CostSensitiveClassifier
from widemargin.decision.tables import cost_table
from widemargin.models.calibration import Sigmoids, Softmax
from widemargin.models.voting import class_pairs
from widemargin.storage.export.onnx_graph import Value
from widemargin.storage.export.parts import Parts

_LEAST_PROBABILITY = 1e-7
_IMPOSSIBLE = -1e300  # a logit that is finite, so that no difference of two is NaN


def class_scores(scores: Value, parts: Parts) -> Value:
    """`decision_function`, with one column for two classes."""
    if not parts.pairwise:
        return scores
    count = len(parts.classes)
    wins = (scores > 0.0 if parts.libsvm_ties else scores >= 0.0).cast()
    votes = _against_each(wins, 1.0 - wins, count).sum(2, keep=False)
    if parts.libsvm_ties:
        return votes
    sums = _against_each(scores, 0.0 - scores, count).sum(2, keep=False)
    return votes + sums / (3.0 * (sums.op("Abs") + 1.0))


def winners(scores: Value, parts: Parts) -> Value:
    """From class scores to each row's place among the classes."""
    if len(parts.scores.intercepts) > 1:
        return scores.argmax()
    score = scores.take(0)
    return (score >= 0.0 if parts.libsvm_ties else score > 0.0).cast(np.int64)


def logits(scores: Value, parts: Parts) -> Value:
    """The logarithms of the probabilities, up to a constant in each row."""
    link, count = parts.link, len(parts.classes)
    if isinstance(link, Softmax):
        return scores * (link.slope * link.present) + np.where(
            link.present, link.offsets, _IMPOSSIBLE
        )
    if isinstance(link, Sigmoids):
        if count == 2:
            return (link.B - link.A * scores) * np.array([0.0, 1.0])
        return _log(_coupled(scores, link))
    if link == "logistic":
        return scores.op("Min", 0.0) - (1.0 + (0.0 - scores.op("Abs")).op("Exp")).op("Log")
    if link == "huber":
        shares = (scores * np.array([-1.0, 1.0]) if count == 2 else scores).clip(-1.0, 1.0) + 1.0
        scores = (shares.sum() > 0.0).where(shares, 1.0 * (parts.estimator._class_totals > 0))
    return _log(scores)


def with_priors(logits: Value, decision: CostSensitiveClassifier) -> Value:
    priors, trained = decision.class_prior_, decision.training_prior_
    possible = (priors > 0) & (trained > 0)
    new, old = (np.log(np.where(possible, each, 1.0)) for each in (priors, trained))
    off = np.where(possible, 0.0, _IMPOSSIBLE)
    corrected = logits + (new - old + off)
    return (corrected.max() > _IMPOSSIBLE / 2).where(corrected, new + off)


def cheapest(probabilities: Value, decision: CostSensitiveClassifier) -> Value:
    costs = cost_table(decision.costs, decision.classes_).values
    return (probabilities if costs is None else probabilities @ -costs).argmax()


def _log(values: Value) -> Value:
    return values.op("Log").op("Max", _IMPOSSIBLE)


def _against_each(of_first: Value, of_second: Value, count: int) -> Value:
    """Values by pair as (rows, class, rival), with 0 where the two are the same."""
    (first, second), pairs = class_pairs(count).T, count * (count - 1) // 2
    places = np.full((count, count), 2 * pairs)
    places[first, second], places[second, first] = np.arange(pairs), pairs + np.arange(pairs)
    return of_first.graph.join([of_first, of_second, of_first.take([0]) * 0.0]).take(places)


def _coupled(scores: Value, link: Sigmoids) -> Value:
    """`solvers.calibration.couple`, in which a row stands still once it has settled."""
    graph, count = scores.graph, int(link.present.sum())
    used = np.flatnonzero(link.present[class_pairs(len(link.present))].all(axis=1))
    first = 1.0 / (1.0 + (scores.take(used) * link.A[used] + link.B[used]).op("Exp"))
    spread = np.eye(len(link.present))[link.present]
    if count == 2:
        return graph.join([first, 1.0 - first]) @ spread
    first = first.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    beats, loses = (
        _against_each(first, 1.0 - first, count),
        _against_each(1.0 - first, first, count),
    )
    Q = (loses * loses).sum(2) * np.eye(count) - beats * loses
    lines = [Q.take(t) for t in range(count)]

    def sweep(p: Value) -> tuple[Value, Value]:
        slope = (Q * p.op("Unsqueeze", [1])).sum(2, keep=False)
        moves = ((slope - (p * slope).sum()).op("Abs").max() >= 0.005 / count).cast()
        for t, (line, unit) in enumerate(zip(lines, np.eye(count), strict=True)):
            step = moves * ((p * slope).sum() - slope.take([t])) / line.take([t])
            total = step + 1.0
            p, slope = (p + step * unit) / total, (slope + step * line) / total
        return p, moves.op("ReduceSum", keepdims=0) > 0.0

    return graph.repeat(lines[0] * 0.0 + 1 / count, sweep, max(100, count)) @ spread
