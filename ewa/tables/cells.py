"""Single cells, of text or typed: their plain form, their label, and whether they hold a value."""

import datetime
import re
import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

_MISSING = re.compile(
    r"|n/a|nan|nat|null|<na>|\\n|\?|err:\d{3}"
    r"|#(n/a|nv|div/0!|value!|ref!|name\?|num!|null!|wert!|spill!|calc!|getting_data)",
    re.IGNORECASE,
)
# Spreadsheets add error values and translate them, so the others are told by their shape and their capitals.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d][\w/. ]*[!?]|#[^\W\d]/[^\W\d]")
# Among words these may be real values: NA is Namibia, and None is a kind of garage.
_MISSING_AMONG_NUMBERS = re.compile(r"na|n\.a\.|none|[-+]nan|[-\u2013\u2014]+|\*+|\.+|\u2026", re.IGNORECASE)


def tidy(text: str) -> str:
    """Text without the differences that nobody sees: surrounding space, and how accents are stored."""
    return unicodedata.normalize("NFC", text.strip())


def plain(cell: Any) -> Any:
    """Tidy text, or a typed value. None, NaN, NaT and pd.NA become the empty text."""
    if isinstance(cell, str):
        return tidy(cell)
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return ""
    if isinstance(cell, np.datetime64):
        return pd.Timestamp(cell)
    if isinstance(cell, np.timedelta64):
        return pd.Timedelta(cell)
    return cell.item() if isinstance(cell, np.generic) else cell


def label(cell: Any) -> str:
    """The text that names a plain cell as a task, a level or a column."""
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return cell.date().isoformat()
    return str(cell)


def is_missing(cell: Any, markers: Collection[str] = (), *, is_label: bool = False) -> bool:
    """Whether a plain cell stands for no value. Fewer words do so among labels than among numbers or dates."""
    text = label(cell)
    if _MISSING.fullmatch(text) or (_SPREADSHEET_ERROR.fullmatch(text) and text.isupper()):
        return True
    if not is_label and _MISSING_AMONG_NUMBERS.fullmatch(text):
        return True
    return is_marked(text, markers)


def is_marked(text: str, markers: Collection[str]) -> bool:
    """Whether the user named this text as a missing value."""
    return any(text.casefold() == marker.casefold() for marker in markers)
