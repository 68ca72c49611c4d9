"""`cv_results_`, in scikit-learn's layout."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from widemargin.runtime.errors import InputError
from widemargin.search.state import Outcome, SearchState


def metric_names(state: SearchState) -> list[str] | None:
    """None for a single metric. A function that returns a dict shows that only when called."""
    scores = [state.scorers.scorer, *(outcome.scores[0] for outcome in state.outcomes.values())]
    return next((list(score) for score in scores if isinstance(score, dict)), None)


def report_failures(state: SearchState) -> None:
    failures = Counter(each.failure for each in state.outcomes.values() if each.failure)
    details = "\n".join(
        f"{'-' * 80}\n{count} fits failed with the following error:\n{failure}"
        for failure, count in failures.items()
    )
    advice = f"Pass error_score='raise' to stop at the first failure.\n\n{details}"
    if failures.total() == len(state.outcomes):
        raise InputError(f"All the {failures.total()} fits failed. {advice}")
    if failures:
        warnings.warn(
            f"{failures.total()} fits failed out of a total of {len(state.outcomes)}, and were "
            f"given the score {state.scorers.error_score}. {advice}",
            FitFailedWarning,
            stacklevel=4,
        )


def results_table(state: SearchState, settings: list[dict[str, Any]], folds: int) -> dict[str, Any]:
    outcomes: list[list[Outcome]] = [
        [state.outcomes[number, fold] for fold in range(folds)] for number in range(len(settings))
    ]
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        table |= _summary(name, np.array([[getattr(o, name) for o in row] for row in outcomes]))
    table |= parameter_columns(settings)
    for metric in metric_names(state) or ["score"]:
        for part, side in enumerate(("test", "train")[: len(outcomes[0][0].scores)]):
            name = f"{side}_{metric}"
            scores = np.array([[_pick(o.scores[part], metric) for o in row] for row in outcomes])
            table |= {f"split{fold}_{name}": scores[:, fold] for fold in range(folds)}
            table |= _summary(name, scores)
            means = table[f"mean_{name}"]
            if not np.isfinite(means).all():
                message = f"One or more of the {side} scores are non-finite: {means}"
                warnings.warn(message, stacklevel=4)
            if side == "test":
                table[f"rank_{name}"] = _ranks(means)
    return table


def parameter_columns(settings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A column for each parameter, masked where a candidate does not set it, and `params`."""
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = {row: setting[name] for row, setting in enumerate(settings) if name in setting}
        is_numeric = all(
            isinstance(value, int | float | np.number | np.bool_) for value in values.values()
        )
        dtype = np.array(list(values.values())).dtype if is_numeric else object
        column = columns[f"param_{name}"] = np.ma.masked_all(len(settings), dtype)
        for row, value in values.items():
            column[row] = value
    return columns | {"params": settings}


def _pick(score: Any, metric: str) -> float:
    return float(score[metric] if isinstance(score, dict) else score)


def _summary(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):
        return {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}


def _ranks(means: np.ndarray) -> np.ndarray:
    """Ties share the better rank, and NaN comes last."""
    losses = np.where(np.isnan(means), np.inf, -means)
    return (np.searchsorted(np.sort(losses), losses) + 1).astype(np.int32)
