"""A DataFrame, with what a message needs to point at one of its cells."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ewa.tables.cells import is_missing, label, plain, tidy
from ewa.tables.messages import TableError, listed, printable, quoted

TEXT = pd.ArrowDtype(pa.string())  # holds short cells in a fifth of the memory that Python's strings take
UNNAMED_INDEX = "(index)"  # the name of the column that a DataFrame's index of dates becomes, if it has none


@dataclass(eq=False)
class Column:
    name: str
    cells: pd.Series = field(repr=False)
    readings: dict[Any, Any] = field(default_factory=dict, repr=False)  # so that the cells are parsed only once

    @property
    def is_text(self) -> bool:
        return pd.api.types.infer_dtype(self.cells) == "string"

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index into the distinct cells, and those cells, made plain, in order of first appearance."""
        # True equals 1, so cells of mixed types are compared as Python shows them.
        is_mixed = pd.api.types.infer_dtype(self.cells).startswith("mixed")
        codes, _ = pd.factorize(self.cells.map(repr) if is_mixed else self.cells, use_na_sentinel=False)
        first_rows = np.unique(codes, return_index=True)[1]
        codes = codes.astype(np.min_scalar_type(len(first_rows)))  # they are kept, so they should be small
        return codes, [plain(cell) for cell in self.cells.iloc[first_rows].tolist()]

    def values(self, markers: tuple[str, ...]) -> tuple[np.ndarray, list[Any]]:
        """Like ``distinct``, for numbers, dates or durations: a cell that holds no value is the empty text."""
        codes, cells = self.distinct
        return codes, ["" if is_missing(cell, markers) else cell for cell in cells]


@dataclass(frozen=True)
class Options:
    """What the user said about the spelling of cells."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None
    dates: str | None = None


class Table:
    """Named columns of text or of typed cells. ``lines`` says where each row is in its file; by default 1, 2, 3...

    >>> Table("sales", pd.DataFrame({"Shop": [4, 7]})).name_of("shop", "the task")
    'Shop'
    """

    def __init__(
        self, name: str, frame: pd.DataFrame, lines: np.ndarray | None = None, warnings: Sequence[str] = ()
    ) -> None:
        self.name = name
        self.lines = np.arange(1, len(frame) + 1) if lines is None else lines
        self.warnings = [printable(warning) for warning in warnings]
        self.separator: str | None = None
        self.options = Options()
        self.frame = self._with_unique_names(frame)
        self.data = {title: Column(title, cells) for title, cells in self.frame.items()}

    def _with_unique_names(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Give every column a name of its own, and leave out those with neither a name nor a value."""
        titles = [label(plain(title)).replace("\n", " ") for title in frame.columns]
        positions: dict[str, int] = {}
        for position, title in enumerate(titles):
            if not title and all(plain(cell) == "" for cell in frame.iloc[:, position].unique()):
                continue
            if not title or title in positions:
                problem = f"repeats the name {quoted(title)}" if title else "has no name"
                title = f"{title or 'column'}_{position + 1}"
                while title in titles or title in positions:
                    title += "_"
                self.warn(f"{self.name}: column {position + 1} {problem}, so it is called {quoted(title)}.")
            positions[title] = position
        return frame.iloc[:, list(positions.values())].set_axis(list(positions), axis="columns")

    @property
    def columns(self) -> list[str]:
        return list(self.data)

    def __len__(self) -> int:
        return len(self.frame)

    def find(self, name: str) -> Column | None:
        """The column of exactly this name, else the one that differs in case and spacing only."""
        if name in self.data:
            return self.data[name]
        key = name_key(name)
        matches = [column for column in self.data if name_key(column) == key]
        if len(matches) > 1:
            raise TableError(f"{self.name}: {quoted(name)} could be any of {listed(matches)}. Type the exact name.")
        return self.data[matches[0]] if matches else None

    def column(self, name: str, role: str) -> Column:
        """Like ``find``, but an absent column is refused, with the ``role`` for which it was wanted."""
        found = self.find(name)
        if found is not None:
            return found
        keys = {name_key(column): column for column in self.data}
        close = difflib.get_close_matches(name_key(name), keys, n=1)
        hint = f" Did you mean {quoted(keys[close[0]])}?" if close else ""
        raise TableError(
            f"{self.name} has no column {quoted(name)} ({role}). Its columns are {listed(self.columns, 20)}.{hint}"
        )

    def name_of(self, name: str, role: str) -> str:
        """The table's exact name for a column's name as typed."""
        return self.column(name, role).name

    def warn(self, message: str) -> None:
        if printable(message) not in self.warnings:
            self.warnings.append(printable(message))

    def place(self, column: Column, flags: np.ndarray) -> str:
        """Where the first flagged row's cell is."""
        return f"{self.name}, line {self.lines[flags.argmax()]}, column {quoted(column.name)}"

    def refusal(self, column: Column, flags: np.ndarray, complaint: str) -> TableError:
        """An error that names the first flagged cell and its place; ``complaint`` continues the sentence."""
        cell = plain(column.cells.iloc[flags.argmax()])
        return TableError(f"{self.place(column, flags)}: {quoted(label(cell))} {complaint}")


def name_key(name: str) -> str:
    return " ".join(tidy(name).casefold().split())
