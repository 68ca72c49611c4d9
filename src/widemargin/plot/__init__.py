"""Plots of a model and its predictions. They need the `plot` extra.

Each function draws on the Matplotlib axis `ax`, or on a new figure, and returns that axis.
"""

import importlib
from typing import TYPE_CHECKING

from widemargin.runtime.extras import import_extra

# Public name -> its module, which is imported on first use.
_HOMES = {
    "calibration_curve": "curves",
    "column_importance": "columns",
    "confusion_matrix": "confusion",
    "decision_regions": "regions",
    "learned_importance": "columns",
    "precision_recall_curve": "curves",
    "predicted_vs_true": "regression",
    "residual_histogram": "regression",
    "residuals": "regression",
    "roc_curve": "curves",
    "tree": "branches",
    "tuning_heatmap": "tuning",
    "worst_mistakes": "mistakes",
}

__all__ = [*_HOMES]

if TYPE_CHECKING:
    from widemargin.plot.branches import tree as tree
    from widemargin.plot.columns import column_importance as column_importance
    from widemargin.plot.columns import learned_importance as learned_importance
    from widemargin.plot.confusion import confusion_matrix as confusion_matrix
    from widemargin.plot.curves import calibration_curve as calibration_curve
    from widemargin.plot.curves import precision_recall_curve as precision_recall_curve
    from widemargin.plot.curves import roc_curve as roc_curve
    from widemargin.plot.mistakes import worst_mistakes as worst_mistakes
    from widemargin.plot.regions import decision_regions as decision_regions
    from widemargin.plot.regression import predicted_vs_true as predicted_vs_true
    from widemargin.plot.regression import residual_histogram as residual_histogram
    from widemargin.plot.regression import residuals as residuals
    from widemargin.plot.tuning import tuning_heatmap as tuning_heatmap


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_extra("matplotlib", "plot", "widemargin.plot")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
