"""Find the table among a sheet's rows: pass over titles, units, blank rows, totals and footnotes."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pandas as pd

from ewa import limits
from ewa.tables.cells import is_missing, label
from ewa.tables.dates import is_date
from ewa.tables.messages import TableError, quoted
from ewa.tables.numbers import is_number
from ewa.tables.table import Table

Row = tuple[int, list[Any]]  # the line on which it starts, and its cells; an empty cell is ""

PROBE_ROWS = 100  # in which the header is looked for
_TITLE_ROWS = 30  # the longest preamble whose rows are as wide as the table's
_FOOTER_ROWS = 20  # the longest footer
_BLOCK_ROWS = 1000  # go into a DataFrame together, so that few cells are Python objects at once
_MOST_PADDING = 20  # times a row's own cells. Beyond it, the padding takes more memory than the rows do as lists
_TOTAL = re.compile(r"((grand )?totals?|totale|sum|summe|gesamt|average):?", re.IGNORECASE)


def assemble(rows: Iterator[Row], name: str, warnings: list[str], dtype: Any) -> Table:
    """The table among rows that are not blank, with columns of the given ``dtype``."""

    def pass_over(row: Row, what: str) -> None:
        text = " ".join(cell.strip() for cell in _shown(row)[1] if cell.strip())
        warnings.append(f"{name}, line {row[0]} is passed over as {what}: {quoted(text)}.")

    head = list(islice(rows, PROBE_ROWS))
    if not head:
        raise TableError(f"{name} is empty. A table needs a header and at least one row.")
    check_shape(name, 0, max(len(cells) for _, cells in head))
    start, numeric = _find_header([_shown(row) for row in head])
    header = head[start]
    header_line, titles = _shown(header)
    if start:
        pass_over(head[0], "a title" if start == 1 else f"the start of a title (the header is line {header_line})")
    if all(is_number(title) and not title.strip().isdigit() for title in titles if title.strip()):
        raise TableError(f"{name}, line {header_line} holds numbers, not column names. Add a header line above it.")
    first_rows = head[start + 1 :]
    if len(first_rows) > 1 and _is_units(_shown(first_rows[0])[1], numeric):
        pass_over(first_rows.pop(0), "a row of units")

    # Files joined end to end repeat their header.
    body = (row for row in chain(first_rows, rows) if row[1] != header[1])
    if _has_row_names(header[1], first_rows):
        note = f"{name}: the header is one cell short, so each row's first cell is taken for a row name and left out."
        warnings.append(f"{note} To keep it, name it in the header.")
        body = ((line, cells if _is_note(cells, len(titles)) else cells[1:]) for line, cells in body)

    if len(titles) > _MOST_PADDING * (max(_filled(titles)) + 1):  # rows are counted before they are padded so far
        short_rows = list(islice(body, limits.MAX_CELLS // len(titles) + 1))
        check_shape(name, len(short_rows), len(titles))
        body = (row for row in short_rows)

    blocks: list[pd.DataFrame] = []
    pending: list[Row] = []
    while block := list(islice(body, _BLOCK_ROWS)):
        pending += block
        check_shape(name, len(blocks) * _BLOCK_ROWS, len(titles))
        blocks.append(_frame(pending[:-_FOOTER_ROWS], name, header, dtype))
        del pending[:-_FOOTER_ROWS]  # the last rows wait until it is known that they are not a footer
    while footer := _footer_length([_shown(row) for row in pending], len(_filled(titles))):
        for row in pending[-footer:]:
            pass_over(row, "a footnote")
        del pending[-footer:]
    frame = pd.concat([*blocks, _frame(pending, name, header, dtype)]).set_axis(titles, axis="columns")
    if len(frame) > 1 and _ends_in_totals(frame):
        pass_over((frame.index[-1], frame.iloc[-1].tolist()), "a row of totals")
        frame = frame.iloc[:-1]
    if frame.empty:
        raise TableError(f"{name} has a header on line {header_line} but no rows below it.")
    check_shape(name, *frame.shape)
    return Table(name, frame.reset_index(drop=True), frame.index.to_numpy(), warnings)


def check_bytes(name: str, size: int) -> None:
    if size > limits.MAX_BYTES:
        raise TableError(f"{name} is over the limit of {limits.MAX_BYTES / 1024**3:g} GiB. Keep fewer rows or columns.")


def check_shape(name: str, rows: int, columns: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise TableError(f"{name} has {columns:,} columns; the limit is {limits.MAX_COLUMNS:,}. Keep fewer.")
    if rows * columns > limits.MAX_CELLS:
        raise TableError(f"{name} is over the limit of {limits.MAX_CELLS:,} cells. Keep fewer rows or columns.")


def _frame(rows: list[Row], name: str, header: Row, dtype: Any) -> pd.DataFrame:
    """Rows indexed by their lines. Empty cells at a row's end are padded or trimmed; other misfits may be shifted."""
    header_line, titles = _shown(header)
    width = len(titles)
    named = max(_filled(titles)) + 1
    fitted = {}
    for line, cells in rows:
        if len(cells) == width:
            fitted[line] = cells
        elif len(cells) >= named and not _filled(cells[width:]):
            fitted[line] = cells[:width] + [""] * (width - len(cells))
        elif len(cells) >= named or not cells[0].startswith("#"):
            advice = "Put cells that hold the separator in quotes" if len(cells) > width else "Add the missing cells"
            raise TableError(
                f"{name}, line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, "
                f"but the header on line {header_line} has {named}. {advice}, or remove the line."
            )
    return pd.DataFrame(fitted.values(), index=pd.Index(fitted, dtype=int), columns=range(width), dtype=dtype)


