"""What a target column holds: classes or quantities, and which of its cells are no label."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widemargin.auto.families import CLASSIFY, REGRESS
from widemargin.auto.matching import is_marked
from widemargin.protocol.bounds import MAX_CLASSES
from widemargin.readers.table import NUMBER, Table, Texts, kind_of
from widemargin.readers.tables.marks import MISSING_MARKS, is_no_quantity, mapped, tidy
from widemargin.runtime.errors import InputError

_FEW_LABELS = 30  # up to this many whole numbers are taken for classes
_FEW_FRACTIONS = 10
_SHARE_OF_SINGLES = 0.1
_UNEVEN = 20  # the commonest value over the rarest, as with ages
_ALSO_WORDS = {"na", "none", "null", "-", "--", "."}  # Namibia, no symptoms, a negative test
_RARE = 0.05
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


class Target(NamedTuple):
    """`y` has a value for each row in which `is_labelled` holds."""

    task: str
    y: np.ndarray
    is_labelled: np.ndarray


def is_plain_integer(text: str) -> bool:
    return bool(_PLAIN_INTEGER.fullmatch(text))


def task_of(y: np.ndarray) -> str:
    """Classes repeat, but many of a quantity's values occur once."""
    if y.dtype.kind not in "iuf":
        return CLASSIFY
    values, counts = np.unique(y, return_counts=True)
    is_varied = len(values) > _FEW_LABELS and np.mean(counts == 1) > _SHARE_OF_SINGLES
    is_quantity = is_varied or len(values) > MAX_CLASSES or (values != np.rint(values)).any()
    return REGRESS if is_quantity else CLASSIFY


def whole_numbers(name: str, y: np.ndarray) -> np.ndarray:
    """Numbered classes as integers, so that class 3 is never shown as 3.0."""
    odd = (y != np.rint(y)) | (np.abs(y.astype(np.float64)) >= 2.0**53)
    if odd.any():
        row = int(np.argmax(odd))
        raise InputError(
            f"{name}: row {row + 1} has the label {y[row]}, but a class must be a whole "
            "number of at most 15 digits. Number the classes or, if the labels measure a "
            "quantity, use --task regress."
        )
    return y.astype(np.int64)


def quantities(name: str, y: np.ndarray) -> np.ndarray:
    """The file's labels, as the targets of a regression."""
    if y.dtype.kind not in "biuf":
        raise InputError(f"{name} has labels such as {str(y[0])!r}, but regression needs numbers.")
    return y.astype(np.float64)


def read_target(table: Table, task: str, unlabelled: Sequence[str] | None) -> Target:
    """Classes are as written, or integers if every one is written as a plain integer."""
    name = str(table.schema.target)
    firsts: dict[str, str] = {}  # labels that no eye can tell apart are one
    written = mapped(table.written[name], lambda text: firsts.setdefault(tidy(text), text))
    typed = table.columns[name]
    numbers = typed if isinstance(typed, np.ndarray) and kind_of(typed) == NUMBER else None
    if task == "auto":
        task = CLASSIFY if numbers is None else _task_of_column(numbers[np.isfinite(numbers)])
    if unlabelled is None:
        marks = _marks(name, written, task)
    else:
        marks = set(written.values[is_marked(written.values, unlabelled)])
    is_labelled = np.array([*(text not in marks for text in written.values), False])[written.codes]
    if not is_labelled.any():
        raise InputError(f"The target column {name!r} is empty. Name another with --target.")
    if task == REGRESS:
        if numbers is None:
            raise InputError(
                f"The target column {name!r} has labels such as "
                f"{written[is_labelled].tolist()[0]!r}, but regression needs numbers."
            )
        is_labelled &= np.isfinite(numbers)
        return Target(task, numbers[is_labelled], is_labelled)
    codes, rows = np.unique(written.codes[is_labelled], return_inverse=True)
    classes = written.values[codes]
    _check_classes(name, classes.tolist(), len(rows))
    if all(map(_PLAIN_INTEGER.fullmatch, classes)):
        classes = classes.astype(np.int64)
    return Target(task, classes[rows], is_labelled)


def _task_of_column(numbers: np.ndarray) -> str:
    """A table's classes may be called 1.10 and 2.5, and its quantities may all repeat."""
    values, counts = np.unique(numbers, return_counts=True)
    if len(counts) <= _FEW_FRACTIONS and 4 * len(counts) <= len(numbers):
        return CLASSIFY
    if len(counts) > _FEW_LABELS and counts.max() > _UNEVEN * counts.min():
        return REGRESS
    has_gaps = (np.diff(values) > 1).any()  # which the numbers of classes seldom have
    is_thin = np.count_nonzero(counts == 1) > max(2, _SHARE_OF_SINGLES * len(counts))
    if len(counts) > _FEW_FRACTIONS and has_gaps and is_thin:
        return REGRESS
    return REGRESS if len(counts) == len(numbers) > _FEW_FRACTIONS else task_of(numbers)


def _marks(name: str, written: Texts, task: str) -> set[str]:
    """The missing marks among the labels, but for those that look like a class of their own."""
    counts = np.bincount(written.codes[written.codes >= 0], minlength=len(written.values))
    rows = {text: n for text, n in zip(written.values, counts.tolist(), strict=True) if n}
    marks = set(filter(is_no_quantity, rows)) if task == REGRESS else rows.keys() & MISSING_MARKS
    others = [text for text in rows if text not in marks]
    if task == REGRESS or (len(others) > 1 and all(map(_PLAIN_INTEGER.fullmatch, others))):
        return marks
    for mark in sorted(mark for mark in marks if mark.casefold() in _ALSO_WORDS):
        question = f"Is {mark!r}, in {rows[mark]:,} rows of {name!r}, a class or a missing label?"
        if len(others) > 1 and rows[mark] < min(
            _RARE * len(written), *map(rows.__getitem__, others)
        ):
            answer = "It was taken as missing. To make it a class, add --unlabelled ''."
        else:
            answer = f"It was taken as a class. To skip those rows, add --unlabelled={mark}"
            marks.remove(mark)
        warnings.warn(f"{question} {answer}", stacklevel=2)
    return marks


def _check_classes(name: str, classes: list[str], n_rows: int) -> None:
    if len(classes) == 1:
        raise InputError(
            f"The target column {name!r} holds one class only, {classes[0]!r}. A classifier needs "
            "at least two. Name another column with --target."
        )
    if len(classes) > MAX_CLASSES or len(classes) > max(_FEW_LABELS, 0.9 * n_rows):
        raise InputError(
            f"The target column {name!r} has {len(classes):,} different labels in {n_rows:,} rows, "
            "so they are not classes. Name another column with --target or, to predict a number, "
            "use --task regress."
        )
    spellings = defaultdict(list)
    for label in classes:
        spellings[
            unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").removesuffix(".")
        ].append(label)
    if twins := next((labels for labels in spellings.values() if len(labels) > 1), None):
        warnings.warn(
            f"The labels {' and '.join(map(repr, twins))} are spelled differently, so they are "
            "different classes. If they mean the same, make them alike in the file.",
            stacklevel=2,
        )
