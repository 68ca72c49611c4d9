"""The page: findings, charts and the facts of a run, put into the template."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import jinja2
from markupsafe import Markup

from widemargin import __version__
from widemargin.diagnostics import intervals
from widemargin.diagnostics.findings import Findings
from widemargin.plot import text
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.table import Table
from widemargin.report import charts, formats, reasons, search, tables
from widemargin.runtime.words import counted
from widemargin.train.tuning.contest import Tuning


@dataclass(frozen=True)
class Run:
    """What the command knows.

    Attributes:
        title: What was done, as in "Training report".
        method: A sentence on where the predictions come from.
        facts: The summary that the command prints.
        notes: Its warnings.
        brightness: The model's scale, on which images are shown.
    """

    title: str
    data_name: str
    method: str
    facts: Sequence[tuple[str, str]]
    notes: Sequence[str] = ()
    tuning: Tuning | None = None
    brightness: Brightness = field(default_factory=Brightness)


def render(run: Run, findings: Findings | None) -> str:
    """Without findings, the page has only the facts of the run."""
    parts = {} if findings is None else {**_parts_of(findings), **reasons.parts_of(findings)}
    return fill("page.html", run, found=findings, **parts)


def fill(template: str, run: Run, **own: Any) -> str:
    """`template` is page.html, or extends it."""
    parts: dict[str, Any] = {"run": run, "found": None, "row": "row", "version": __version__}
    parts["name"] = PurePath(run.data_name).name or run.data_name
    parts["search"] = run.tuning and search.account_of(run.tuning)
    return _environment().get_template(template).render(parts | own)


def _parts_of(found: Findings) -> Mapping[str, Any]:
    evidence = found.evidence
    parts: dict[str, Any] = {
        "evidence": evidence,
        "row": "image" if evidence.has_images else "row",
        "has_lines": isinstance(evidence.X, Table) or evidence.lines is not None,
        "cards": [tables.card(score) for score in found.scores],
        "importance": charts.importance(found),
    }
    if found.classes is None or evidence.labels is None:
        return parts | {"charts": charts.of_regression(evidence)}
    labels, confusion = evidence.labels, found.classes.confusion
    parts |= {
        "charts": charts.of_classes(found.classes, labels),
        "classes": tables.class_rows(found.classes, labels),
        "confusions": tables.frequent_confusions(confusion, labels),
        "thresholds": tables.threshold_rows(evidence),
        "wrong": int(confusion.sum() - confusion.trace()),
        "commonest": labels[intervals.commonest_class(evidence)],
    }
    if evidence.costs is not None:
        parts["costs"] = tables.cost_rows(confusion, evidence.costs, labels)
        parts["cheapest"] = labels[intervals.cheapest_constant(evidence)]
    return parts


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("widemargin.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda shown: shown if isinstance(shown, Markup) else text.visible(shown),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    names = ("last_parts", "measured", "number", "percent", "thumbnail", "value")
    environment.filters |= {name: getattr(formats, name) for name in names}
    environment.filters |= {"commas": "{:,}".format, "counted": counted}
    environment.globals["measures"] = formats.MEASURES
    return environment
