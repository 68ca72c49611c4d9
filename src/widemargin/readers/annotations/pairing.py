"""Which image an annotation is about, and which part of a data set that image is in."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import unquote

from widemargin.readers.annotations.entries import Entry, read_text, tidy
from widemargin.readers.images.folders import is_image_source

_PART = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation|val)?(?![a-z])")
_LIST = re.compile(r"(train|val|test)(?:id)?\.txt")


class Images:
    """The images under `root`, by name. Folders inside an annotation only break ties."""

    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self._root, self._by_stem = root, defaultdict[str, list[str]](list)
        for path in paths:
            self._by_stem[_folded(Path(path).stem)].append(path)

    def matches(self, entry: Entry) -> list[str]:
        """The images that fit best: one, unless it is missing or cannot be told from another."""
        names = [*entry.names, *map(unquote, entry.names)]
        stated = [PureWindowsPath(_folded(name)) for name in names]  # it splits at either slash
        home = self._folders(entry.file)
        part = _part_in(home)

        def fit(path: str) -> tuple[object, ...]:
            folders, name = self._folders(Path(path)), _folded(Path(path).name)
            return (
                max(len(set(folders) & set(each.parts)) for each in stated),
                len(set(folders) & set(home)),
                _part_in(folders) == _part_in([*home, _folded(entry.file.stem)]),
                any(each.name == name for each in stated),
                any("image" in folder for folder in folders),
            )

        for stem in (stem for each in stated for stem in (each.stem, each.name)):
            paths = self._by_stem.get(stem, [])
            if part:
                paths = [p for p in paths if _part_in(self._folders(Path(p))) in (part, None)]
            if paths:
                best = max(map(fit, paths))
                return [path for path in paths if fit(path) == best]
        elsewhere = entry.file.parent / entry.names[-1]
        exists = os.path.isfile(elsewhere)  # noqa: PTH113  (false, not an error, for any text)
        return [str(elsewhere)] if exists and is_image_source(elsewhere) else []

    def parts(self, tables: dict[str, Path | None], files: Sequence[Path]) -> dict[str, str | None]:
        """Each image's part, by its folder, its table's name, or else a list such as val.txt."""
        listed = {
            name: found[1]
            for file in files
            if (found := _LIST.fullmatch(file.name.lower()))
            for line in map(_folded, read_text(file).split("\n"))
            for name in (line, PureWindowsPath(line).stem)
        }
        return {
            path: _part_in(self._folders(Path(path)))
            or (table and _part_in([*self._folders(table), _folded(table.stem)]))
            or listed.get(_folded(Path(path).stem))
            for path, table in tables.items()
        }

    def _folders(self, path: PurePath) -> list[str]:
        inside = path.relative_to(self._root) if path.is_relative_to(self._root) else PurePath()
        return [_folded(name) for name in inside.parent.parts]


def _part_in(names: Sequence[str]) -> str | None:
    return next((found[1] for name in reversed(names) if (found := _PART.search(name))), None)


def _folded(name: str) -> str:
    """The same on every file system."""
    return tidy(name).lower()
