"""Text for people and JSON for programs. What comes from a user's file is only ever shown."""

import json
import math
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_MOST_CLASSES_SHOWN = 12


def printable(text: str) -> str:
    """Control characters, which could steer a terminal, are spelled out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def notify(kind: str, message: str) -> None:
    print(f"{kind}: {printable(message.replace(chr(10), ' '))}", file=sys.stderr)


def on_terminal() -> bool:
    """Whether a progress bar would be seen by a person."""
    return sys.stderr.isatty()


def command_line(*words: str) -> str:
    """A command that is safe to paste into this system's shell."""
    words = tuple(f"./{word}" if word.startswith("-") else word for word in words)
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(["widemargin", *words])


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    facts = list(facts)
    width = max(len(name) for name, _ in facts)
    for name, text in facts:
        print(f"{name:<{width}}  {printable(text)}")


def print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.rjust, row, widths)))


def print_json(document: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(document), allow_nan=False))


def _plain(value: Any) -> Any:
    """Strict JSON: NaN is null, infinity is "inf", and an object is its description."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, int | float | str) else repr(value)


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def classes_text(classes: Sequence[str]) -> str:
    more = ", ..." if len(classes) > _MOST_CLASSES_SHOWN else ""
    return f"{len(classes):,}: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}"


def parameters_text(parameters: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.10g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in parameters.items()
    )


def solution_facts(description: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The size of the solution and its certificate, where the model has them."""
    facts = []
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
        facts.append(("Certificate", f"{outcome}; {bound} ({proof['precision']})"))
    return facts
