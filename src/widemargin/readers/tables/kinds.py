"""What a training table's column holds: numbers, dates or text. Prediction needs none of this."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from widemargin.readers.table import DATE, NUMBER, TEXT, Texts, kind_of
from widemargin.readers.tables import dates, image_paths, marks, numbers, units
from widemargin.readers.tables.cells import Split
from widemargin.readers.tables.layout import is_quantity

FEW_ODD = 0.1  # of a column's filled cells

_MANY_VALUES = 30  # more distinct numbers than this are not categories
_SAMPLE = 200
_PADDED = re.compile(r"0[0-9]+")


def likely_kind(column: Split) -> str:
    """That of at least half of the filled cells."""
    typed, texts = column.typed, column.texts
    if texts is None:
        return NUMBER if typed is None else kind_of(typed)
    if image_paths.names_images(texts):  # 12.png is no number with a unit
        return TEXT
    has_words, texts = words_among_marks(texts), marks.quantities(texts)
    if has_words and typed is None and not len(texts.values):
        return TEXT
    is_few = typed is None and 0 < len(texts.values) < _SAMPLE
    if is_few and not any(map(is_quantity, texts.values)):
        return TEXT
    ends = np.cumsum(texts.counts())
    n_texts, n_typed = ends.max(initial=0), 0 if typed is None else (~np.isnan(typed)).sum()
    rows = np.arange(0, n_texts, n_texts // _SAMPLE + 1)  # of the sorted cells
    sample = Counter(texts.values[np.searchsorted(ends, rows, "right")].tolist())

    def count(test: Callable[[str], bool]) -> float:
        return sum(n for cell, n in sample.items() if test(cell)) * n_texts / max(len(rows), 1)

    if 2 * (n_typed + count(numbers.is_number)) >= n_typed + n_texts:
        return TEXT if typed is None and _is_code(texts) else NUMBER
    return DATE if 2 * count(dates.is_date) >= n_typed + n_texts else TEXT


def bears_odd_cells(values: np.ndarray, odd: Texts, may_be_labels: bool) -> bool:
    """Whether a column stays one of these values although the `odd` cells are none."""
    found = values[~np.isnan(values)]
    n_filled, is_varied = len(found) + len(odd), len(np.unique(found)) > _MANY_VALUES
    is_few = len(odd) <= max(FEW_ODD * n_filled, n_filled > 2)
    is_mark = is_varied and len(np.unique(odd.codes)) <= 3 and len(odd) < len(found)  # as "<0.1"
    return (is_few or is_mark) and (is_varied or not may_be_labels)


def usual_unit(found: Sequence[str], counts: np.ndarray, n_bare: int) -> str:
    """The commonest. A currency may be left off most cells."""
    rows = Counter({"": n_bare})
    for unit, count in zip(found, counts.tolist(), strict=True):
        rows[unit] += count
    money = [unit for unit in +rows if units.is_money(unit)]
    return rows.most_common(1)[0][0] or (money[0] if len(money) == 1 else "")


def words_among_marks(
    texts: Texts, has_own_levels: bool = False, is_named: bool = False
) -> tuple[str, ...]:
    """The marks of a missing cell that are values in this column of text.

    All are if its source `has_own_levels`. Some are beside blanks, or if it `is_named` a category.
    """
    found = marks.MISSING_MARKS.intersection(texts.values.tolist())
    if found and not has_own_levels:
        found = found.intersection(marks.ALSO_WORDS if is_named or texts.codes.min() < 0 else ())
    return tuple(sorted(found))


def _is_code(column: Texts) -> bool:
    """Whether digits name things: they have leading zeros, or more places than a number holds."""
    cells, counts = column.values.tolist(), column.counts()
    is_digits = np.array([cell.isdecimal() for cell in cells], bool)
    lengths = {len(cell) for cell in column.values[is_digits]}
    padded = counts[np.array([bool(_PADDED.fullmatch(cell)) for cell in cells], bool)].sum()
    if not lengths or counts[~is_digits].sum() > max(padded, FEW_ODD * counts.sum()):
        return False
    if min(lengths) >= len(str(numbers.LEAST_CODE)):
        return True
    return bool(padded) and (
        (len(lengths) == 1 and min(lengths) > 2) or padded >= 0.02 * counts.sum()
    )
