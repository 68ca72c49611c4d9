"""The one place that decides what folds must keep apart, for tables, matrices and images.

What the data settles is applied: copies, the order of time, and subjects that recur. What it leaves
open becomes an `Alternative`, by which the chosen model is scored as well.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from widemargin.kernels.copies import beyond_chance
from widemargin.kernels.equal_rows import first_equals
from widemargin.preprocessing.columns.roles import IDENTIFIER
from widemargin.readers.images.brightness import Brightness
from widemargin.readers.table import DATE, IMAGE, NUMBER, TEXT, Table, Texts
from widemargin.runtime.errors import InputError
from widemargin.runtime.types import Matrix
from widemargin.train.examples import Examples, class_codes, group_numbers
from widemargin.train.plans import subjects, time_order
from widemargin.train.plans.giveaways import dependence, rote_dependence
from widemargin.train.plans.splitter import Splitter
from widemargin.train.request import OFF, SplitOptions

_FEWEST_VALUES = 3  # of a group or a time, for two folds
_COMMON_PATTERN = 10  # rows
_LARGEST_GROUP = 0.3  # share of the rows, beyond which the folds would be too uneven
_TELLING = 0.05  # the labels' dependence on a column, below which it cannot matter to the folds
_BY_ROTE = 0.25  # the `rote_dependence` from which a column works as a name, not as a quantity
_CHECKED_ROWS = 20_000
_CHECKED_VALUES = 2_000_000


class Alternative(NamedTuple):
    """Another way to split, by `numbers` that are the rows' times or else their groups.

    Groups without a `column` are the rows with equal features.
    """

    column: str | None
    numbers: np.ndarray
    is_time: bool = False

    def applied_to(self, examples: Examples) -> Examples:
        if self.is_time:
            return replace(examples, times=self.numbers)
        return replace(examples, groups=self.numbers)


@dataclass(frozen=True)
class SplitPlan:
    """What stands behind the `copies`, `groups` and `times` of some examples.

    Attributes:
        groups: The columns, of which rows that share any value are one group.
        found: Those of the columns that the user did not name.
        repeats: How many rows are a copy of another.
    """

    groups: Sequence[str] = ()
    time: str | None = None
    found: Sequence[str] = ()
    repeats: int = 0
    alternatives: Sequence[Alternative] = ()


Planned = tuple[Examples, SplitPlan]


def plan_matrix(examples: Examples, options: SplitOptions) -> Planned:
    """Its groups are the queries of a LIBSVM file."""
    plan, groups = SplitPlan(["qid"], found=["qid"]), examples.groups
    if groups is None or not (_is_spread(groups) and _has_folds(examples, options)):
        examples, plan = replace(examples, groups=None), SplitPlan()
    return _with_copies(examples, plan, examples.matrix, options)


def plan_images(
    examples: Examples, brightness: Brightness, options: SplitOptions, threads: int
) -> Planned:
    """`examples.X` holds the images."""
    from widemargin.vision.near_copies import find_near_copies  # loads Pillow

    copies = (
        None
        if options.group == OFF
        else find_near_copies(list(examples.matrix), brightness, threads)
    )
    if copies is None:
        return examples, SplitPlan()
    return with_image_copies(examples, SplitPlan(), copies)


def with_image_copies(examples: Examples, plan: SplitPlan, pictures: np.ndarray) -> Planned:
    """`pictures` has a number that rows share if they show the same, or -1 for no image."""
    copies = _released(pictures, pictures < 0)
    # Most of a class alike is how that class looks, as with a printed symbol.
    codes = class_codes(examples)
    cells = np.unique(copies * len(codes) + codes, return_inverse=True)[1]
    is_typical = 2 * np.bincount(cells)[cells] > np.bincount(codes)[codes]
    copies = _ranks(_released(_ranks(copies), is_typical))
    return _keeping(
        examples,
        plan,
        copies if examples.copies is None else _joined(_ranks(examples.copies), copies),
    )


def plan_table(
    examples: Examples, roles: Mapping[str, str], typed: Sequence[str], options: SplitOptions
) -> Planned:
    """`roles` are those of the features, and the user chose those of `typed`.

    A column that becomes the group is set aside.
    """
    plan = _given(examples, options)
    if options.time_order is None and (found := time_order.find_time_order(examples.table)):
        name, timed = found[0], replace(examples, times=found[1])
        if _has_folds(timed, options):
            examples, plan = timed, replace(plan, time=name, found=[name])
    if options.group is None:
        identifiers = [name for name, why in examples.set_aside.items() if why == IDENTIFIER]
        named = [
            name
            for name in roles
            if name not in typed and roles[name] != IMAGE and _is_identifier(name, examples)
        ]
        # With nothing else to learn from, the labels of the known subjects are what is asked for.
        named = named if len(named) < len(roles) else []
        examples, plan = _with_subjects(examples, plan, [*named, *identifiers], options)
    roles = {name: role for name, role in roles.items() if name not in examples.set_aside}
    examples, plan = _with_copies(examples, plan, _as_numbers(examples.table, roles), options)
    alternatives = [*plan.alternatives, *_open_questions(examples, roles, options)]
    return examples, replace(plan, alternatives=alternatives)


def check_folds(examples: Examples, options: SplitOptions) -> None:
    for option, column, values in (
        ("group", options.group, examples.groups),
        ("time_order", options.time_order, examples.times),
    ):
        if column and values is not None and (count := len(np.unique(values))) < _FEWEST_VALUES:
            raise InputError(
                f'`{option}="{column}"` has {count} different values, and cross-validation needs '
                f"{_FEWEST_VALUES} or more."
            )


def _given(examples: Examples, options: SplitOptions) -> SplitPlan:
    groups = [] if examples.groups is None else [str(options.group)]
    return SplitPlan(groups, None if examples.times is None else options.time_order)


def _is_identifier(name: str, examples: Examples) -> bool:
    """Where its name leaves that open, the labels settle it."""
    column = examples.table.columns[name]
    return subjects.is_identifier(name, column) or (
        subjects.may_be_identifier(name, column)
        and rote_dependence(group_numbers(column), examples, None) >= _BY_ROTE
    )


def _has_folds(examples: Examples, options: SplitOptions) -> bool:
    split = Splitter(examples, options.cv, options.seed).split(_CHECKED_ROWS)
    return len(split.folds) >= 2


def _with_subjects(
    examples: Examples, plan: SplitPlan, names: Sequence[str], options: SplitOptions
) -> Planned:
    """Identifiers that cross, as customers and products do, would make all rows one group.

    So those with the most values come first, and a later one that would do so stays a feature.
    """
    numbers = {name: _ranks(group_numbers(examples.table.columns[name])) for name in names}
    for name in sorted(names, key=lambda name: -numbers[name].max()):
        groups = numbers[name]
        if groups.max() == len(groups) - 1:
            continue
        if examples.times is not None and subjects.are_series(groups, examples.times, examples.y):
            continue
        groups = groups if examples.groups is None else _joined(examples.groups, groups)
        set_aside = examples.set_aside | {name: IDENTIFIER}
        grouped = replace(examples, groups=groups, set_aside=set_aside)
        if _is_spread(groups) and _has_folds(grouped, options):
            examples = grouped
            plan = replace(plan, groups=[*plan.groups, name], found=[*plan.found, name])
    return examples, plan


def _as_numbers(table: Table, roles: Mapping[str, str]) -> np.ndarray:
    """A matrix whose rows are equal where the table's are, in the columns that have a role."""
    matrix = np.empty((len(table), len(roles)))
    for place, (name, role) in enumerate(roles.items()):
        column = table.columns[name]
        if not isinstance(column, Texts):
            matrix[:, place] = np.where(np.isnan(column), np.nan, column.astype(np.float64))
        elif role in (
            TEXT,
            IMAGE,
        ):  # two sentences are as unlikely to agree as two fine measurements
            fine = np.random.default_rng(0).random(len(column.values))
            matrix[:, place] = np.where(column.codes < 0, np.nan, fine[column.codes])
        else:
            matrix[:, place] = np.where(column.codes < 0, np.nan, column.codes)
    return matrix


