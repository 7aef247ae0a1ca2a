"""Refusals, and text from a table made safe to show."""

import re
from collections.abc import Sequence

# Controls, line separators, surrogates and the marks that reorder text. Joiners stay: scripts and emoji need them.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]")


def printable(text: str) -> str:
    r"""Spell out the characters that a terminal would obey instead of showing.

    >>> print(printable("Köln\x1b[2J"))
    Köln\x1b[2J
    """
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class TableError(ValueError):
    """A table cannot be used. The message says where, what was found and what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


def quoted(text: str) -> str:
    """A name or a cell, short enough for a one-line message."""
    return f"'{printable(text if len(text) <= 60 else text[:57] + '...')}'"


def listed(texts: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + rest
