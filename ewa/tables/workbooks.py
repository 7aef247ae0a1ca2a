"""Opening an xlsx workbook, and taking a sheet's rows from it, within the limits on their unpacked size."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

from ewa import limits
from ewa.tables.cells import plain
from ewa.tables.layout import Row, check_bytes, check_shape
from ewa.tables.messages import TableError
from ewa.tables.numbers import is_number
from ewa.tables.workbook_parts import merged_ranges
from samplers.storage.zips import check_stated_sizes, unpacked_size

_RUN = 64  # cells that are kept or dropped together: an ordinary row is one run, and a long gap takes few steps


def open_workbook(content: bytes, name: str) -> tuple[Any, dict[str, list[str]]]:
    """openpyxl's workbook, with the formulas' saved values; and each sheet's merged ranges."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_bytes(f"{name}, unpacked,", unpacked_size(archive))
        if not any(member.startswith("xl/") for member in archive.namelist()):
            raise TableError(f"{name} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
        import openpyxl

        check_stated_sizes(archive)
        merged = merged_ranges(archive, name)
    return openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False), merged


def filled_rows(page: Any, merged: list[str], name: str) -> Iterator[Row]:
    """The rows that hold a value, all of one width. They are measured first, while gaps and shared texts are free."""
    rows = []
    width = text_bytes = 0
    for line, values in _merged(page, merged):
        if line > limits.MAX_SHEET_ROWS:
            raise TableError(f"{name} is over the limit of {limits.MAX_SHEET_ROWS:,} rows in a sheet. Save it as CSV.")
        runs = ((start, values[start : start + _RUN]) for start in range(0, len(values), _RUN))
        if kept := [(start, run) for start, run in runs if run.count(None) < len(run)]:
            rows.append((line, kept))
            start, last = kept[-1]  # cells that only have a format do not widen the table
            width = max(width, start + max(k for k, value in enumerate(last, 1) if value is not None))
            text_bytes += sum(len(value.encode()) for _, run in kept for value in run if isinstance(value, str))
            check_shape(name, len(rows), width)
            check_bytes(f"{name}, unpacked,", text_bytes)
    for line, kept in rows:
        cells: list[Any] = [""] * width
        for start, run in kept:
            cells[start : start + len(run)] = map(plain, run[: width - start])
        if cells.count("") < width:
            yield line, cells


def _merged(page: Any, references: list[str]) -> Iterator[tuple[int, Any]]:
    """Each row's line and values, where a merged cell has the value that it shows.

    A range is filled only in rows that hold a number or a date, so that a title or a heading stays one cell.
    """
    from openpyxl.utils.cell import range_boundaries

    waiting = sorted(map(range_boundaries, references), key=lambda bounds: -bounds[1])
    ranges: list[tuple[int, int, int, Any]] = []  # that have begun: the first and last column, last line, and value
    for line, values in enumerate(page.iter_rows(values_only=True), 1):
        while waiting and waiting[-1][1] <= line:
            left, _, right, bottom = waiting.pop()
            ranges.append((left, right, bottom, values[left - 1] if left <= len(values) else None))
        ranges = [one for one in ranges if one[2] >= line and one[3] is not None]
        if ranges and any(value is not None and (not isinstance(value, str) or is_number(value)) for value in values):
            values = [*values, *[None] * (max(right for _, right, _, _ in ranges) - len(values))]
            for left, right, _, value in ranges:
                values[left - 1 : right] = [value] * (right - left + 1)
        yield line, values