def _with_copies(examples: Examples, plan: SplitPlan, X: Matrix, options: SplitOptions) -> Planned:
    """A copy has its row's label. Equal rows that go on to differ in it may be separate cases."""
    rows = np.arange(X.shape[0])
    copies = rows if options.group == OFF else beyond_chance(X, first_equals(X, rows), rows)
    if (copies == rows).all():
        return examples, plan
    labels, sizes = _ranks(examples.y), np.bincount(copies)[copies]
    is_mixed = np.isin(copies, copies[labels != labels[copies]])
    are_separate = 2 * np.count_nonzero(is_mixed) > np.count_nonzero(sizes > 1)
    if are_separate and examples.groups is None and _is_spread(copies):
        plan = replace(plan, alternatives=[Alternative(None, copies)])
    is_separate = is_mixed & (are_separate | (sizes >= _COMMON_PATTERN))
    return _keeping(examples, plan, _released(copies, is_separate))


def _keeping(examples: Examples, plan: SplitPlan, copies: np.ndarray) -> Planned:
    repeats = len(copies) - len(np.unique(copies))
    return replace(examples, copies=copies if repeats else None), replace(plan, repeats=repeats)


def _open_questions(
    examples: Examples, roles: Mapping[str, str], options: SplitOptions
) -> list[Alternative]:
    """The first date in no order, and the column of many levels that tells most."""
    table = examples.table
    found = []
    if examples.times is None and options.time_order is None:
        for name in [name for name in time_order.dates_of_events(table) if name in roles][:1]:
            found.append(Alternative(name, time_order.moments(table.columns[name]), is_time=True))
    if examples.groups is None and options.group is None:
        count = min(_CHECKED_ROWS, max(_CHECKED_VALUES // max(len(roles), 1), 1000))
        rows = np.sort(np.random.default_rng(0).permutation(len(table))[:count])
        sample = examples.take(rows)
        telling = {
            name: _telling(name, role, table, sample)
            for name, role in roles.items()
            if role not in (DATE, IMAGE)
        }
        if telling and max(telling.values()) > _TELLING:
            name = max(telling, key=telling.__getitem__)
            found.append(Alternative(name, group_numbers(table.columns[name])))
    return found


def _telling(name: str, role: str, table: Table, sample: Examples) -> float:
    """The labels' dependence on a column whose values may be subjects, and otherwise 0.

    Numbers may be, if the rows of each lie together, the name says so, or they work as names.
    """
    column = table.columns[name]
    values = column.codes[column.codes >= 0] if isinstance(column, Texts) else column
    levels = len(np.unique(values))
    if not subjects.MANY_LEVELS <= levels <= len(table) / 2:
        return 0.0
    if not _is_spread(groups := group_numbers(sample.table.columns[name])):
        return 0.0
    is_quantity = (
        role == NUMBER
        and np.count_nonzero(np.diff(values)) >= levels
        and not subjects.is_identifier(name, column)
        and rote_dependence(groups, sample, sample.copies) < _BY_ROTE
    )
    return 0.0 if is_quantity else dependence(groups, sample, sample.copies)


def _is_spread(groups: np.ndarray) -> bool:
    return bool(np.bincount(groups).max() <= _LARGEST_GROUP * len(groups))


def _joined(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    count = len(groups)
    links = sp.coo_matrix((np.ones(count), (groups, count + others)), (2 * count, 2 * count))
    return _ranks(connected_components(links, directed=False)[1][groups])


def _released(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The groups, with each of these rows on its own."""
    return np.where(rows, len(groups) + np.arange(len(groups)), groups)


def _ranks(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
