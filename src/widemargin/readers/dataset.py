"""Any supported data file as features and labels. The content decides the format."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin.readers import formats, npz, streams
from widemargin.readers.images import folders as image_folders
from widemargin.readers.table import Schema, Table
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

if TYPE_CHECKING:
    from widemargin.readers.svmlight.reader import Parsed
    from widemargin.runtime.types import Sparse


@dataclass(frozen=True)
class Dataset:
    """What a file held.

    Attributes:
        X: A matrix; a `Table`, which holds its target too; or the paths of images.
        y: Empty for a table.
        index_base: The number of the first feature, for a format that numbers them.
        spellings: How the file wrote each numeric label, such as "+1".
        notes: A few words each on how a table was read.
        queries: Each row's `qid:`, in a LIBSVM file that has them.
    """

    name: str
    X: Any
    y: np.ndarray
    index_base: int | None = None
    spellings: dict[float, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    queries: np.ndarray | None = None

    def by_target(self) -> list["Dataset"]:
        """One for each of a table's targets, in which the others are no features."""
        if not isinstance(X := self.X, Table) or len(X.written) < 2:
            return [self]

        def table(target: str) -> Table:
            kept = [name for name in X.columns if name == target or name not in X.written]
            kinds = {name: X.schema.kinds[name] for name in kept}
            schema = replace(X.schema, target=target, kinds=kinds)
            columns = {name: X.columns[name] for name in kept}
            return Table(columns, X.lines, schema, {target: X.written[target]})

        return [replace(self, X=table(target)) for target in X.written]


@dataclass(frozen=True)
class Expected:
    """The columns that a model was trained on.

    Attributes:
        index_base: None if they were never numbered.
        schema: For a model that takes a `Table`. Any other takes a matrix.
        names: Those of a matrix's columns, if it came from a data frame.
        takes_missing: Whether a matrix may hold NaN.
        takes_images: Whether the model takes paths of images, and no columns at all.
        takes_pixels: Whether its rows are colours, so that images are for `segment`.
        takes_more: Whether further features count too, as for a model from LIBSVM's file.
        is_kernel: Whether the features are kernel values, which 0:N, the row's number, may precede.
        classes: A classifier's, by which a column of true values is known.
    """

    n_features: int | None = None
    index_base: int | None = None
    schema: Schema | None = None
    names: tuple[str, ...] | None = None
    takes_missing: bool = False
    takes_images: bool = False
    takes_more: bool = False
    is_kernel: bool = False
    takes_pixels: bool = False
    classes: tuple[str, ...] = ()

    def width_for(self, found: int) -> int | None:
        """The width at which to read a file that has `found` features."""
        may_keep = self.takes_more and (self.is_kernel or found > (self.n_features or 0))
        return found if may_keep else self.n_features


def read_dataset(
    path: FilePath,
    *,
    index_base: int | None = None,
    n_jobs: int | None = None,
    table: TableOptions = DETECTED,
    target: str | Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
) -> Dataset:
    """Read a file to train on. `index_base` overrules a LIBSVM file's own numbering.

    A table's target is by default its last column. It is also given as the file spelled it.
    """
    targets = [target] if isinstance(target, str) else target or ()
    of_tables = {"--target": targets or None, "--ignore": ignore or None}
    if image_folders.is_image_source(path):
        name = image_folders.shown(path)
        refuse_for_images(name, table, of_tables | {"--index-base": index_base})
        paths, labels = image_folders.list_classes(path)
        return Dataset(name, np.array(paths, object), np.array(labels))
    with streams.open_source(path) as source:
        form = checked_format(source, table, index_base, prefer_table=table != DETECTED)
        if form in formats.TABLES:
            from widemargin.readers.tables.reading import open_table, table_of  # loads Polars

            origin, blocks = open_table(source, form, table)
            cells, notes = table_of(origin, blocks, targets, ignore, types)
            return Dataset(source.name, cells, np.empty(0), notes=notes)
        refuse_flags(source.name, form, of_tables)
        if form == formats.NPZ:
            return Dataset(source.name, *npz.read_npz(source, need_labels=True))
        from widemargin.readers.svmlight.reader import parse  # npz files need no compiler

        return numbered(source.name, parse(source, n_jobs=n_jobs, keep_spellings=True), index_base)


def refuse_flags(name: str, form: str, flags: Mapping[str, object]) -> None:
    """Refuse each of these flags whose value is not None."""
    for flag in (flag for flag, value in flags.items() if value is not None):
        raise InputError(f"{flag} does not apply to {name}, which is {form}.")


