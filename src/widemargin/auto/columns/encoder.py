"""The first step of a model that was trained on a table."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from widemargin.auto.columns.categories import CategoryEncoding
from widemargin.auto.columns.dates import DATE_PARTS, date_parts
from widemargin.auto.columns.numbers import NumberEncoding
from widemargin.auto.columns.roles import CATEGORY, ROLES
from widemargin.auto.columns.schemas import export_schema, restore_schema
from widemargin.auto.columns.text import TextEncoding
from widemargin.auto.families import SCALINGS
from widemargin.protocol.parameters import check_flags
from widemargin.protocol.state import SavedState
from widemargin.readers.frames import as_table
from widemargin.readers.table import DATE, NUMBER, TEXT, Table, kind_of
from widemargin.readers.tables.options import TableOptions
from widemargin.runtime.memory import require_table
from widemargin.runtime.threads import spans

_ENCODINGS: dict[str, Any] = {CATEGORY: CategoryEncoding, TEXT: TextEncoding}
_KINDS = {NUMBER: (NUMBER,), DATE: (DATE,), TEXT: (TEXT,), CATEGORY: (TEXT, NUMBER)}
_MOST_DENSE_INDICATORS = 400
_TILE_VALUES = 1 << 20


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a table or a data frame into a float32 matrix, finding its columns by name.

    The matrix has the numbers and the parts of dates, then indicators of missing numbers, then
    the levels of categories and the terms of free text. It is sparse if those are many.

    Args:
        roles: For each column to use: "number", "date", "category" or "text".
        scale: For the numbers: "standard", "minmax", "maxabs" or "none".
        tame: Whether long tails are drawn in first.
        keep_gaps: Whether a dense matrix has NaN for a missing number, as trees like.
        allow_unknown: Whether a category may have several values, none of them known.

    Attributes:
        schema_: The training table's columns, and how those in use are read.
        numbers_: The encoding of all numbers and parts of dates.
        encodings_: That of each category and text column.
    """

    def __init__(
        self,
        roles: Any = None,
        scale: str = "standard",
        tame: bool = True,
        keep_gaps: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        self.roles = roles
        self.scale = scale
        self.tame = tame
        self.keep_gaps = keep_gaps
        self.allow_unknown = allow_unknown

    def fit(self, X: Any, y: Any = None) -> Self:
        table = as_table(X)
        columns, known = table.columns, table.schema
        kinds = {name: kind_of(columns[name]) for name in self.roles}
        self.encodings_ = {
            name: _ENCODINGS[role].learn(columns[name])
            for name, role in self.roles.items()
            if role in _ENCODINGS
        }
        notations = {name: known.notation(name) for name in (*kinds, known.target) if name}
        self.schema_ = replace(known, kinds=kinds, notations=notations, levels=self._levels)
        may_flag = [part in ("", DATE_PARTS[0]) and not self._keeps_gaps for _, part in self._parts]
        numbers = self._numbers(table)
        self.numbers_ = NumberEncoding.learn(
            numbers, self.scale, self.tame, np.array(may_flag, bool)
        )
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        table = as_table(X, self.schema_, options=TableOptions(allow_unknown=self.allow_unknown))
        blocks = [each.encode(table.columns[name]) for name, each in self.encodings_.items()]
        width = self.numbers_.width
        extra = 0 if self.is_sparse else sum(block.shape[1] for block in blocks)
        require_table(len(table), width + extra, 4, "Use fewer rows, or ignore some columns")
        matrix = np.zeros((len(table), width + extra), np.float32)
        for rows in spans(len(table), max(256, _TILE_VALUES // max(1, width))):
            part = table if rows.stop - rows.start == len(table) else table[rows]
            matrix[rows, :width] = self.numbers_.encode(self._numbers(part), self._keeps_gaps).T
        if self.is_sparse:
            return sp.hstack([sp.csr_matrix(matrix), *blocks], format="csr")
        for block in blocks:
            entries = block.tocoo()
            matrix[entries.row, width + entries.col] = entries.data
            width += block.shape[1]
        if not width:  # a few rows may share no level and no term, and a model needs a column
            return np.zeros((len(table), 1), np.float32)
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        numbers = [f"{name}: {part}" if part else name for name, part in self._parts]
        flagged = [self._parts[place][0] for place in np.flatnonzero(self.numbers_.flagged)]
        levels = [text for name, each in self.encodings_.items() for text in each.names(name)]
        return np.array([*numbers, *(f"{name} is missing" for name in flagged), *levels], object)

    @property
    def is_sparse(self) -> bool:
        return sum(each.width for each in self.encodings_.values()) > _MOST_DENSE_INDICATORS

    @property
    def tamed_columns(self) -> list[str]:
        tamed = [self._parts[place][0] for place in np.flatnonzero(self.numbers_.knee)]
        return list(dict.fromkeys(tamed))

    @property
    def _levels(self) -> dict[str, Any]:
        return {
            name: e.known for name, e in self.encodings_.items() if self.roles[name] == CATEGORY
        }

    @property
    def _keeps_gaps(self) -> bool:
        return self.keep_gaps and not self.is_sparse

    @property
    def _parts(self) -> list[tuple[str, str]]:
        """The column and the part of it that each number comes from."""
        parts = {NUMBER: ("",), DATE: DATE_PARTS}
        return [(name, part) for name, role in self.roles.items() for part in parts.get(role, ())]

    def _numbers(self, table: Table) -> np.ndarray:
        found: list[Any] = []
        for name, role in self.roles.items():
            column: Any = table.columns[name]
            found += [column] if role == NUMBER else date_parts(column) if role == DATE else []
        return np.array(found, np.float64).reshape(len(found), len(table))

    def _export_state(self) -> dict[str, Any]:
        return {
            **export_schema(self.schema_),
            "numbers": self.numbers_.export(),
            "encodings": {name: each.export() for name, each in self.encodings_.items()},
        }

    def _import_state(self, state: SavedState) -> None:
        check_flags(self, "keep_gaps", "allow_unknown")
        schema = restore_schema(state)
        roles, kinds = SavedState({"roles": self.roles}).value("roles", dict), schema.kinds
        is_whole = roles and roles.keys() == kinds.keys() <= set(schema.names)
        state.require(is_whole and self.scale in SCALINGS, "the table's columns do not agree")
        for name, role in roles.items():
            state.require(role in ROLES and kinds[name] in _KINDS[role], "a column has no kind")
        state.require(schema.target not in roles, "its target is also a feature")
        numbers = SavedState(state.value("numbers", dict))
        self.numbers_ = NumberEncoding.restore(numbers, len(self._parts))
        saved = SavedState(state.value("encodings", dict))
        self.encodings_ = {
            name: _ENCODINGS[role].restore(SavedState(saved.value(name, dict)))
            for name, role in roles.items()
            if role in _ENCODINGS
        }
        self.schema_ = replace(schema, levels=self._levels)
