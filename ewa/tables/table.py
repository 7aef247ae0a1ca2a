"""A table's cells as text, whatever format they came from."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.messages import TableError, listed, quoted

CELL_BREAK = "\0"


def tidy(text: str) -> str:
    """Text without the differences that nobody sees: surrounding space, and how accents are stored."""
    return unicodedata.normalize("NFC", text.strip())


@dataclass(eq=False)
class Column:
    """One column. Its cells are joined into one string, which takes a fifth of the memory of a string for each."""

    name: str
    text: str = field(repr=False)
    stores_numbers: bool = False  # Parquet and xlsx numbers are spelled with a point, whatever --decimal says
    readings: dict[Any, Any] = field(default_factory=dict, repr=False)

    def cells(self) -> np.ndarray:
        return np.array(self.text.split(CELL_BREAK), dtype=object)

    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the distinct tidied cells, and those cells in order of first appearance."""
        codes, raw = pd.factorize(self.cells())
        merged, values = pd.factorize(np.array([tidy(cell) for cell in raw], dtype=object))
        return merged[codes], list(values)


@dataclass(frozen=True)
class Options:
    """What the user said about the spelling of cells."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    dates: str | None = None


@dataclass(eq=False)
class Table:
    """Named columns of text, the file line of each row, and warnings about what was passed over."""

    name: str
    data: dict[str, Column] = field(repr=False)
    lines: np.ndarray = field(repr=False)
    warnings: list[str] = field(default_factory=list)
    separator: str | None = None
    options: Options = Options()

    @property
    def columns(self) -> list[str]:
        return list(self.data)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> Column | None:
        """The column of exactly this name, else the one that differs in case and spacing only."""
        if name in self.data:
            return self.data[name]
        key = _name_key(name)
        matches = [column for column in self.data if _name_key(column) == key]
        if len(matches) > 1:
            raise TableError(f"{self.name}: {quoted(name)} could be any of {listed(matches)}. Type the exact name.")
        return self.data[matches[0]] if matches else None

    def column(self, name: str, role: str) -> Column:
        found = self.find(name)
        if found is not None:
            return found
        keys = {_name_key(column): column for column in self.data}
        close = difflib.get_close_matches(_name_key(name), keys, n=1)
        hint = f" Did you mean {quoted(keys[close[0]])}?" if close else ""
        raise TableError(
            f"{self.name} has no column {quoted(name)} ({role}). Its columns are {listed(self.columns, 20)}.{hint}"
        )

    def place(self, column: Column, row: int) -> str:
        return f"{self.name}, line {self.lines[row]}, column {quoted(column.name)}"

    def refusal(self, column: Column, row: int, complaint: str) -> TableError:
        """An error that names a cell's place and content; ``complaint`` continues the sentence."""
        return TableError(f"{self.place(column, row)}: {quoted(column.cells()[row].strip())} {complaint}")


def first_row(flags: np.ndarray | Sequence[bool]) -> int:
    return int(np.argmax(flags))


def _name_key(name: str) -> str:
    return " ".join(tidy(name).casefold().split())
