"""Hyperparameters: how one is declared, and its check, made at fit as scikit-learn asks.

A declaration is `name: Annotated[type, Bounds(...), "One line of help."] = default`. The type
says what is allowed:

    bool            a flag
    Literal[...]    one of these
    int, float      a whole number, or any number, within the bounds
    int | float     a count within the bounds, or a fraction in (0, 1]
    None            that too

Numbers without bounds, and any other type, such as a kernel, are checked where they are used.
A function of the value among the annotations is a further check.
An alias can be annotated again, and then the later bounds or help replace the earlier.
"""

import math
from collections.abc import Collection
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from widemargin.runtime.errors import InputError

LeftOut = Literal["deprecated"]  # the default that scikit-learn gives a parameter on its way out


class Bounds(NamedTuple):
    """`infinite` also allows inf, and `each` an array of such numbers."""

    above: float = -math.inf
    at_least: float = -math.inf
    at_most: float = math.inf
    infinite: bool = False
    each: bool = False

    def limits(self) -> list[str]:
        bounds = {"above": self.above, "at least": self.at_least, "at most": self.at_most}
        return [f"{word} {x:g}" for word, x in bounds.items() if math.isfinite(x)]


class Parameter:
    """One declaration, taken apart."""

    def __init__(self, name: str, annotation: object, default: object) -> None:
        if get_origin(annotation) is not Annotated:
            raise TypeError(f"Declare {name} as Annotated[its type, 'One line of help.'].")
        self.name, self.default = name, default
        self.type, *notes = get_args(annotation)
        self.help: str = [note for note in notes if isinstance(note, str)][-1]
        self.bounds: Bounds | None = next((n for n in notes[::-1] if isinstance(n, Bounds)), None)
        self._checks = [note for note in notes if callable(note)]
        self.classes, self._choices = options(self.type)
        self.is_scalar = set(self.classes) <= {bool, int, float}

    def check(self, value: Any) -> None:
        for check in self._checks:
            check(value)
        if self.bounds is not None:
            for item in np.ravel(np.array(value, object)) if self.bounds.each else [value]:
                self._check_number(item, self.bounds)
        elif _is_among(value, self._choices):
            return
        elif not self.classes and len(self._choices) == 1:
            only = f"{self.name}={self._choices[0]!r}"
            raise InputError(f"This model takes only {only}; got {value!r}.")
        elif not self.classes:
            check_choice(self.name, value, [c for c in self._choices if not is_left_out(c)])
        elif self.classes == (bool,):
            check_flag(self.name, value)

    def _check_number(self, value: Any, bounds: Bounds) -> None:
        is_flag = bool in self.classes and isinstance(value, np.bool_)
        if is_flag or _is_among(value, self._choices):
            return
        name, is_whole = self.name, int in self.classes
        if is_whole and float in self.classes and not isinstance(value, Integral | str):
            name, is_whole, bounds = f"{name}, unless it is a whole number,", False, _FRACTION
        _check_within(name, value, bounds, is_whole, self._choices)


_FRACTION = Bounds(above=0, at_most=1)


def options(annotation: object) -> tuple[tuple[type, ...], tuple[object, ...]]:
    """The classes that a type allows, and the single values: its literals, and None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    classes: list[Any] = []
    values: list[object] = []
    for member in get_args(annotation) if is_union else [annotation]:
        if (origin := get_origin(member)) is Literal:
            values += get_args(member)
        elif member is NoneType:
            values.append(None)
        else:
            classes.append(origin or member)
    return tuple(classes), tuple(values)


def check_number(
    name: str,
    value: object,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    integer: bool = False,
    infinite: bool = False,
    optional: bool = False,
) -> None:
    """Refuse all but a number in range. `infinite` also allows inf, and `optional` None."""
    if not (optional and value is None):
        bounds = Bounds(above, at_least, at_most, infinite)
        _check_within(name, value, bounds, integer, (None,) * optional)


def _check_within(
    name: str, value: Any, bounds: Bounds, integer: bool, others: tuple[object, ...]
) -> None:
    """`others` are the values besides numbers that the message offers."""
    if (
        isinstance(value, Integral if integer else Real)
        and not (isinstance(value, int) and value.bit_length() > 1023)  # no float holds it
        and bounds.above < float(value) <= bounds.at_most
        and float(value) >= bounds.at_least
        and (bounds.infinite or math.isfinite(value))
    ):
        return
    words = "".join(f"{word!r} or " for word in others if word and not is_left_out(word))
    kind = "a whole number" if integer else "a number" if bounds.infinite else "a finite number"
    limits = " and ".join(bounds.limits()).replace("at ", "of at ")
    wanted = f"{words}{kind} {limits}".strip() + (", or None" if None in others else "")
    raise InputError(f"{name} must be {wanted}; got {value!r}.")


def is_left_out(value: object) -> bool:
    return isinstance(value, str) and value == "deprecated"


def _is_among(value: object, choices: Collection[object]) -> bool:
    return any(isinstance(value, type(choice)) and value == choice for choice in choices)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not _is_among(value, choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not (isinstance(value, Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} must be True or False; got {value!r}.")


def check_flags(estimator: object, *names: str) -> None:
    for name in names:
        check_flag(name, getattr(estimator, name))


def check_scalars(estimator: object, *names: str) -> None:
    """For a model file. It is laxer than a fit, since `set_params` may have come after that."""
    for name in names:
        if not isinstance(getattr(estimator, name, None), Real | np.bool_ | str | None):
            raise InputError(f"{name} must be a single value.")


def check_threads(n_jobs: object) -> None:
    check_number("n_jobs", n_jobs, integer=True, optional=True)
    if n_jobs == 0:
        raise InputError("n_jobs must not be 0; use None or -1 for all cores.")
