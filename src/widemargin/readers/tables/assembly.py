"""From a source's named cells to a `Table`: which columns are taken, and as what."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from widemargin.readers.table import (
    CATEGORY,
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
from widemargin.readers.tables import image_paths, names
from widemargin.readers.tables.cells import Cells, Origin
from widemargin.readers.tables.columns import ColumnReader
from widemargin.runtime.errors import InputError

_TYPES = (NUMBER, CATEGORY, DATE, TEXT, IMAGE)
_MOST_HELD = 64  # batches, of about a megabyte each


def learned_table(
    origin: Origin,
    cells: Cells,
    targets: Sequence[str] = (),
    ignore: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
) -> Table:
    """A table to train on, with its schema. `targets` and `ignore` are the origin's names."""
    header = origin.header
    places = {name: place for place, name in enumerate(header.names) if name not in ignore}
    given = {names.resolve_column(header, str(n), "`types`"): t for n, t in (types or {}).items()}
    for unknown in (each for each in given.values() if each not in _TYPES):
        raise InputError(f"`types` takes one of {', '.join(_TYPES)}; got {unknown!r}.")
    is_unnamed = places.get(names.UNNAMED_FIRST) == 0 and names.UNNAMED_FIRST not in targets
    if is_unnamed and len(cells.texts([0])[0].values) in (0, len(cells.lines)):
        del places[names.UNNAMED_FIRST]
        origin.notes.append("the unnamed first column is taken for row names")
    reader = ColumnReader(origin, places, None)
    columns, notations = reader.learn(
        cells, {name: TEXT if own == IMAGE else own for name, own in given.items()}, targets
    )
    for name in (name for name in columns if name not in targets):
        if paths := _image_column(origin, name, columns[name], given.get(name)):
            columns[name], notations[name] = paths, replace(notations[name], is_image=True)
    kinds = {name: kind_of(column) for name, column in columns.items()}
    schema = replace(header, kinds=kinds, target=next(iter(targets), None), notations=notations)
    schema = replace(schema, sep=origin.sep, encoding=origin.encoding)
    reader.faults.warn(schema)
    if any(notation.decimal == "," for notation in notations.values()):
        origin.notes.append("decimal commas")
    written = {target: cells.texts([places[target]])[0] for target in targets}
    return Table(columns, cells.lines, schema, written)


def _image_column(origin: Origin, name: str, column: Column, given: str | None) -> Texts | None:
    """The paths, if the column is one of images."""
    if not isinstance(column, Texts) or given not in (None, IMAGE):
        return None
    if given is None and not image_paths.names_images(column):
        return None
    if (paths := image_paths.located(column, origin.name)) is None:
        problem = image_paths.not_found(name, column, origin.name)
        if given:
            raise InputError(problem)
        warnings.warn(f"{problem} So the pictures are not used.", stacklevel=2)
    return paths


def _with_paths(origin: Origin, columns: dict[str, Column], schema: Schema) -> dict[str, Column]:
    for name in schema.images:
        column = cast(Texts, columns[name])
        if (paths := image_paths.located(column, origin.name)) is None:
            raise InputError(image_paths.not_found(name, column, origin.name))
        columns[name] = paths
    return columns


def conformed_tables(
    origin: Origin,
    batches: Iterable[Cells],
    model: Schema,
    target_kind: str | None = None,
    keep: Sequence[str] = (),
) -> Iterator[tuple[Table, dict[str, Texts]]]:
    """Each batch with a model's columns and kinds, and the kept columns as they were written.

    With a `target_kind`, the target is needed too, and is in `written` as well. While a column
    seems broken the batches are held back, since the file may only be sorted by it.
    """
    kinds = {name: kind for name, kind in model.kinds.items() if name != model.target}
    spelled = []
    if target_kind and model.target is not None:
        spelled = [model.target]
        kinds |= {model.target: NUMBER} if target_kind == NUMBER else {}
    wanted = dict.fromkeys([*kinds, *spelled])
    matches = names.match_columns(origin.name, origin.header, model, wanted)
    places = {name: place for place, name in enumerate(origin.header.names)}
    kept = dict(_kept_column(origin, model, text) for text in keep)
    reader = ColumnReader(origin, {name: places[matches[name]] for name in kinds}, model)
    schema = replace(model, kinds=kinds)
    held, broken = [], None
    for cells in batches:
        written = {name: cells.texts([places[matches[name]]])[0] for name in spelled}
        columns = _with_paths(origin, reader.apply(cells, schema), schema)
        table = Table(columns, cells.lines, schema, written)
        texts = cells.texts([places[name] for name in kept.values()])
        held.append((table, dict(zip(kept, texts, strict=True))))
        if not (broken := reader.faults.broken(schema)):
            yield from held
            held.clear()
        elif len(held) > _MOST_HELD:
            break
    if broken:
        raise InputError(broken)
    reader.faults.warn(schema)


def _kept_column(origin: Origin, model: Schema, text: str) -> tuple[str, str]:
    """Its title and its name here. A file without a header may use the training table's names."""
    if not origin.header.has_header and model.has_header and text in model.names:
        return text, names.match_columns(origin.name, origin.header, model, [text])[text]
    name = names.resolve_column(origin.header, text, "--keep")
    return name, name
