"""A model's parts as one ONNX file: its inputs, and which outputs it has."""

import json
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import DTypeLike

from widemargin.storage.export import onnx_decisions as decisions
from widemargin.storage.export.onnx_graph import Graph, Value
from widemargin.storage.export.onnx_steps import features
from widemargin.storage.export.onnx_sums import sums_of
from widemargin.storage.export.onnx_trees import tree_sums_of
from widemargin.storage.export.parts import Mean, Parts, TreeSums

_Output = tuple[str, Value, DTypeLike, int | None]  # the name, and last the width


def to_onnx(targets: Mapping[str | None, Parts], notes: list[str]) -> bytes:
    """With several targets, each output's name ends in that of its target."""
    graph, metadata = Graph(), {}
    for target, parts in targets.items():
        ending = "" if target is None else f"_{target}"
        for name, value, dtype, width in _outputs(_scores(graph, parts, None), parts):
            graph.output(name + ending, value, dtype, width)
        metadata["model" + ending] = parts.name
        if parts.task == "classify":
            metadata["classes" + ending] = json.dumps(_labels(parts.classes).tolist())
    notes += dict.fromkeys(graph.notes)
    return graph.to_bytes(metadata)


def _outputs(scores: Value, parts: Parts) -> Iterator[_Output]:
    if parts.task == "classify":
        yield from _classifier_outputs(scores, parts)
    elif parts.task == "detect":
        score = scores.take(0)
        is_inside = score > 0.0 if parts.libsvm_ties else score >= 0.0
        yield "label", is_inside.cast(np.int64) * 2 - 1, np.int64, None
        yield "scores", score, np.float64, None
    elif (targets := len(parts.scores.intercepts)) > 1:
        yield "prediction", scores, np.float64, targets
    else:
        yield "prediction", scores.take(0), np.float64, None


def _scores(graph: Graph, parts: Parts, X: Value | None) -> Value:
    """Without an X, the model reads the graph's inputs."""
    sums = parts.scores
    if not isinstance(sums, Mean):
        X = features(graph, parts, X)
        return tree_sums_of(X, sums) if isinstance(sums, TreeSums) else sums_of(X, sums)
    X = features(graph, parts, X) if parts.steps else X
    terms = []
    for weight, member in zip(sums.weights, sums.members, strict=True):
        own = _scores(graph, member, X)
        own = _probabilities(own, member)[1] if member.task == "classify" else own
        terms.append(weight * (own if sums.limits is None else own.clip(*sums.limits).op("Exp")))
    return graph.op("Sum", *terms) + sums.intercepts


def _probabilities(scores: Value, parts: Parts) -> tuple[Value, Value]:
    """The logits, and the probabilities."""
    logits = decisions.logits(scores, parts)
    if parts.decision is not None and parts.decision.priors is not None:
        logits = decisions.with_priors(logits, parts.decision)
    shares = (logits - logits.max()).op("Exp")
    return logits, shares / shares.sum()


def _classifier_outputs(scores: Value, parts: Parts) -> Iterator[_Output]:
    count, decision = len(parts.classes), parts.decision
    by_class, probabilities = decisions.class_scores(scores, parts), None
    if parts.link is not None:
        logits, probabilities = _probabilities(scores, parts)
    if parts.head_start is not None:
        columns = by_class * np.array([-1.0, 1.0]) if count == 2 else by_class
        columns = columns if probabilities is None else logits
        labels, chosen = _labels(parts.classes), (columns + parts.head_start).argmax()
    elif decision is None or probabilities is None:
        labels, chosen = _labels(parts.classes), decisions.winners(by_class, parts)
    else:
        labels, chosen = _labels(decision.actions_), decisions.cheapest(probabilities, decision)
    yield "label", scores.graph.constant(labels).take(chosen, axis=0), labels.dtype, None
    if probabilities is not None:
        yield "probabilities", probabilities, np.float64, count
    if parts.link == "share":
        return
    if count == 2:
        yield "scores", by_class.take(0), np.float64, None
    else:
        yield "scores", by_class, np.float64, count


def _labels(classes: np.ndarray) -> np.ndarray:
    """Booleans, int64 if all are whole numbers, and otherwise text."""
    labels = classes.tolist()
    if all(isinstance(label, bool) for label in labels):
        return np.array(labels)
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in labels]
    if all(isinstance(label, int) and abs(label) < 2**63 for label in whole):
        return np.array(whole, np.int64)
    return np.array([str(label) for label in whole], object)
