"""A table file of any form, whole for training or in batches for a model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from widemargin.readers import formats, streams
from widemargin.readers.table import Schema, Table
from widemargin.readers.tables import assembly, body, names, parquet, rows, workbook
from widemargin.readers.tables.cells import Origin
from widemargin.readers.tables.layout import Record
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.readers.tables.text import delimited
from widemargin.runtime.errors import InputError


def open_table(
    source: streams.Source,
    form: str,
    options: TableOptions,
    model: Schema | None = None,
    every_row: bool = False,
) -> tuple[Origin, Iterator[rows.RowBlock]]:
    """What the file says of its columns, and its rows of data. `model` helps to find the header.

    With `every_row`, nothing that has the shape of a row is passed over.
    """
    if form == formats.PARQUET:
        return parquet.open_parquet(source, options)
    if form == formats.XLSX:
        origin, found, blocks = workbook.open_workbook(source, options, model)
    else:
        origin, found, blocks = delimited.open_delimited(source, options, model)
    if found.titles is None:
        origin.notes.append("no header")
        body.warn_skipped(origin, found.above, "above the data")
    elif found.titles.line > 1:
        origin.notes.append(f"header in {origin.place} {found.titles.line}")
    body.warn_skipped(origin, found.between, "between the header and the data")
    return origin, body.data_rows(origin, found, blocks, every_row)


def small_table(
    source: streams.Source, form: str, code_page: str | None
) -> tuple[str | None, list[Record]]:
    """A text file's separator, and every row that is not blank, whatever its part in the table."""
    if form == formats.DELIMITED:
        return delimited.small_table(source, code_page)
    if form == formats.XLSX:
        return None, workbook.read_sheet(source, None)[1].records(slice(None))
    origin, blocks = parquet.open_parquet(source, DETECTED)
    block = rows.RowBlock.joined(list(blocks))
    columns = [column.tolist() for column in block.texts(range(block.frame.width))]
    cells = [origin.header.names, *zip(*columns, strict=True)]
    return None, [Record(line, [cell or "" for cell in row]) for line, row in enumerate(cells)]


def table_of(
    origin: Origin,
    blocks: Iterable[rows.RowBlock],
    targets: Sequence[str],
    ignore: Sequence[str],
    types: Mapping[str, str] | None = None,
) -> tuple[Table, tuple[str, ...]]:
    """These rows as a table, and a few words on how it was read. No target means the last."""
    header = origin.header
    ignore = [names.resolve_column(header, text, "--ignore") for text in ignore]
    targets = [names.resolve_column(header, text, "--target") for text in targets]
    for target in set(targets) & set(ignore):
        raise InputError(f"{target!r} is the target, so --ignore cannot name it too.")
    used = [name for name in header.names if name not in ignore]
    targets = list(dict.fromkeys(targets)) or used[-1:]
    given = [names.resolve_column(header, str(text), "`types`") for text in types or ()]
    origin.spelled = {*targets, *given}
    cells = rows.RowBlock.joined(list(blocks))
    if len(used) <= len(targets):
        raise InputError(
            f"{origin.name} has no column to learn from, besides the target. If its cells were "
            "not told apart, name their separator with --sep."
        )
    table = assembly.learned_table(origin, cells, targets, ignore, types)
    return table, tuple(origin.notes)
