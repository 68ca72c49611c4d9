"""Labels in a user's file, found among a model's classes."""

import contextlib
import difflib
import warnings
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from widemargin.readers.tables.marks import tidy
from widemargin.readers.tables.names import some
from widemargin.runtime.errors import InputError


class LabelIndex:
    """Finds a label by its text or, failing that, by its value.

    1, +1, 1.0 and TRUE are one label, unless the list itself has more than one of them.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._by_text = {label: place for place, label in enumerate(labels)}
        self._by_value = defaultdict(list)
        for label, place in self._by_text.items():
            self._by_value[label_value(label)].append(place)

    def find(self, label: str) -> int | None:
        alike = self._by_value.get(label_value(label), ())
        return self._by_text.get(label, alike[0] if len(alike) == 1 else None)


def label_value(label: str) -> Decimal | str:
    label = tidy(label)
    with contextlib.suppress(InvalidOperation):
        number = Decimal({"true": "1", "false": "0"}.get(label.lower(), label))
        if number.is_finite() and "_" not in label:
            return number
    return label


def is_marked(labels: Iterable[object], marks: Collection[str]) -> np.ndarray:
    """Which labels are one of the marks that a user named. -999 may have been saved as -999.0."""
    named = set(map(label_value, marks))
    return np.array([label_value(str(label)) in named for label in labels], bool)


def are_marked_numbers(numbers: np.ndarray, marks: Collection[str]) -> np.ndarray:
    return np.isin(numbers, [float(v) for v in map(label_value, marks) if not isinstance(v, str)])


def nearest(label: str, classes: Collection[str]) -> str | None:
    """The class that a label looks like a misspelling of. Other digits make another label."""
    digits = list(filter(str.isdigit, label))
    alike = {text.casefold(): text for text in classes if list(filter(str.isdigit, text)) == digits}
    for key in (label.casefold(), label.casefold().strip(" .'\"")):
        if key in alike:
            return alike[key]
    near = difflib.get_close_matches(label.casefold(), alike, n=1, cutoff=0.8)
    return alike[near[0]] if near else None


def match_costs(
    costs: Mapping[str, Mapping[str, float]],
    classes: Mapping[str, Hashable],
    name: str,
    with_actions: bool = True,
) -> dict[Hashable, dict[Hashable, float]]:
    """A file's costs, keyed as `CostSensitiveClassifier` takes them.

    Args:
        classes: Each of the model's classes, by its text.
        name: The file's, for messages.
        with_actions: Whether further columns are actions, or are passed over.
    """
    columns = list(dict.fromkeys(text for row in costs.values() for text in row))
    rows = _matched(list(costs), classes, name, "row")
    keys = _matched(columns, classes, name, "column")
    _warn_of_others(costs, rows, name)
    if not with_actions:
        _warn_of_others(columns, keys, name)
    if actions := [text for text in columns if with_actions and text not in keys]:
        what = "an action" if len(actions) == 1 else "actions"
        warnings.warn(
            f"{name}: besides the classes it offers {what}, {some(actions)}, predicted wherever "
            "that costs least.",
            stacklevel=2,
        )
    keys |= {text: text for text in actions}
    for truth, label in rows.items():
        for text, key in keys.items():
            if text not in costs[truth] and key != label:
                raise InputError(
                    f"{name} has no cost for predicting {text!r} when the truth is {truth!r}."
                )
    return {
        label: {key: costs[truth].get(text, 0.0) for text, key in keys.items()}
        for truth, label in rows.items()
    }


def match_priors(
    priors: Mapping[str, float], classes: Mapping[str, Hashable], name: str
) -> dict[Hashable, float]:
    """A file's priors by class. The arguments are as for `match_costs`."""
    rows = _matched(list(priors), classes, name, "prior")
    _warn_of_others(priors, rows, name)
    return {label: priors[text] for text, label in rows.items()}


def _matched(
    texts: Sequence[str], classes: Mapping[str, Hashable], name: str, part: str
) -> dict[str, Hashable]:
    """The class of each text that names one. Every class must be named, once."""
    known = list(classes)
    index, found = LabelIndex(known), dict[str, str]()
    for text in texts:
        if (place := index.find(text)) is not None:
            if known[place] in found:
                twins = f"{found[known[place]]!r} and {text!r}"
                raise InputError(f"{name}: {twins} are the same class. Keep one {part} for it.")
            found[known[place]] = text
    spare = {text.casefold(): text for text in texts if text not in found.values()}
    for label in known:  # a header is often typed in capitals
        if label not in found and label.casefold() in spare:
            found[label] = spare.pop(label.casefold())
    if missing := [label for label in known if label not in found]:
        near = nearest(missing[0], set(texts) - set(found.values()))
        hint = f"Is it {near!r}? Spell it as the data does." if near else f"It has {some(texts)}."
        raise InputError(f"{name} has no {part} for the class {some(missing)}. {hint}")
    return {found[text]: label for text, label in classes.items()}


def _warn_of_others(given: Collection[str], matched: Collection[str], name: str) -> None:
    if others := [text for text in given if text not in matched]:
        message = f"{name}: passed over {some(others)}, since the model has no such class."
        warnings.warn(message, stacklevel=3)
