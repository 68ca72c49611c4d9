"""The levels of a category, found also as another program would spell them."""

from dataclasses import dataclass

from widemargin.runtime.forks import cached_property

MISSING = ""  # the level of a missing cell
TRUTHS = {
    **dict.fromkeys(("yes", "y", "true", "t"), 1.0),
    **dict.fromkeys(("no", "n", "false", "f"), 0.0),
}


@dataclass(frozen=True)
class Levels:
    """`is_closed` says that they are few and all recurred, so that no others are to be expected."""

    names: list[str]
    is_closed: bool = False

    def find(self, text: str) -> int:
        """Its place among the names, or -1."""
        places = self._places
        return places[text] if text in places else places.get(_loose(text), -1)

    @cached_property
    def truths(self) -> dict[float, int]:
        """The places of 0 and 1, if the levels are a no and a yes."""
        known = [(_loose(name), place) for place, name in enumerate(self.names) if name]
        found = {TRUTHS.get(str(key), key): place for key, place in known}
        is_binary = len(known) == 2 and found.keys() == {0, 1}
        return {float(key): place for key, place in found.items()} if is_binary else {}

    @cached_property
    def _places(self) -> dict[str | float, int]:
        places: dict[str | float, int] = {MISSING: -1}
        if self.truths:
            places |= {word: self.truths[truth] for word, truth in TRUTHS.items()}
            places |= self.truths.items()
        places |= {_loose(name): place for place, name in enumerate(self.names)}
        return places | {name: place for place, name in enumerate(self.names)}


def _loose(text: str) -> str | float:
    """Another program may save 1 as 1.0, 007 as 7, and true as TRUE."""
    try:
        return float(text) if len(text) <= 15 and text[-1:].isdigit() else text.casefold()
    except ValueError:
        return text.casefold()
