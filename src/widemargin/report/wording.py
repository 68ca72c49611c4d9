"""Parameters, scores and solutions as text. It imports nothing heavy."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from widemargin.runtime.words import counted

Description = Mapping[str, Any]  # as `describe` makes it, and JSON shows it

_MOST_CLASSES_SHOWN = 12


def classes_text(classes: Sequence[str]) -> str:
    more = ", ..." if len(classes) > _MOST_CLASSES_SHOWN else ""
    return f"{len(classes):,}: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}"


def parameters_text(parameters: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name}={value:.10g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in parameters.items()
    )


def score_text(metric: str, score: float, digits: int = 4) -> str:
    if "accuracy" in metric:
        return f"{score:.2%}"
    return f"{score:,.0f}" if 10 ** min(digits, 3) <= abs(score) < 1e12 else f"{score:.{digits}g}"


def detector_facts(description: Description) -> list[tuple[str, str]]:
    if "window" not in description:  # it learned from annotations
        sizes = [f"{x['label']} {x['width']} x {x['height']}" for x in description["windows"]]
        return [("Finds", classes_text(description["classes"])), ("Windows", classes_text(sizes))]
    window, rounds = description["window"], counted(description["n_rounds"], "round")
    cells = f"in cells of {description['cell_size']}"
    return [
        ("Finds", str(description["label"])),
        ("Window", f"{window['width']} x {window['height']} pixels, {cells}"),
        ("Mining", f"{rounds}, which left {counted(description['n_negatives'], 'negative')}"),
    ]


def _threshold_text(description: Description) -> str:
    usual, threshold = description["usual_class"], description["threshold"]
    others = [label for label in description["classes"] if label != usual]
    measure = "probability" if description["probabilities"] else "score"
    rule = f"{others[0]} when its {measure}"
    if len(others) > 1:
        rule = f"another class when its {measure} against {usual}"
    return f"it answers {rule} is over {threshold:.3g}"


def solution_facts(description: Description) -> list[tuple[str, str]]:
    """The size of the solution and its certificate, where the model has them."""
    facts = []
    if members := description["members"]:
        shares = ", ".join(f"{each['weight']:.0%} {each['name']}" for each in members)
        facts.append(("Members", shares))
    if description["log_target"]:
        facts.append(("Learns", "the target's logarithm, and predicts in the target's own unit"))
    if description["costs"] is not None:
        extra = description["actions"][len(description["classes"]) :]
        also = f"; it may also answer {', '.join(extra)}" if extra else ""
        facts.append(("Decides", f"by the least expected cost{also}"))
    elif description["threshold"] is not None:
        facts.append(("Threshold", _threshold_text(description)))
    if description["costs"] is None and description["probabilities"]:
        facts.append(("Gives", "probabilities, with `predict_proba`"))
    if description["n_trees"] is not None:
        facts.append(("Trees", f"{description['n_trees']:,}"))
    if description["n_support"] is not None:
        facts.append(("Support", counted(description["n_support"], "vector")))
    if (weights := description["n_weights"]) is not None:
        zeros = weights - description["n_nonzero_weights"]
        facts.append(("Weights", f"{weights:,}" + (f", with {zeros:,} at zero" if zeros else "")))
    if proof := description["certificate"]:
        bound = f"dual objective {proof['dual']:.8g}, relative gap {proof['gap']:.1e}"
        if math.isnan(proof["gap"]):
            bound = "no bound on the optimum exists for this model"
        outcome = "converged" if proof["converged"] else "NOT converged"
        outcome += " on the landmarks" if proof["problem"] == "landmarks" else ""
        facts.append(("Certificate", f"{outcome}; {bound} ({proof['precision']})"))
    return facts
