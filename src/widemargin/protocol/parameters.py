"""Checks on hyperparameters, made at fit as scikit-learn's protocol asks."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from widemargin.runtime.errors import InputError


def store_arguments(arguments: dict[str, Any]) -> None:
    """Given a constructor's `locals()`, store each argument under its own name."""
    for name, value in arguments.items():
        if name != "self":
            setattr(arguments["self"], name, value)


def check_number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    integer: bool = False,
    infinite: bool = False,
    optional: bool = False,
) -> None:
    """Refuse all but a number in range. `infinite` also allows inf, and `optional` None."""
    if optional and value is None:
        return
    if (
        isinstance(value, Integral if integer else Real)
        and not (isinstance(value, int) and value.bit_length() > 1023)  # no float holds it
        and above < float(value) <= at_most
        and float(value) >= at_least
        and (infinite or math.isfinite(value))
    ):
        return
    bounds = {"above": above, "of at least": at_least, "of at most": at_most}
    limits = " and ".join(f"{word} {x:g}" for word, x in bounds.items() if math.isfinite(x))
    kind = "a whole number" if integer else "a number" if infinite else "a finite number"
    wanted = f"{kind} {limits}".strip() + (", or None" if optional else "")
    raise InputError(f"{name} must be {wanted}; got {value!r}.")


def is_left_out(value: Any) -> bool:
    """Whether this is the default that scikit-learn gives a parameter on its way out."""
    return isinstance(value, str) and value == "deprecated"


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flags(estimator: Any, *names: str) -> None:
    for name in names:
        value = getattr(estimator, name)
        if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
            raise InputError(f"{name} must be True or False; got {value!r}.")


def check_scalars(estimator: Any, *names: str) -> None:
    """For a model file. It is laxer than a fit, since `set_params` may have come after that."""
    for name in names:
        if not isinstance(getattr(estimator, name, None), Real | np.bool_ | str | None):
            raise InputError(f"{name} must be a single value.")


def check_resources(estimator: Any) -> None:
    """Check whichever of `n_jobs`, `max_time` and `cache_size` the estimator has."""
    n_jobs = getattr(estimator, "n_jobs", None)
    check_number("n_jobs", n_jobs, integer=True, optional=True)
    if n_jobs == 0:
        raise InputError("n_jobs must not be 0; use None or -1 for all cores.")
    for name in ("max_time", "cache_size"):
        check_number(name, getattr(estimator, name, None), above=0, infinite=True, optional=True)