def refuse_for_images(name: str, table: TableOptions, flags: Mapping[str, object]) -> None:
    table.refuse(name, "read as images")
    refuse_flags(name, "read as images", flags)


def checked_format(
    source: streams.Source, table: TableOptions, index_base: int | None, prefer_table: bool
) -> str:
    """The file's format. Options that belong to another are refused."""
    form = formats.identify(source, prefer_table)
    if form == formats.SVMLIGHT and table.sep == ":":
        form = formats.DELIMITED
    if form not in formats.TABLES:
        table.refuse(source.name, form)
    if form != formats.SVMLIGHT and index_base is not None:
        raise InputError(f"--index-base is for LIBSVM files, but {source.name} is not one.")
    return form


def numbered(name: str, parsed: "Parsed", base: int | None) -> Dataset:
    """A LIBSVM training file, with its first feature in column 0."""
    numbering = Numbering(name, Expected(), base)
    X = numbering.columns(parsed)
    numbering.warn()
    return Dataset(name, X, parsed.y, numbering.base, parsed.spellings, queries=parsed.queries)


class Numbering:
    """Lines up the parts of a LIBSVM file with the expected columns.

    The first part settles `base`, together with any that were noted before it.
    """

    def __init__(self, name: str, expected: Expected, base: int | None) -> None:
        self.base, self._is_given = base, base is not None
        self._name, self._expected = name, expected
        self._has_zero, self._highest, self._lost, self._width = False, 0, 0, 0

    def note(self, parsed: "Parsed") -> None:
        self._has_zero |= parsed.has_index_zero
        self._highest = max(self._highest, parsed.X.shape[1] - 1)

    @property
    def is_settled(self) -> bool:
        """Whether no later row can change what `_index_base` says."""
        expected = self._expected
        if self._is_given or (expected.takes_more and expected.index_base is not None):
            return True
        if expected.index_base == 1 and expected.n_features is not None:
            return self._highest >= expected.n_features
        return not expected.is_kernel and (self._has_zero or expected.index_base == 0)

    def columns(self, parsed: "Parsed") -> "Sparse":
        self.note(parsed)
        if self.base is None or not self._is_given:
            base = _index_base(self._name, self._has_zero, self._highest, self._expected)
            if self.base not in (None, base):
                raise InputError(
                    f"{self._name} seemed to number its features from {self.base}, but later rows "
                    "say otherwise. Add --index-base 0 or --index-base 1."
                )
            self.base = base
        has_serials = self._expected.is_kernel and self.base == 1
        serials = parsed.X[:, :1].count_nonzero() if has_serials else 0
        X, lost = parsed.columns(self.base, self._expected.width_for(self._highest + 1 - self.base))
        if not X.shape[1]:
            raise InputError(
                f"{self._name} has labels but no features, such as 3:0.5 after a label."
            )
        self._lost, self._width = self._lost + lost - serials, X.shape[1]
        return X

    def warn(self) -> None:
        base, highest = self.base or 0, self._highest
        if not self._is_given and self._expected.index_base == 1 and base == 0:
            warnings.warn(
                f"{_counts(self._name, highest, self._expected)}, so it is read as zero-based. If "
                "both files use the same numbers, add --index-base 1.",
                stacklevel=2,
            )
        if self._lost:
            last = base + self._width - 1
            shifted = base == 0 and not self._has_zero and highest == last + 1
            warnings.warn(
                f"{self._name}: ignored {self._lost:,} values of features outside {base} to {last}."
                + " If this file numbers its features from 1, add --index-base 1." * shifted,
                stacklevel=2,
            )


def _index_base(name: str, has_zero: bool, highest: int, expected: Expected) -> int:
    """The training file's base, unless this file shows that it counts otherwise.

    The absence of index 0 proves nothing. Its presence, after training without it, is either a
    rare feature that the training file lacked, or another numbering. The highest index tells.
    """
    if expected.takes_more and expected.index_base is not None:
        return expected.index_base
    if expected.is_kernel and highest == expected.n_features:
        return 1
    if expected.index_base is None or expected.n_features is None:
        return 0 if has_zero else 1
    if expected.index_base == 0 or not has_zero or highest >= expected.n_features:
        return expected.index_base
    if highest < expected.n_features - 1:
        raise InputError(
            f"{_counts(name, highest, expected)}. Add --index-base 0 if its feature 0 is the "
            "model's feature 1, or --index-base 1 if both files use the same numbers."
        )
    return 0


def _counts(name: str, highest: int, expected: Expected) -> str:
    return f"{name} has features 0 to {highest}, and the model has 1 to {expected.n_features}"
