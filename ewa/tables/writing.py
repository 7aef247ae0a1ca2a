"""Write CSV that keeps every bit of its numbers, and whose text stays text in a spreadsheet."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np
import pandas as pd

from ewa.tables.messages import printable
from samplers.storage.atomic import atomic_file

_BLOCK = 50_000  # rows held as text at once
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_HARMLESS = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]")
# Where spreadsheets split on semicolons or tabs, a new cell starts after each one, even inside our quotes.
_INNER_FORMULA = re.compile(r"(?<=[;\t\r\n])(?=[ \"]*(?:[=@]|[-+](?![\d.]*(?:$|[;\t\r\n]))))")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(path_or_text_stream: str | Path | TextIO, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    """Write named columns as UTF-8 CSV. A path gets the whole file or keeps what it had.

    >>> import sys
    >>> write_csv(sys.stdout, {"task": ["01", "=1+1"], "y": np.array([0.1, np.nan])})
    task,y
    01,0.1
    '=1+1,
    """
    lengths = {name: len(values) for name, values in columns.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"columns must be one or more sequences of one length, but the lengths are {lengths}.")
    if not isinstance(path_or_text_stream, str | os.PathLike):
        _write(path_or_text_stream, columns)
        return
    with atomic_file(path_or_text_stream, text=True) as stream:
        _write(stream, columns)


def _write(stream: IO[str], columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    on_terminal = stream.isatty()

    def emit(lines: list[str]) -> None:
        # Readers skip a blank line, which would lose the row of a lone empty cell.
        stream.write("\n".join([(printable(line) if on_terminal else line) or '""' for line in lines]) + "\n")

    emit([",".join(map(_text, columns))])
    for start in range(0, len(next(iter(columns.values()))), _BLOCK):
        cells = [_cells(values[start : start + _BLOCK]) for values in columns.values()]
        emit(list(map(",".join, zip(*cells, strict=True))))


def _cells(values: Sequence[Any] | np.ndarray) -> list[str]:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "fiu":
        return list(map(_cell, values))
    cells = list(map(repr, values.tolist()))
    for row in np.flatnonzero(np.isnan(values)):
        cells[row] = ""
    return cells


def _cell(value: Any) -> str:
    if not isinstance(value, str) and pd.isna(value) is True:
        return ""
    return repr(float(value)) if isinstance(value, float | np.floating) else _text(str(value))


@lru_cache(maxsize=4096)
def _text(text: str) -> str:
    if _FORMULA.match(text) and not _HARMLESS.fullmatch(text):
        text = "'" + text
    text = _INNER_FORMULA.sub("'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
