"""The ways in which people write that a value is missing."""

import re
from collections.abc import Collection

_ANYWHERE = re.compile(
    r"|n/a|nan|nat|null|<na>|\\n|\?|#(n/a|nv|div/0!|value!|ref!|name\?|num!|null!|wert!)", re.IGNORECASE
)
# Among words these may be real values: NA is Namibia, and None is a kind of garage.
_AMONG_NUMBERS = re.compile(r"na|n\.a\.|none|[-+]nan|[-\u2013\u2014]+|\*+|\.+|\u2026", re.IGNORECASE)


def is_missing_text(cell: str, markers: Collection[str] = ()) -> bool:
    return bool(_ANYWHERE.fullmatch(cell)) or any(cell.casefold() == marker.casefold() for marker in markers)


def is_missing_value(cell: str, markers: Collection[str] = ()) -> bool:
    """Whether a tidied cell in a column of numbers or dates holds no value."""
    return bool(_AMONG_NUMBERS.fullmatch(cell)) or is_missing_text(cell, markers)
