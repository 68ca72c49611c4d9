"""The first step of a model that was trained on a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self, cast

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from widemargin.preprocessing.choices import SCALINGS
from widemargin.preprocessing.columns.categories import CategoryEncoding
from widemargin.preprocessing.columns.contrasts import Contrast, parts_of, strongest_pairs
from widemargin.preprocessing.columns.dates import DATE_PARTS, date_parts
from widemargin.preprocessing.columns.numbers import NumberEncoding
from widemargin.preprocessing.columns.roles import CATEGORY, ROLES
from widemargin.preprocessing.columns.schemas import export_schema, restore_schema
from widemargin.preprocessing.columns.text import MOST_TERMS, TextEncoding
from widemargin.protocol.bases import TransformerMixin
from widemargin.protocol.estimator import Estimator, declared
from widemargin.protocol.parameters import check_flags
from widemargin.protocol.state import SavedState, fitted
from widemargin.protocol.types import ArrayLike
from widemargin.readers.frames import as_table
from widemargin.readers.levels import Levels
from widemargin.readers.table import (
    DATE,
    IMAGE,
    NUMBER,
    TEXT,
    Column,
    Schema,
    Table,
    Texts,
    kind_of,
)
from widemargin.runtime.memory import require_table
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix

_ENCODINGS: dict[str, Any] = {CATEGORY: CategoryEncoding, TEXT: TextEncoding}
_KINDS = {NUMBER: (NUMBER,), DATE: (DATE,), TEXT: (TEXT,), CATEGORY: (TEXT, NUMBER), IMAGE: (TEXT,)}
_MOST_DENSE_INDICATORS = 400
_TILE_VALUES = 1 << 20


@declared
class TableEncoder(TransformerMixin, Estimator):
    """Turns a table or a data frame into a float32 matrix, finding its columns by name.

    The matrix has the numbers and the parts of dates, indicators of missing numbers and the
    contrasts, then the levels of categories and the terms of free text, then the descriptors of
    images. It is sparse if the levels and terms are many. With `codes`, each category is one
    column, where an unknown level is NaN.
    """

    roles: Annotated[Mapping[str, str], "For each column: number, date, category, text or image."]
    scale: Annotated[str, "For the numbers: standard, minmax, maxabs or none."] = "standard"
    compress: Annotated[bool, "Whether long tails are drawn in first."] = True
    keep_gaps: Annotated[bool, "Whether a dense matrix keeps NaN, as trees like."] = False
    codes: Annotated[bool, "Whether a category is one column of level numbers. Keeps NaN."] = False
    ngrams: Annotated[Sequence[str], "The text columns that get character n-grams too."] = ()
    max_terms: Annotated[int, "The most words, and n-grams, of each text column."] = MOST_TERMS
    contrasts: Annotated[Sequence[Contrast], "Sums or differences of two numbers to add."] = ()
    images: Annotated[Mapping[str, Any] | None, "A fitted `ImageColumn` for each of those."] = None

    schema_: Schema = fitted("The training table's columns, and how those in use are read.")
    numbers_: NumberEncoding = fitted("The encoding of all numbers and parts of dates.")
    encodings_: dict[str, Any] = fitted("That of each category and text column.")

    def fit(self, X: Table | ArrayLike, y: object = None) -> Self:
        table = as_table(X)
        columns, known = table.columns, table.schema
        kinds = {name: kind_of(columns[name]) for name in self.roles}
        self.encodings_ = {
            name: CategoryEncoding.learn(columns[name])
            if role == CATEGORY
            else TextEncoding.learn(cast(Texts, columns[name]), name in self.ngrams, self.max_terms)
            for name, role in self.roles.items()
            if role in _ENCODINGS
        }
        notations = {name: known.notation(name) for name in (*kinds, known.target) if name}
        self.schema_ = replace(known, kinds=kinds, notations=notations, levels=self._levels)
        may_flag = [part in ("", DATE_PARTS[0]) and not self._keeps_gaps for _, part in self._parts]
        numbers = self._numbers(table)
        self.numbers_ = NumberEncoding.learn(
            numbers, self.scale, self.compress, np.array(may_flag, bool)
        )
        return self

    def transform(self, X: Table | ArrayLike) -> Matrix:
        check_is_fitted(self)
        table = as_table(X, self.schema_)
        coded, spread_out = self._coded, self._spread_out
        count = self.numbers_.width + len(self.contrasts)
        widths = [each.width for each in spread_out.values()]
        width, is_sparse = count + len(coded), sum(widths) > _MOST_DENSE_INDICATORS
        extra = (0 if is_sparse else sum(widths)) + sum(e.width for e in self._images.values())
        require_table(len(table), width + extra, 4, "Use fewer rows, or ignore some columns")
        matrix = np.zeros((len(table), width + extra), np.float32)
        for rows in spans(len(table) if count else 0, max(256, _TILE_VALUES // max(1, count))):
            part = table if rows.stop - rows.start == len(table) else table[rows]
            matrix[rows, :count] = self._encoded_numbers(part).T
        for place, name in enumerate(coded, count):
            matrix[:, place] = self.encodings_[name].places(table.columns[name])
        matrix[:, count:width][matrix[:, count:width] < 0] = np.nan
        end = matrix.shape[1]
        for name, each in reversed(self._images.items()):
            matrix[:, end - each.width : end] = each.encode(table.columns[name])
            end -= each.width
        if is_sparse:
            blocks = [each.encode(table.columns[name]) for name, each in spread_out.items()]
            sides = sp.csr_matrix(matrix[:, :end]), sp.csr_matrix(matrix[:, end:])
            return sp.hstack([sides[0], *blocks, sides[1]], format="csr")
        starts, found = [], []
        for (name, each), own in zip(spread_out.items(), widths, strict=True):
            if self.roles[name] == TEXT:
                matrix[:, width : width + own] = each.encode(table.columns[name]).toarray()
            else:
                starts.append(width)
                found.append(each.places(table.columns[name]))
            width += own
        if found:
            _mark(matrix, np.array(starts), np.array(found))
        if not matrix.shape[
            1
        ]:  # a few rows may share no level and no term, and a model needs a column
            return np.zeros((len(table), 1), np.float32)
        return matrix

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        numbers = [f"{name}: {part}" if part else name for name, part in self._parts]
        flagged = [self._parts[place][0] for place in np.flatnonzero(self.numbers_.flagged)]
        missing = [f"{name} is missing" for name in flagged]
        blocks = self._spread_out | self._images
        levels = [text for name, each in blocks.items() for text in each.names(name)]
        pairs = [f"{numbers[i]} {'+' if s > 0 else '-'} {numbers[j]}" for i, j, s in self.contrasts]
        return np.array([*numbers, *missing, *pairs, *self._coded, *levels], object)

    def contrasts_in(self, table: Table) -> tuple[Contrast, ...]:
        """Those worth adding. The parts of dates take no part."""
        is_plain = np.array([not part for _, part in self._parts], bool)
        numbers = self.numbers_.encode(self._numbers(table), False)[: len(is_plain)]
        return strongest_pairs(numbers * is_plain[:, None])

    @property
    def code_columns(self) -> list[int]:
        """Where the categories are in the matrix, under `codes` and without contrasts."""
        first = len(self._parts)
        return list(range(first, first + list(self.roles.values()).count(CATEGORY)))

    @property
    def is_sparse(self) -> bool:
        return sum(each.width for each in self._spread_out.values()) > _MOST_DENSE_INDICATORS

    @property
    def compressed_columns(self) -> list[str]:
        compressed = [self._parts[place][0] for place in np.flatnonzero(self.numbers_.knee)]
        return list(dict.fromkeys(compressed))

    @property
    def _levels(self) -> dict[str, Levels]:
        return {
            name: e.known for name, e in self.encodings_.items() if self.roles[name] == CATEGORY
        }

    @property
    def _coded(self) -> list[str]:
        return [name for name in self.encodings_ if self.codes and self.roles[name] == CATEGORY]

    @property
    def _spread_out(self) -> dict[str, Any]:
        """The encodings that give a column for each level or term."""
        coded = set(self._coded)
        return {name: each for name, each in self.encodings_.items() if name not in coded}

    @property
    def _images(self) -> dict[str, Any]:
        return dict(self.images or {})

    @property
    def _keeps_gaps(self) -> bool:
        return self.codes or (self.keep_gaps and not self.is_sparse)

    @property
    def _parts(self) -> list[tuple[str, str]]:
        """The column and the part of it that each number comes from."""
        parts = {NUMBER: ("",), DATE: DATE_PARTS}
        return [(name, part) for name, role in self.roles.items() for part in parts.get(role, ())]

    def _numbers(self, table: Table) -> np.ndarray:
        found: list[Column] = []
        for name, role in self.roles.items():
            if role == NUMBER:
                found.append(table.columns[name])
            elif role == DATE:
                found += date_parts(cast(np.ndarray, table.columns[name]))
        return np.array(found, np.float64).reshape(len(found), len(table))

    def _encoded_numbers(self, table: Table) -> np.ndarray:
        numbers = self.numbers_.encode(self._numbers(table), self._keeps_gaps)
        if not len(self.contrasts):
            return numbers
        firsts, seconds, signs = parts_of(self.contrasts)
        return np.vstack([numbers, numbers[firsts] + signs[:, None] * numbers[seconds]])

    def _export_state(self) -> dict[str, Any]:
        return {
            **export_schema(self.schema_),
            "numbers": self.numbers_.export(),
            "encodings": {name: each.export() for name, each in self.encodings_.items()},
        }

    def _import_state(self, state: SavedState) -> None:
        check_flags(self, "keep_gaps", "codes")
        schema = restore_schema(state)
        roles, kinds = SavedState({"roles": self.roles}).value("roles", dict), schema.kinds
        is_whole = roles and roles.keys() == kinds.keys() <= set(schema.names)
        state.require(is_whole and self.scale in SCALINGS, "the table's columns do not agree")
        for name, role in roles.items():
            state.require(role in ROLES and kinds[name] in _KINDS[role], "a column has no kind")
        state.require(schema.target not in roles, "its target is also a feature")
        if (pictured := [name for name, role in roles.items() if role == IMAGE]) or self.images:
            from widemargin.preprocessing.images.column import is_fitted  # loads Pillow

            are_fitted = all(map(is_fitted, self._images.values()))
            state.require(
                are_fitted and list(self._images) == pictured, "an image is not described"
            )
        places = range(len(self._parts))
        is_known = all(i in places and j in places and s in (-1, 1) for i, j, s in self.contrasts)
        state.require(is_known, "a contrast has an unknown column")
        numbers = SavedState(state.value("numbers", dict))
        self.numbers_ = NumberEncoding.restore(numbers, len(self._parts))
        saved = SavedState(state.value("encodings", dict))
        self.encodings_ = {
            name: _ENCODINGS[role].restore(SavedState(saved.value(name, dict)))
            for name, role in roles.items()
            if role in _ENCODINGS
        }
        self.schema_ = replace(schema, levels=self._levels)


def _mark(matrix: np.ndarray, starts: np.ndarray, places: np.ndarray) -> None:
    """Set the indicators of all categories at once. `places` has a row for each."""
    for rows in spans(len(matrix), max(1, _TILE_VALUES // len(starts))):
        owners, lines = np.nonzero(places[:, rows] >= 0)
        matrix[rows][lines, starts[owners] + places[:, rows][owners, lines]] = 1
