"""Counts and lists of names, for messages."""

from collections.abc import Sequence


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def names_text(names: Sequence[str], most: int = 6) -> str:
    """Columns, which in a table with no header are named by position."""
    shown = [f"column {name}" if name.isdigit() else name for name in names[:most]]
    more = len(names) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")
