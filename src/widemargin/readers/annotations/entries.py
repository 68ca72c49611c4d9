"""What a file says about one image, in the same terms for every format."""

import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from widemargin.readers import streams
from widemargin.readers.images.decoding import Size
from widemargin.readers.tables import numbers
from widemargin.readers.tables.text.decoding import Decoder

UNNAMED = "object"  # the label of boxes that have none


class Box(NamedTuple):
    """x and y are the top left corner, from 0. `place` tells the user where it is written."""

    place: str
    label: str
    x: float
    y: float
    width: float
    height: float
    difficult: bool = False
    crowd: bool = False


@dataclass
class Entry:
    """An image's boxes. Its `names` are tried in turn, and may be paths of another machine.

    Attributes:
        size: The (height, width) that the file states.
        is_relative: Whether the boxes are in shares of the image's sides.
    """

    file: Path
    names: list[str]
    boxes: list[Box] = field(default_factory=list)
    size: Size | None = None
    is_relative: bool = False


def read_text(path: Path) -> str:
    with streams.open_source(path) as source:
        return b"".join(Decoder(source, 1 << 20)).decode()


def tidy(name: str) -> str:
    """The same however its accents and spaces were typed."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def number(value: object, decimal: str | None = None) -> float:
    """NaN for what is not one. Unless the decimal mark is given, either is taken for it."""
    text = str(value).strip()
    return numbers.parse(text if decimal else text.replace(",", "."), decimal or ".")[0]


def stated_size(height: object, width: object) -> Size | None:
    """Tools that could not open the image write zeros."""
    sides = number(height), number(width)
    return (round(sides[0]), round(sides[1])) if all(1 <= s < math.inf for s in sides) else None
