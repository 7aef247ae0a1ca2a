"""Columns of labels: tasks, the levels of a category, and the classes of a target."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from ewa.tables.cells import is_marked, is_missing, label, plain
from ewa.tables.messages import listed, quoted
from ewa.tables.table import Column

_TRUE = frozenset({"true", "t", "yes", "y", "on", "1", "1.0"})
_FALSE = frozenset({"false", "f", "no", "n", "off", "0", "0.0"})
_FLAG_NUMBERS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": np.nan}


def cell_labels(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the labels of the column's distinct cells. A missing cell's label is empty."""
    codes, cells = column.distinct
    labels = [label(cell) for cell in cells]
    if isinstance(column.cells.dtype, pd.ArrowDtype) and column.cells.dtype.kind != "U":
        # Saved models know the tasks and levels of a Parquet file by the names that Arrow gives them.
        names = column.cells.iloc[np.unique(codes, return_index=True)[1]].astype("large_string[pyarrow]")
        labels = [name if text else "" for name, text in zip(names, labels, strict=True)]
    elif column.cells.dtype.kind == "f":
        labels = [text.removesuffix(".0") for text in labels]  # one gap makes floats of pandas' integers
    return codes, labels


def _key(text: str) -> str:
    # Spreadsheets change the case of these words when they save a file.
    return text.lower() if text.lower() in ("true", "false", "yes", "no") else text


def read_labels(
    column: Column, markers: tuple[str, ...], known: Sequence[str] = (), *, is_target: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the labels (-1 where missing), and the labels: ``known``, then new ones as they appear."""
    codes, cells = cell_labels(column)
    positions = {_key(text): position for position, text in enumerate(known)}
    if _TRUE.union(_FALSE).issuperset(text.lower() for text in known):
        for words in (_TRUE, _FALSE):  # a flag is the same in any spelling
            same = [position for position, text in enumerate(known) if text.lower() in words]
            positions = {_key(cell): same[0] for cell in cells if same and cell.lower() in words} | positions
    labels = list(known)
    indices = np.full(len(cells), -1)
    for index, cell in enumerate(cells):
        if _key(cell) in positions and not is_marked(cell, markers):  # a model's label, whatever it looks like
            indices[index] = positions[_key(cell)]
        # R writes a missing target as NA, whereas None is a plausible class.
        elif not is_missing(cell, markers, is_label=not is_target or cell.lower() == "none"):
            indices[index] = positions.setdefault(_key(cell), len(labels))
            if indices[index] == len(labels):
                labels.append(cell)
    return indices[codes], labels


def read_flags(column: Column, markers: tuple[str, ...]) -> np.ndarray | None:
    """A column of true and false, or of yes and no, as 1 and 0. None for any other."""
    if column.cells.dtype.kind in "iufmM" or label(plain(column.cells.iloc[0]))[:1].isdigit():
        return None
    codes, cells = column.values(markers)
    numbers = [_FLAG_NUMBERS.get(label(cell).lower()) for cell in cells]
    return None if None in numbers else np.array(numbers)[codes]


def lookalike_warnings(name: str, labels: Iterable[str], among: Collection[str] | None = None) -> list[str]:
    """A warning, if some of a column's labels differ only in case, spacing or the width of their letters.

    With `among`, only those count that are like one of these.
    """
    groups: dict[str, list[str]] = {}
    for text in dict.fromkeys(labels):
        groups.setdefault("".join(unicodedata.normalize("NFKC", text).casefold().split()), []).append(text)
    doubled = [group for group in groups.values() if len(group) > 1 and (among is None or set(group) & set(among))]
    alike = [text for group in doubled for text in group]
    if not alike:
        return []
    return [
        f"Column {quoted(name)} has labels that differ only in case or spacing or width, and are kept apart: "
        f"{listed(alike)}. If they mean the same, spell them alike."
    ]
