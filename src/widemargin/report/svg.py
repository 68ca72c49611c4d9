"""A Matplotlib figure as markup that can stand inside a page, beside others."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widemargin.plot import style, text

_SOFT_INK = "#52606d"
_SETTINGS = {
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "font.size": 9.5,
    "text.color": style.INK,
    "axes.edgecolor": style.FAINT,
    "axes.labelcolor": _SOFT_INK,
    "xtick.color": style.FAINT,
    "ytick.color": style.FAINT,
    "xtick.labelcolor": _SOFT_INK,
    "ytick.labelcolor": _SOFT_INK,
}
_PIXELS_PER_INCH = 96
_WIDEST_TO_SHRINK = 6.5  # inches; a wider chart scrolls on a narrow screen


def chart(title: str, inches: tuple[float, float], draw: Callable[[Axes], object]) -> Markup:
    """The `<svg>` element of what `draw` draws. Titles must differ within a page."""
    with _own_settings(title):
        figure, file = Figure(inches, layout="constrained"), io.BytesIO()
        draw(figure.add_subplot())
        figure.savefig(file, format="svg")
    root = ElementTree.fromstring(file.getvalue())
    _tidy(root)
    width = round(inches[0] * _PIXELS_PER_INCH)
    least = f"; min-width: {round(0.8 * width)}px" if inches[0] > _WIDEST_TO_SHRINK else ""
    root.attrib = {
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "aria-label": text.visible(title),
        "class": "chart",
        "style": f"max-width: {width}px{least}",
    }
    return Markup(ElementTree.tostring(root, "unicode"))


@contextlib.contextmanager
def _own_settings(salt: str) -> Iterator[None]:
    """The user's own Matplotlib style has no say. The salt keeps each chart's ids apart."""
    settings: list[Any] = ["default", {**_SETTINGS, "svg.hashsalt": ascii(salt)}]
    token = text.viewer_has_fonts.set(True)
    try:
        with matplotlib.style.context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            yield
    finally:
        text.viewer_has_fonts.reset(token)


def _tidy(element: ElementTree.Element) -> None:
    """Drop namespaces, metadata, a style sheet that would reach the whole page, and idle digits."""
    element.tag, element.tail = _local(element.tag), None
    element.attrib = {_local(name): value for name, value in element.attrib.items()}
    if element.tag != "text":
        element.text = None
    if element.tag in ("g", "image"):
        element.attrib.pop("id", None)
    if outline := element.get("d"):
        element.set("d", re.sub(r"(\.\d\d)\d+", r"\1", " ".join(outline.split())))
    if look := element.get("style"):
        element.set("style", re.sub(r" font-family: [^;]*;?", "", look))
    element[:] = [child for child in element if _local(child.tag) not in ("metadata", "style")]
    for child in element:
        _tidy(child)


def _local(name: str) -> str:
    return name.rpartition("}")[2]
