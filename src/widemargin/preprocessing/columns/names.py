"""What a column's name says about it."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")


def words_of(name: str) -> list[str]:
    """In lower case, whether it is written as customer_id, CustomerID or "Customer id"."""
    return [word.lower() for word in _WORD.findall(name)]
