"""From a source's named cells to a `Table`: which columns are taken, and as what."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np

from widemargin.readers.table import NUMBER, TEXT, Column, Schema, Table, Texts, kind_of
from widemargin.readers.tables import names
from widemargin.readers.tables.kinds import Typist
from widemargin.readers.tables.options import DETECTED, TableOptions
from widemargin.runtime.errors import InputError


class Wanted(NamedTuple):
    """A column, with its kind and its decimal mark if they are known."""

    position: int
    kind: str | None
    decimal: str | None


# A column, and the decimal mark that its text proved.
Values = tuple[Column, str | None]


class Cells(Protocol):
    """Some rows of a table, before they are typed."""

    @property
    def lines(self) -> np.ndarray: ...

    def texts(self, position: int) -> Texts:
        """A column as it was written."""

    def values(self, wanted: Sequence[Wanted]) -> list[Values]:
        """Columns as numbers or dates where that needs no judgement, and otherwise as text."""


@dataclass
class Origin:
    """Where cells come from. `header` has the names as found, and any kinds that are declared.

    `notes` and `code_page` are complete only once the rows have been read.
    """

    name: str
    header: Schema
    options: TableOptions = DETECTED
    place: str = "row"
    sep: str | None = None
    notes: list[str] = field(default_factory=list)
    code_page: str | None = None


def guessed_table(
    origin: Origin,
    cells: Cells,
    target: str | None = None,
    ignore: Sequence[str] = (),
) -> Table:
    """A table to train on. The columns that are named here must be the origin's own."""
    header = origin.header
    places = {name: place for place, name in enumerate(header.names)}
    spelled = [] if target is None else [target]
    skipped = set(ignore)
    is_unnamed = header.names[0] == names.UNNAMED_FIRST and names.UNNAMED_FIRST not in spelled
    if is_unnamed and len(cells.texts(0).values) in (0, len(cells.lines)):
        skipped.add(names.UNNAMED_FIRST)
        origin.notes.append("the unnamed first column is taken for row names")
    typist = _typist(origin, None, target)
    used = {name: place for name, place in places.items() if name not in skipped}
    columns = _typed(cells, used, header.kinds, typist, origin.options)
    typist.warn()
    commas = tuple(name for name in used if typist.decimal_of(name) == ",")
    if "," in typist.decimals.values():
        origin.notes.append("decimal commas")
    kinds = {name: kind_of(column) for name, column in columns.items()}
    units = {name: unit for name, unit in typist.units.items() if unit}
    schema = replace(header, kinds=kinds, target=target, code_page=origin.code_page)
    schema = replace(schema, day_first=typist.day_first, units=units, decimal_commas=commas)
    return Table(columns, cells.lines, schema, {n: cells.texts(places[n]) for n in spelled})


def conformed_tables(
    origin: Origin,
    batches: Iterable[Cells],
    model: Schema,
    target_kind: str | None = None,
    keep: Sequence[str] = (),
) -> Iterator[tuple[Table, dict[str, Texts]]]:
    """Each batch with a model's columns and kinds, and the kept columns as they were written.

    With a `target_kind`, the target is needed too, and is in `written` as well.
    """
    kinds = {name: kind for name, kind in model.kinds.items() if name != model.target}
    spelled = []
    if target_kind and model.target is not None:
        spelled = [model.target]
        kinds |= {model.target: NUMBER} if target_kind == NUMBER else {}
    wanted = dict.fromkeys([*kinds, *spelled])
    matches = names.match_columns(origin.name, origin.header, model, wanted)
    places = {name: place for place, name in enumerate(origin.header.names)}
    kept = [_kept_column(origin, model, text) for text in keep]
    used = {name: places[matches[name]] for name in kinds}
    typist, schema = _typist(origin, model, None), replace(model, kinds=kinds)
    for cells in batches:
        columns = _typed(cells, used, kinds, typist, origin.options)
        written = {name: cells.texts(places[matches[name]]) for name in spelled}
        table = Table(columns, cells.lines, schema, written)
        yield table, {title: cells.texts(places[name]) for title, name in kept}
    typist.warn()


def _kept_column(origin: Origin, model: Schema, text: str) -> tuple[str, str]:
    """Its title and its name here. A file without a header may use the training table's names."""
    if not origin.header.has_header and model.has_header and text in model.names:
        return text, names.match_columns(origin.name, origin.header, model, [text])[text]
    name = names.resolve_column(origin.header, text, "--keep")
    return name, name


def _typist(origin: Origin, model: Schema | None, target: str | None) -> Typist:
    return Typist(
        origin.name,
        origin.options,
        place=origin.place,
        sep=origin.sep,
        model=model,
        labels=[target],
    )


def _typed(
    cells: Cells,
    places: Mapping[str, int],
    kinds: Mapping[str, str],
    typist: Typist,
    options: TableOptions,
) -> dict[str, Column]:
    wanted = {
        name: Wanted(place, kinds.get(name), options.decimal or typist.decimals.get(name))
        for name, place in places.items()
        if kinds.get(name) != TEXT
    }
    found = dict(zip(wanted, cells.values(list(wanted.values())), strict=True))
    typist.decimals |= {name: proved for name, (_, proved) in found.items() if proved}
    raw = {n: found[n][0] if n in found else cells.texts(place) for n, place in places.items()}
    return typist.convert(raw, cells.lines, kinds)


def no_rows(name: str) -> InputError:
    return InputError(
        f"{name} has no rows of data. If its only row is not a header, add --header none."
    )
