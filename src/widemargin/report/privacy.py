"""A page gets passed on, so it shows no cell of a column that the model does not use."""

import dataclasses
import re
from collections.abc import Sequence

from widemargin.readers.table import Schema, Table
from widemargin.runtime.types import Matrix

_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")  # as by repr


def used_columns(X: Table | Matrix, schema: Schema | None) -> Table | Matrix:
    """X without the columns that a model of this schema has set aside."""
    if not isinstance(X, Table) or schema is None:
        return X
    columns = {name: column for name, column in X.columns.items() if name in schema.kinds}
    return dataclasses.replace(X, columns=columns)


def without_cells(
    notes: Sequence[str], schema: Schema | None, labels: list[str] | None
) -> list[str]:
    """Warnings quote cells of any column, as those of a skipped row. Only names and labels stay.

    One that quotes cells of an unused column is left out, since it does not concern the model.
    """
    names, used = (set(schema.names), {*schema.kinds, schema.target}) if schema else (set(), set())
    harmless, unused = set(map(repr, [*names, *(labels or ())])), set(map(repr, names - used))
    kept = []
    for note in notes:
        quoted = set(_QUOTED.findall(note))
        if not (quoted & unused and quoted - harmless):
            kept.append(_QUOTED.sub(lambda text: text[0] if text[0] in harmless else "'…'", note))
    return kept
