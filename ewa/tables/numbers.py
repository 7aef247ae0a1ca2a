"""Numbers as people type them: either decimal mark, grouped digits, accountants' signs, and units."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ewa.tables.cells import is_missing
from ewa.tables.messages import quoted
from ewa.tables.table import TEXT, Column, Table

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
_BARE = r"(?i) *[-+]?(([0-9]+{mark}?[0-9]*|{mark}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity) *"
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "lbs": "lb", "mL": "ml"}
_VOTERS = 200  # cells that settle a column's decimal mark; more would only take time


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where the cell is missing or is no number
    stray: np.ndarray  # True where it is no number
    decimal: str | None = None  # None when nothing in the column calls for a mark
    unit: str = ""  # that all its numbers share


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
        values, stray, unit = _read(column, decimal or ".", markers)
        for marker in markers:
            # Matched by value, because a file that writes -200 in one column writes -200,0 in the next.
            number = parse_number(marker, decimal or ".") or parse_number(marker, ".") or parse_number(marker, ",")
            if number:
                values[values == number[0]] = np.nan
        column.readings[key] = Numbers(values, stray, decimal, unit)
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
    leave_out = "" if is_target else ", or leave the column out with `run --drop`"
    raise table.refusal(
        column, bad, f"is not {what}{others}. Correct it, or name it with --missing if it means no value{leave_out}."
    )


def check_unit(table: Table, column: Column, numbers: Numbers, learned: str | None) -> None:
    """Refuse numbers in another unit than the model's, if it knows its own.

    A bare number is taken to be in that unit, unless it is the per cent: 0.15 may then be 15% or 0.15%.
    """
    has_value = ~np.isnan(numbers.values)
    if learned is None or _unit_key(numbers.unit) == _unit_key(learned) or not has_value.any():
        return
    if (not numbers.unit and learned != "%") or (not learned and re.fullmatch(_CURRENCY, numbers.unit)):
        return
    known = f"in {quoted(learned)}" if learned else "as plain numbers"
    raise table.refusal(column, has_value, f"has another unit: the model learned this column {known}. Convert it.")


def _unit_key(unit: str) -> str:
    return _SAME_UNIT.get(unit, unit)


def _read(column: Column, decimal: str, markers: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, str]:
    """The values, where a cell is no number, and the unit. Only cells that are not bare numbers are parsed singly."""
    values = _bare_values(column, decimal, markers)
    rest = np.isnan(values)
    codes, cells = Column(column.name, column.cells[rest]).values(markers)
    parsed = [parse_number(cell, decimal) or (math.nan, None) for cell in cells]
    units = Counter({"": np.count_nonzero(~rest)})
    for (_, unit), count in zip(parsed, np.bincount(codes), strict=True):
        if unit is not None:
            units[unit] += count
    # A unit is dropped only when the whole column shares it: 300 g among kilograms is not 300.
    shared_unit = units.most_common(1)[0][0]
    if shared_unit:
        values[:] = np.nan
    values[rest] = np.array([value if unit == shared_unit else math.nan for value, unit in parsed])[codes]
    absent = np.zeros_like(rest)
    absent[rest] = np.array([cell == "" for cell in cells])[codes]
    return values, np.isnan(values) & ~absent, shared_unit


def _bare_values(column: Column, decimal: str, markers: tuple[str, ...]) -> np.ndarray:
    """The numbers that Arrow or NumPy can convert at speed, and NaN for the other cells."""
    cells = column.cells
    if cells.dtype.kind not in "iuf":
        texts = _texts(column)
        is_bare = texts.str.fullmatch(_BARE.format(mark=re.escape(decimal))) & ~texts.str.strip().isin(markers)
        # Arrow's cast rounds correctly, which pd.to_numeric does not.
        cells = texts.where(is_bare).str.strip().str.replace(",", ".").astype("double[pyarrow]")
    values = cells.to_numpy(np.float64, na_value=np.nan, copy=True)
    if cells.dtype.kind == "f" and getattr(cells.dtype, "itemsize", None) == 4:
        return shortest_decimals(values.astype(np.float32))
    return values


def shortest_decimals(values: np.ndarray) -> np.ndarray:
    """A float32 stands for its shortest decimal: 0.1, as in a CSV file of the same table, not 0.10000000149."""
    return values.astype(str).astype(np.float64)


def _texts(column: Column) -> pd.Series:
    """The column with its typed cells blanked."""
    if column.is_text:
        return column.cells.where(column.cells.notna(), None).astype(TEXT)  # pandas 2.2 fails on a float32 NaN
    codes, cells = column.distinct
    return pd.Series([cell if isinstance(cell, str) else None for cell in cells], dtype=TEXT).take(codes)


def _evidence(column: Column) -> tuple[str | None, str | None]:
    """The decimal mark that a column's text proves, and its first cell that reads either way, like 1,234."""
    if column.cells.dtype.kind not in "OU":
        return None, None
    if "decimal" not in column.readings:
        votes: Counter[str] = Counter()
        doubtful = None
        words = 0
        texts = _texts(column)
        for cell in texts[texts.str.contains("[.,]", na=False)].array:
            marks = [mark for mark in ".," if parse_number(cell, mark)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks:
                doubtful = doubtful or cell
            elif not is_missing(cell.strip()):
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
    rows = _texts(column).isin([doubtful]).to_numpy()
    if "," not in doubtful or table.separator not in (",", ";"):
        advice = "Name the decimal mark: --decimal . or --decimal ,"
        raise table.refusal(column, rows, f"may have a decimal mark or a thousands mark. {advice}")
    # Spreadsheets separate with semicolons exactly where the comma is the decimal mark.
    role = "the decimal mark" if table.separator == ";" else "grouping thousands"
    place = table.place(column, rows)
    table.warn(f"{place}: the comma in {quoted(doubtful)} is read as {role}. If that is wrong, set --decimal.")
    return "," if table.separator == ";" else "."