def _shown(row: Row) -> Row:
    """A row as a person sees it, by which its role is judged."""
    return row[0], [label(cell) for cell in row[1]]


def _is_note(cells: list[str], width: int) -> bool:
    return len(cells) == 1 or (len(cells) < width and cells[0].startswith("#"))


def _has_row_names(titles: list[Any], rows: list[Row]) -> bool:
    """Whether every row has one cell more than the header, as R writes them, and not for a trailing separator."""
    records = [cells for _, cells in rows if cells != titles and not _is_note(cells, len(titles))]
    if {len(cells) for cells in records} != {len(titles) + 1}:
        return False
    return 2 * sum(bool(cells[-1].strip()) for cells in records) >= len(records)


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled Total, in a column that has no such value above it."""
    cells = [label(cell) for cell in frame.iloc[-1]]
    position = min(_filled(cells), default=0)
    return bool(_TOTAL.fullmatch(cells[position].strip())) and frame.iloc[:, position].eq(cells[position]).sum() == 1


def _filled(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if cell.strip()}


def _values(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if is_number(cell) or is_date(cell.strip())}


def _words(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if not is_missing(cell.strip())} - _values(cells)


def _find_header(head: list[Row]) -> tuple[int, set[int]]:
    """The header's index, and the positions of the columns that hold numbers or dates."""
    rows = [cells for _, cells in head]
    sample = rows[len(rows) // 2 :][-15:]
    typical = sorted(sample, key=lambda cells: len(_filled(cells)))[len(sample) * 3 // 4]
    used = _filled(typical)
    numeric = _values(typical)
    wide = [
        index
        for index, cells in enumerate(rows)
        if 2 * len(_filled(cells)) > len(used) or (len(cells) == 2 == len(typical) and cells[1].strip())
    ]
    start = wide[0]
    if start and _values(rows[start]) == _filled(rows[start]) and len(_words(rows[start - 1])) > 1:
        return start - 1, numeric  # a header narrower than its rows, which are then refused by line
    for index in wide[1:_TITLE_ROWS]:
        current = rows[start]
        candidate = rows[index]
        if not numeric or (numeric & _values(candidate) and len(candidate) >= len(typical)):
            break
        names = [cell for cell in current if cell.strip()]
        is_preamble = (
            len(_filled(candidate) - {0}) > len(_filled(current) - {0})
            or (len(set(names)) < len(names) and len(set(candidate)) == len(candidate))
            or head[index][0] > head[index - 1][0] + 1 + "".join(rows[index - 1]).count("\n")
            or len(current) < len(typical)
            or current[0].startswith("# ")
        )
        if is_preamble and numeric - {0} <= _words(candidate) and not _values(candidate) and candidate != current:
            start = index
    return start, numeric


def _is_units(cells: list[str], numeric: set[int]) -> bool:
    """Words over the numbers. A single one may be a stray word in a real row, unless nothing stands beside it."""
    if all(re.fullmatch(r"[-=]+", cell.strip()) for cell in cells):
        return True
    words = _words(cells)
    return bool(words & numeric) and not _values(cells) and (len(words & numeric) > 1 or words <= numeric != words)


def _footer_length(rows: list[Row], width: int) -> int:
    """How many of the last rows are notes: lone texts that lack the separators or stand below a gap."""
    for count in range(1, len(rows)):
        previous, _ = rows[-count - 1]
        line, cells = rows[-count]
        if width < 2 or _filled(cells) != {0} or _words(cells) != {0}:
            break
        if len(cells) == 1 or line > previous + 1 or re.match(r"(source|note)s?:", cells[0], re.IGNORECASE):
            return count
    return 0
