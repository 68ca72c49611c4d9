"""The report's charts. They are the plots of `widemargin.plot`, drawn from the findings."""

from collections.abc import Callable
from functools import partial

from markupsafe import Markup

from widemargin.diagnostics.evidence import Evidence
from widemargin.diagnostics.findings import ClassFindings, Findings
from widemargin.plot import columns, confusion, curves, intervals, regression
from widemargin.report.formats import MEASURES
from widemargin.report.svg import chart

_HALF_PAGE, _THIRD_OF_PAGE = (5.2, 3.9), (3.5, 3.4)
_MOST_BARS = 15


def of_classes(found: ClassFindings, labels: list[str]) -> dict[str, Markup]:
    draw = partial(confusion.draw_confusion, counts=found.confusion, labels=labels)
    drawn = {"confusion": chart("Confusion matrix", confusion.inches_for(labels), draw)}
    size = _HALF_PAGE if found.calibration is None else _THIRD_OF_PAGE
    for key, title, lines in (
        ("roc", "ROC curve", found.roc),
        ("precision_recall", "Precision-recall curve", found.precision_recall),
    ):
        if lines:
            draw = partial(curves.draw_curves, curves=lines, labels=labels, precision=key != "roc")
            drawn[key] = chart(title, size, draw)
    if found.calibration is not None:
        draw = partial(curves.draw_calibration, bins=found.calibration, classes=found.calibrated)
        drawn["calibration"] = chart("Calibration curve", size, draw)
    return drawn


def of_regression(evidence: Evidence) -> dict[str, Markup]:
    def drawn(title: str, plot: Callable[..., object]) -> Markup:
        return chart(
            title, _THIRD_OF_PAGE, lambda ax: plot(evidence.truth, evidence.predicted, ax=ax)
        )

    of_intervals = {}
    if evidence.bounds is not None:
        rows = evidence.truth, evidence.predicted, evidence.bounds
        coverage = partial(intervals.draw_coverage, *rows, evidence.coverage)
        of_intervals = {
            "intervals": chart("Intervals", _HALF_PAGE, partial(intervals.draw_intervals, *rows)),
            "coverage": chart("Coverage of the intervals", _HALF_PAGE, coverage),
        }
    return of_intervals | {
        "predictions": drawn("Predictions against true values", regression.predicted_vs_true),
        "residuals": drawn("Residuals against predictions", regression.residuals),
        "histogram": drawn("Histogram of the residuals", regression.residual_histogram),
    }


def importance(found: Findings) -> Markup | None:
    if found.importance is None:
        return None
    measure = MEASURES[found.importance_of]
    draw = partial(
        columns.draw_importance,
        found=found.importance,
        names=found.column_names,
        measure=f"{measure.title} {'lost' if measure.higher_is_better else 'added'}",
        count=_MOST_BARS,
        percent=measure.is_percent,
    )
    height = columns.inches_for(min(_MOST_BARS, len(found.importance.columns)))[1]
    return chart("Importance of the columns", (6.4, height), draw)
