"""Older model files, brought up to date. Each step rewrites the manifest's JSON."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Json = Any  # in which a step may also put arrays
Read = Callable[[int], np.ndarray]


def _to_version_2(model: Json, read: Read) -> None:
    _add_notations(model)
    _replace_column_weights(model, read)


def _replace_column_weights(model: Json, read: Read) -> None:
    """A step that multiplied each column by a weight becomes a scaler that does the same."""
    for step in list(_objects(model, "auto.ColumnWeights")):
        step["class"], step["parameters"] = "auto.ColumnScaler", {"method": "maxabs"}
        if step["fitted"]:
            weights = read(_entries(step["fitted"]["state"])["weights"]["array"])
            kept = np.flatnonzero(weights > np.finfo(np.float64).tiny)
            scaling = {"columns": kept, "centre": np.zeros(len(kept)), "spread": 1 / weights[kept]}
            step["fitted"]["state"] = _dict(scaling)


def _add_notations(model: Json) -> None:
    """A table's schema gains a notation for each column, which reads it as version 1 did."""
    for encoder in _objects(model, "auto.TableEncoder"):
        if "tame" in encoder["parameters"]:
            encoder["parameters"]["compress"] = encoder["parameters"].pop("tame")
        if not encoder["fitted"]:
            continue
        state = _entries(encoder["fitted"]["state"])
        commas = state.pop("decimal_commas", [])
        day_first = _entries(state.pop("day_first"))
        units = _entries(state.pop("units", _dict({})))
        notations = {
            name: {
                "decimal": "," if name in commas else None,
                "unit": units.get(name, ""),
                "date_order": {True: "dmy", False: "mdy", None: None}[day_first.get(name)],
                "last_year": 2068,
                "offsets": {"tuple": [0]},  # every time was taken to UTC
            }
            for name in state["names"]
        }
        encodings = {name: _entries(each) for name, each in _entries(state["encodings"]).items()}
        for each in encodings.values():
            if "levels" in each:
                each["is_closed"] = 1 < len(each["levels"]) <= 30  # up to there, all were kept
            else:
                each["has_signs"] = False
        state.setdefault("unlabelled", [])
        encoder["fitted"]["state"] = _dict(
            {
                "encoding": state.pop("code_page", None),
                "sep": ";" if commas else None,
                **state,
                "notations": _dict({name: _dict(each) for name, each in notations.items()}),
                "encodings": _dict({name: _dict(each) for name, each in encodings.items()}),
            }
        )


# MIGRATIONS[v] turns a model of format version v into one of version v + 1, in place.
MIGRATIONS: dict[int, Callable[[Json, Read], None]] = {1: _to_version_2}


def _objects(node: Json, name: str) -> Iterator[Json]:
    """The objects of a class, at any depth."""
    if isinstance(node, dict):
        if node.get("class") == name:
            yield node
        node = list(node.values())
    for item in node if isinstance(node, list) else ():
        yield from _objects(item, name)


def _entries(node: Json) -> dict[str, Json]:
    return dict(node["dict"])


def _dict(entries: dict[str, Json]) -> Json:
    return {"dict": [list(pair) for pair in entries.items()]}
