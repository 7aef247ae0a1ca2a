"""Numbers as people type them: either decimal mark, grouped digits, accountants' signs, and units."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.cells import is_missing_value
from ewa.tables.messages import quoted
from ewa.tables.table import Column, Table

_CURRENCY = r"(?:US|R)?[$€£¥₹₩₽]"
_ATTACHED_UNIT = r"%|°[CF]?|[kmc]?m|[km]?g|ms|min|m[lL]|kWh?|lbs?"
_DECORATED = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<currency>{_CURRENCY}|(?:USD|EUR|GBP|CHF) )? ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][-+]?\d+)?(?P<minus>-?)"
    rf"(?: ?(?P<late_currency>{_CURRENCY})| ?(?P<attached>{_ATTACHED_UNIT})| (?P<unit>[^\W\d][\w/]{{0,7}}))?"
)
_DIGITS = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d*)?"),
}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})
_PLAIN_MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "?", "-", "***"]
_BLOCK_CELLS = 50_000  # become Python's strings at once
_VOTERS = 200  # cells that settle a column's decimal mark; more would only take time


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where the cell is missing or is no number
    stray: np.ndarray  # True where it is no number
    decimal: str | None = None  # None when nothing in the column calls for a mark


def parse_number(cell: Any, decimal: str) -> tuple[float, str] | None:
    """The value and the unit of a cell, or None.

    >>> parse_number("(1.234,50)", ","), parse_number("12 kg", "."), parse_number("1,5", ".")
    ((-1234.5, ''), (12.0, 'kg'), None)
    """
    if not isinstance(cell, str):
        return (float(cell), "") if type(cell) in (int, float, Decimal) else None
    cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY).strip()
    bracketed = cell.startswith("(") and cell.endswith(")")
    match = _DECORATED.fullmatch(cell[1:-1] if bracketed else cell)
    if not match or not _DIGITS[decimal].fullmatch(match["digits"]):
        return None
    minuses = bracketed + (match["sign"] + match["late_sign"] + match["minus"]).count("-")
    if minuses > 1:
        return None
    digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
    value = float(digits + (match["exponent"] or ""))
    unit = match["currency"] or match["late_currency"] or match["attached"] or match["unit"] or ""
    return -value if minuses else value, unit.strip()


def is_number(cell: Any) -> bool:
    return bool(parse_number(cell, ".") or parse_number(cell, ","))


def read_numbers(table: Table, column: Column, markers: tuple[str, ...], saved: str | None = None) -> Numbers:
    """A column as numbers. ``saved`` is the decimal mark that it had in an earlier table."""
    decimal = _decimal_mark(table, column, saved)
    key = ("numbers", decimal, markers)
    if key not in column.readings:
        values = _bare_values(column, decimal or ".", markers)
        if values is None:
            values, stray = _decorated_values(column, decimal or ".", markers)
        else:
            stray = np.zeros(len(values), dtype=bool)
        for marker in markers:
            # Matched by value, because a file that writes -200 in one column writes -200,0 in the next.
            number = parse_number(marker, decimal or ".") or parse_number(marker, ".") or parse_number(marker, ",")
            if number:
                values[values == number[0]] = np.nan
        column.readings[key] = Numbers(values, stray, decimal)
    return column.readings[key]


def require_numbers(table: Table, column: Column, numbers: Numbers, *, is_target: bool = False) -> np.ndarray:
    """The values, or a refusal that names the first cell that is no finite number."""
    bad = numbers.stray | np.isinf(numbers.values)
    if not bad.any():
        return numbers.values
    row = bad.argmax()
    what = "a finite number" if np.isinf(numbers.values[row]) else "a number"
    if numbers.stray[row] and is_number(column.cells.iloc[row]):
        what = "written like the other numbers (see its unit, or set the decimal mark with --decimal)"
    others = f", nor are {bad.sum() - 1:,} more cells" if bad.sum() > 2 else ""
    leave_out = "" if is_target else ", or leave the column out with --drop"
    raise table.refusal(
        column, bad, f"is not {what}{others}. Correct it, or name it with --missing if it means no value{leave_out}."
    )


def _bare_values(column: Column, decimal: str, markers: tuple[str, ...]) -> np.ndarray | None:
    """The whole column at speed, when it is numeric, or text of bare numbers and common markers."""
    cells = column.cells
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
        if cells.dtype.kind == "f" and getattr(cells.dtype, "itemsize", None) == 4:
            # A float32 stands for its shortest decimal: 0.1, as in a CSV file of the same table, not 0.10000000149.
            values = values.astype(np.float32).astype(str).astype(np.float64)
        return np.where(np.isnan(values), np.nan, values)  # one bit pattern for NaN, since the values get hashed
    if not column.is_text:
        return None
    # Python would read 1_000 as a number, and 1.234 as a fraction where the point groups thousands.
    if any(cells.str.contains(mark, regex=False).any() for mark in ("_." if decimal == "," else "_")):
        return None
    cells = cells.str.strip()
    cells = cells.mask(cells.isin([*_PLAIN_MARKERS, *markers]))
    if decimal == ",":
        cells = cells.str.replace(",", ".")
    try:
        # Both casts round correctly, which pd.to_numeric does not.
        numbers = cells.astype("double[pyarrow]" if isinstance(cells.dtype, pd.ArrowDtype) else np.float64)
    except (ValueError, TypeError):
        return None
    return numbers.to_numpy(np.float64, na_value=np.nan, copy=True)


def _decorated_values(column: Column, decimal: str, markers: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    codes, cells = column.distinct
    parsed = [(math.nan, "") if is_missing_value(cell, markers) else parse_number(cell, decimal) for cell in cells]
    units: Counter[str] = Counter()
    for number, count in zip(parsed, np.bincount(codes).tolist(), strict=True):
        if number and not math.isnan(number[0]):
            units[number[1]] += count
    # A unit is dropped only when the whole column shares it: 300 g among kilograms is not 300.
    unit = max(units, key=units.__getitem__, default="")
    values = np.array([number[0] if number else math.nan for number in parsed])
    stray = np.array([not number or not (math.isnan(number[0]) or number[1] == unit) for number in parsed])
    values[stray] = np.nan
    return values[codes], stray[codes]


def _marked_texts(cells: pd.Series) -> Iterator[str]:
    """The text cells that hold a point or a comma."""
    for start in range(0, len(cells) if cells.dtype.kind in "OU" else 0, _BLOCK_CELLS):
        block = cells.iloc[start : start + _BLOCK_CELLS].to_numpy(object)
        yield from (cell for cell in block if isinstance(cell, str) and ("." in cell or "," in cell))


def _evidence(column: Column) -> tuple[str | None, str | None]:
    """The decimal mark that a column's text proves, and its first cell that reads either way, like 1,234."""
    if "decimal" not in column.readings:
        votes: Counter[str] = Counter()
        doubtful = None
        words = 0
        for cell in _marked_texts(column.cells):
            marks = [mark for mark in ".," if parse_number(cell, mark)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks:
                doubtful = doubtful or cell
            elif not is_missing_value(cell.strip()):
                words += 1
            if votes.total() + words >= _VOTERS:
                break
        # A few clock times or version numbers that happen to parse prove nothing.
        proven = votes.most_common(1)[0][0] if votes.total() > words else None
        column.readings["decimal"] = proven, doubtful
    return column.readings["decimal"]


def _has_typed_fractions(column: Column) -> bool:
    if column.cells.dtype.kind == "f":
        values = column.cells.to_numpy(np.float64, na_value=0.0)
        return bool((np.floor(values) < values).any())
    is_mixed = column.cells.dtype.kind == "O" and not column.is_text
    return is_mixed and any(isinstance(cell, float | Decimal) for cell in column.distinct[1])


def _decimal_mark(table: Table, column: Column, saved: str | None) -> str | None:
    if _has_typed_fractions(column):
        return "."  # whatever --decimal says, also for the text between them
    proven, doubtful = _evidence(column)
    if table.options.decimal or proven or doubtful is None:
        return table.options.decimal or proven
    elsewhere = {_evidence(other)[0] for other in table.data.values()} - {None}
    if len(elsewhere) == 1:
        return elsewhere.pop()
    if saved:
        return saved
    if "." in doubtful and table.separator != ";":
        return "."
    rows = column.cells.isin([doubtful]).to_numpy()
    if "," not in doubtful or table.separator not in (",", ";"):
        advice = "Name the decimal mark: --decimal . or --decimal ,"
        raise table.refusal(column, rows, f"may have a decimal mark or a thousands mark. {advice}")
    # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
    role = "the decimal mark" if table.separator == ";" else "grouping thousands"
    place = table.place(column, rows)
    table.warn(f"{place}: the comma in {quoted(doubtful)} is read as {role}. If that is wrong, set --decimal.")
    return "," if table.separator == ";" else "."
