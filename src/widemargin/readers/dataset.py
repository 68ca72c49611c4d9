"""Any supported data file as features and labels. The content decides the format."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from widemargin.readers import formats, image_folders, npz, streams
from widemargin.readers.table import Schema
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import FilePath

if TYPE_CHECKING:
    from widemargin.readers.svmlight import Parsed


@dataclass(frozen=True)
class Dataset:
    """What a file held.

    Attributes:
        X: A matrix; a `Table`, which holds its target too; or the paths of images.
        y: Empty for a table, and where labels were not asked for.
        index_base: The number of the first feature, for a format that numbers them.
        spellings: How the file wrote each numeric label, such as "+1".
        notes: A few words each on how a table was read.
        queries: Each row's `qid:`, in a LIBSVM file that has them.
    """

    name: str
    X: Any
    y: np.ndarray
    index_base: int | None = None
    spellings: dict[Any, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    queries: np.ndarray | None = None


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
    expected: Expected | None = None,
    *,
    index_base: int | None = None,
    need_labels: bool = True,
    n_jobs: int | None = None,
    table: TableOptions = DETECTED,
    target: str | None = None,
    ignore: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
) -> Dataset:
    """Read a file to train on, or one with the `expected` columns. `index_base` overrules.

    A table's target is by default its last column. It is also given as the file spelled it.
    """
    expected = expected or Expected()
    if image_folders.is_image_source(path):
        given = {"--target": target, "--ignore": ignore or None, "--index-base": index_base}
        refuse_for_images(image_folders.shown(path), table, given)
        return read_class_folders(path)
    with streams.open_source(path) as source:
        form = checked_format(source, table, index_base, prefer_table=table != DETECTED)
        if form in formats.TABLES:
            from widemargin.readers.tables.reading import open_table, table_of  # loads Polars

            origin, blocks = open_table(source, form, table)
            X, notes = table_of(origin, blocks, target, ignore, need_labels, types)
            return Dataset(source.name, X, np.empty(0), notes=notes)
        if target is not None or ignore:
            flag = "--target" if target is not None else "--ignore"
            raise InputError(f"{flag} does not apply to {source.name}, which is {form}.")
        if form == formats.NPZ:
            return _from_npz(source, expected, need_labels)
        return _from_svmlight(source, expected, index_base, need_labels, n_jobs)


def read_class_folders(folder: FilePath) -> Dataset:
    paths, labels, notes = image_folders.list_classes(folder)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return Dataset(image_folders.shown(folder), np.array(paths, object), np.array(labels))


def refuse_for_images(name: str, table: TableOptions, flags: Mapping[str, Any]) -> None:
    """Refuse the options of tables, and each of these flags whose value is not None."""
    table.refuse(name, "read as images")
    for flag in (flag for flag, value in flags.items() if value is not None):
        raise InputError(f"{flag} does not apply to {name}, which is read as images.")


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


def check_width(name: str, X: np.ndarray, expected: Expected) -> None:
    if expected.width_for(X.shape[1]) not in (None, X.shape[1]):
        raise InputError(
            f"{name} has {X.shape[1]:,} features, but the model was trained on "
            f"{expected.n_features:,}. Give it the same columns, in the same order."
        )


def _from_npz(source: streams.Source, expected: Expected, need_labels: bool) -> Dataset:
    X, y = npz.read_npz(source, need_labels)
    check_width(source.name, X, expected)
    return Dataset(source.name, X, np.empty(0) if y is None else y)


def _from_svmlight(
    source: streams.Source,
    expected: Expected,
    base: int | None,
    need_labels: bool,
    n_jobs: int | None,
) -> Dataset:
    from widemargin.readers import svmlight  # npz files need no compiler

    parsed = svmlight.parse(source, n_jobs=n_jobs, need_labels=need_labels, keep_spellings=True)
    numbering = Numbering(source.name, expected, base)
    X = numbering.columns(parsed)
    numbering.warn()
    y = parsed.y if need_labels else np.empty(0)
    return Dataset(source.name, X, y, numbering.base, parsed.spellings, queries=parsed.queries)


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

    def columns(self, parsed: "Parsed") -> Any:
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
