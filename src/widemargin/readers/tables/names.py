"""Column names: made unique, looked up for an option, and matched to a model's."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from widemargin.readers.table import Schema
from widemargin.readers.tables.marks import tidy
from widemargin.runtime.errors import InputError

MAX_COLUMNS = 100_000
UNNAMED_FIRST = "Unnamed: 0"


def positions(count: int) -> tuple[str, ...]:
    return tuple(str(position) for position in range(1, count + 1))


def unique_names(header: Iterable[str]) -> tuple[str, ...]:
    """Blank and repeated names are replaced as pandas does, so that its frames match the file."""
    given = [" ".join(tidy(name).split()) or f"Unnamed: {i}" for i, name in enumerate(header)]
    taken, repeats, names = set(given), dict[str, int](), []
    for name in given:
        unique = name
        if name in repeats:
            while unique in taken:
                repeats[name] += 1
                unique = f"{name}.{repeats[name]}"
            taken.add(unique)
        repeats.setdefault(name, 0)
        names.append(unique)
    return tuple(names)


def loose(name: str) -> str:
    """What is left of a name without its case and its spacing."""
    return re.sub(r"[\s_]+", " ", tidy(name).casefold())


def some(texts: Collection[str], most: int = 8) -> str:
    shown = [repr(text if len(text) <= 60 else text[:57] + "...") for text in list(texts)[:most]]
    return ", ".join(shown) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def resolve_column(schema: Schema, text: str, flag: str) -> str:
    """The column that an option such as --target means, by its name or its position from 1."""
    names = schema.names
    if (name := " ".join(tidy(text).split())) in names:
        return name
    if len(alike := [name for name in names if loose(name) == loose(text)]) == 1:
        return alike[0]
    if text.isdecimal() and len(text) < 10 and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    if not schema.has_header:
        raise InputError(
            f"{flag} {text!r}: the table has no header, so give a position from 1 to "
            f"{len(names)}. If it has one, say where with --header ROW."
        )
    hint = _hint(text, names) or f"The columns are {some(names, 30)}."
    raise InputError(f"{flag} {text!r}: there is no such column. {hint}")


def match_columns(
    source: str, found: Schema, model: Schema, wanted: Collection[str]
) -> dict[str, str]:
    """For each wanted column of the model, its name in the table that was found."""
    if not (found.has_header and model.has_header):
        places = _by_position(source, found, model, wanted)
        return {name: places[name] for name in wanted}
    # pandas numbers the columns of a frame that was given no names.
    is_numbered = _are_numbered(found.names) and found.names[-1] == str(len(found.names) - 1)
    shared = set(wanted) & set(found.names)
    if (is_numbered and len(shared) < len(wanted)) or (_are_numbered(model.names) and not shared):
        with contextlib.suppress(InputError):
            places = _by_position(source, replace(found, has_header=False), model, wanted)
            return {name: places[name] for name in wanted}
    exact, known, spare = set(found.names), set(model.names), dict[str, list[str]]()
    others = [name for name in found.names if name not in known]
    for name in others:
        spare.setdefault(loose(name), []).append(name)
    matches = {}
    for name in wanted:
        if name in exact:
            matches[name] = name
        elif len(spare.get(loose(name), ())) == 1:
            matches[name] = spare.pop(loose(name))[0]
    if missing := [name for name in wanted if name not in matches]:
        hint = _hint(missing[0], others) or f"It has {some(found.names)}."
        if not matches:
            hint += " If that is not its header, add --header ROW or --header none."
        noun = "column" if len(missing) == 1 else "columns"
        raise InputError(f"{source} lacks the model's {noun} {some(missing)}. {hint}")
    return matches


def _are_numbered(titles: Sequence[str]) -> bool:
    """0, 1, 2 and so on, but for a target at the end."""
    return titles[0] == "0" and all(title == str(i) for i, title in enumerate(titles[:-1]))


def _by_position(
    source: str, found: Schema, model: Schema, wanted: Collection[str]
) -> dict[str, str]:
    """The training table's columns, with or without the target, or only those that are used."""
    if found.has_header and set(found.names) >= set(wanted) and "0" not in found.names:
        return {name: name for name in wanted}  # the header spells out the positions
    used = [name for name in model.names if name in model.kinds or name == model.target]
    forms = [
        form
        for names in (model.names, used)
        for form in (names, [name for name in names if name != model.target])
    ]
    for form in forms:
        if len(form) == len(found.names):
            if not set(form) >= set(wanted):
                raise InputError(
                    f"{source} has {len(form):,} columns, so it lacks the true values, which "
                    f"were column {model.names.index(model.target or '') + 1} in training."
                )
            return dict(zip(form, found.names, strict=True))
    without = f", or {len(model.names) - 1:,} without the target" if model.target else ""
    remedy = "Add a header, or give" if model.has_header else "Give"
    raise InputError(
        f"{source} has {len(found.names):,} columns, but the model was trained on "
        f"{len(model.names):,}{without}. {remedy} it the same columns in the same order."
    )


def _hint(text: str, names: Sequence[str]) -> str:
    by_key = {loose(name): name for name in names}
    near = difflib.get_close_matches(loose(text), by_key, n=1, cutoff=0.75)
    return f"Is it {by_key[near[0]]!r}?" if near else ""
