"""The page's parts on why the model predicts what it does."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from widemargin.diagnostics.findings import Findings
from widemargin.diagnostics.reasons import reasons_for_mistakes
from widemargin.diagnostics.responses import Response, responses_of, shown_classes
from widemargin.plot import style, text
from widemargin.report import formats
from widemargin.report.svg import chart

_INCHES = (3.5, 2.5)


def parts_of(found: Findings) -> dict[str, Any]:
    evidence, responses, charts = found.evidence, responses_of(found), []
    labels = [evidence.labels[place] for place in shown_classes(found)] if evidence.labels else []
    if responses:
        means = np.concatenate([response.means for response in responses])
        room = 0.06 * np.ptp(means) or 0.5
        limits = means.min() - room, means.max() + room
        draw = partial(_draw, limits=limits, percent=evidence.are_probabilities)
        for number, each in enumerate(responses, 1):
            title = f"{number}. The prediction against {each.name}"
            charts.append((each.name, chart(title, _INCHES, partial(draw, response=each))))
    return {
        "reasons": reasons_for_mistakes(found),
        "responses": charts,
        "response_classes": list(zip(labels, style.COLORS, strict=False)),
    }


def _draw(ax: Axes, response: Response, limits: tuple[float, float], percent: bool) -> None:
    """A line over numbers or dates, or a row of dots for each level."""
    _, values, means = response
    if isinstance(values, list):
        order = np.argsort(-means[:, 0], kind="stable")
        for line, color, marker in zip(means[order].T, style.COLORS, style.MARKERS, strict=False):
            ax.plot(line, range(len(line)), marker, color=color)
        levels = ["(missing)" if level is None else formats.value(level) for level in values]
        names = text.shown((levels[place] for place in order), 20)
        text.set_names(ax.yaxis, range(len(names)), names)
        ax.set(xlim=limits, ylim=(len(names) - 0.5, -0.5))
    else:
        for line, color, marker in zip(means.T, style.COLORS, style.MARKERS, strict=False):
            ax.plot(values, line, color=color, marker=marker, markersize=3)
        ax.set_ylim(limits)
        if values.dtype.kind == "M":
            ax.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=2, maxticks=5))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
        else:
            ax.xaxis.set_major_locator(MaxNLocator(4, integer=not (values % 1).any()))
            ax.xaxis.set_major_formatter(lambda value, _: formats.value(value))
    measured = ax.xaxis if isinstance(values, list) else ax.yaxis
    measured.set_major_locator(
        MaxNLocator(4 if isinstance(values, list) else 6, steps=[1, 2, 5, 10])
    )
    measured.set_major_formatter(
        lambda value, _: f"{round(100 * value, 8):g}%" if percent else formats.number(value)
    )
    style.open_frame(ax)
