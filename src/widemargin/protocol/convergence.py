"""The warning that a fit gives when it stops short of its tolerance."""

import math
import warnings
from collections.abc import Iterable

from sklearn.exceptions import ConvergenceWarning

from widemargin.protocol.estimator import Estimator
from widemargin.solvers.solution import Certificate, Stop

_SCALING = "Scaling the features (StandardScaler, or --scale) or a {} usually helps."
_STRONGER = {"alpha": "larger alpha", "alphas": "larger alpha", "C": "smaller C", "nu": "larger nu"}
_REASONS = {
    Stop.ITERATION_LIMIT: ("it reached its iteration limit", f"Raise max_iter. {_SCALING}"),
    Stop.TIME_LIMIT: ("it reached max_time", "Allow more time for a better model."),
    Stop.STALLED: ("rounding error left it no way forward", _SCALING),
}


def warn_if_stopped(estimator: Estimator, stops: Iterable[Stop], certificate: Certificate) -> None:
    """Call this directly from `fit`, so that the warning points at the user's line."""
    gap = "" if math.isnan(certificate.gap) else f" The duality gap is {certificate.gap:.2g}."
    seen = set(stops)
    if certificate.has_large_gap and seen <= {Stop.CONVERGED}:
        seen.add(Stop.STALLED)
    penalty = next((_STRONGER[name] for name in _STRONGER if name in estimator._declared), "")
    for stop, (reason, remedy) in _REASONS.items():
        if stop in seen:
            remedy = remedy.format(penalty)
            message = f"{type(estimator).__name__} stopped early: {reason}.{gap} {remedy}"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
