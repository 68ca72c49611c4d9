"""Users' labels and names as plain text: never mathematics, TeX, markup or a missing glyph.

Pass a text through `shown`, and its artist through `keep_literal`. The other functions do both.
"""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text

# Set while drawing for a browser, which finds its own fonts.
viewer_has_fonts = ContextVar("viewer_has_fonts", default=False)

_UNSEEN = {"Cc", "Cf", "Cs", "Cn", "Zl", "Zp"}
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian, Indic scripts and emoji


def visible(value: object) -> str:
    """The value as text, with control characters and direction overrides spelled out."""
    return "".join(
        _spelled(c) if unicodedata.category(c) in _UNSEEN and c not in _JOINERS else c
        for c in str(value)
    )


def shown(values: Iterable[object], width: int = 24) -> list[str]:
    """Texts of about `width` letters at most. Those that shortening makes alike are numbered."""
    whole = [_drawable(visible(value)) for value in values]
    short = [shortened(text, width) if text.strip() else repr(text) for text in whole]
    uses = Counter(cut for _, cut in set(zip(whole, short, strict=True)))
    return [f"{cut} ({place + 1})" if uses[cut] > 1 else cut for place, cut in enumerate(short)]


def shortened(text: str, width: int) -> str:
    """Without its middle, since similar names tend to differ at one end."""
    if columns_of(text) <= width:
        return text
    ends = text[:width] + text[-width:]
    kept = (width - 1) * len(ends) // columns_of(ends)
    return f"{text[: kept - kept // 3]}…{text[len(text) - kept // 3 :]}"


def columns_of(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def keep_literal(*artists: Text) -> None:
    """Turn off mathematics and TeX, and add whichever installed fonts the text needs."""
    for artist in artists:
        artist.set_parse_math(False)
        artist.set_usetex(False)
        if not artist.get_text().isascii() and not viewer_has_fonts.get():
            fonts = filter(None, map(_font_with, artist.get_text()))
            artist.set_fontfamily(list(dict.fromkeys([*artist.get_fontfamily(), *fonts])))


def write(ax: Axes, x: float, y: float, text: str, **style: Any) -> Text:
    """Centred, unless `style` says otherwise."""
    artist = ax.text(x, y, text, **{"ha": "center", "va": "center", **style})
    keep_literal(artist)
    return artist


def set_names(axis: Axis, places: Iterable[float], texts: Sequence[str], **style: Any) -> None:
    axis.set_ticks(list(places), texts, **style)
    keep_literal(*axis.get_ticklabels())


def set_title(axis: Axis, text: str) -> None:
    keep_literal(axis.set_label_text(text))


def legend(ax: Axes, handles: Sequence[Artist], texts: Sequence[str], **style: Any) -> None:
    # Matplotlib would drop a text that starts with an underscore, so they are put in afterwards.
    style = {"fontsize": "small", "framealpha": 0.9, "edgecolor": "none", **style}
    box = ax.legend(handles, ["-"] * len(handles), **style)
    for artist, text in zip(box.get_texts(), texts, strict=True):
        artist.set_text(text)
    keep_literal(box.get_title(), *box.get_texts())


def _spelled(character: str) -> str:
    return ascii(character)[1:-1]


def _drawable(text: str) -> str:
    """A letter that no installed font has is spelled out, since empty boxes all look alike."""
    if text.isascii() or viewer_has_fonts.get():
        return text
    return "".join(c if _font_with(c) else _spelled(c) for c in text)


@functools.cache
def _font_with(character: str) -> str | None:
    for family, path in _fonts().items():
        try:
            if font_manager.get_font(path).get_char_index(ord(character)):
                return family
        except (OSError, RuntimeError):  # removed since Matplotlib listed it, or bitmaps only
            continue
    return None


@functools.cache
def _fonts() -> dict[str, str]:
    """A file for each upright family, with Matplotlib's own first."""
    regular = [
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
        and not font.name.replace(" ", "").lstrip(".").startswith(("LastResort", "cm"))
    ]
    regular.sort(key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name))
    return {font.name: font.fname for font in regular}
