"""Parquet and xlsx, spelled out as the text that a clean CSV file would hold, so that all formats read alike."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ewa import limits
from ewa.tables.layout import Row, assemble, build_table, check_shape
from ewa.tables.messages import TableError, listed, printable, quoted
from ewa.tables.table import CELL_BREAK, Table


def _needs_extra(name: str, extra: str) -> TableError:
    return TableError(
        f'{name} needs the {extra} extra. Run pip install ".[{extra}]" in your clone of ewa-engine, '
        "or save the table as CSV."
    )


def _check_unpacked(name: str, size: int) -> None:
    if size > limits.MAX_BYTES:
        raise TableError(f"{name} unpacks to over {limits.MAX_BYTES / 1024**3:g} GiB. Keep fewer rows or columns.")


def read_parquet(content: bytes, name: str) -> Table:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise _needs_extra(name, "parquet") from None
    header, texts, numeric, notes = [], [], set(), []
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        meta = file.metadata
        check_shape(name, meta.num_rows, meta.num_columns)
        _check_unpacked(name, sum(meta.row_group(group).total_byte_size for group in range(meta.num_row_groups)))
        if not meta.num_rows:
            raise TableError(f"{name} has no rows.")
        stored = file.read()
        for title, column in zip(stored.column_names, stored.columns, strict=True):
            if title.startswith("__index_level_"):  # pandas' unnamed row labels
                continue
            try:
                cells = column.cast(pa.large_string()).fill_null("").to_numpy()
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
                notes.append(printable(f"{name}: column {quoted(title)} holds {column.type} and is left out."))
                continue
            text = CELL_BREAK.join(cells)
            if text.count(CELL_BREAK) >= len(cells):
                text = CELL_BREAK.join(cell.replace(CELL_BREAK, "") for cell in cells)
            if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
                numeric.add(title.strip())
            header.append(title)
            texts.append(text)
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"{name} is a damaged Parquet file ({error}). Export it again.") from None
    table = build_table(name, header, texts, np.arange(1, meta.num_rows + 1), notes)
    for title, column in table.data.items():
        column.stores_numbers = title in numeric
    return table


def read_xlsx(content: bytes, name: str, sheet: str | None) -> Table:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_unpacked(name, sum(member.file_size for member in archive.infolist()))
            if not any(member.startswith("xl/") for member in archive.namelist()):
                raise TableError(f"{name} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
        import openpyxl

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which hold no values
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return _read_sheet(book, name, sheet)
    except ImportError:
        raise _needs_extra(name, "xlsx") from None
    except (TableError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise TableError(f"{name} is a damaged workbook ({error}). Save it again as xlsx or CSV.") from None


def _read_sheet(book: Any, name: str, sheet: str | None) -> Table:
    titles = [page.title for page in book.worksheets]
    for page in book.worksheets:
        page.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    notes = []
    if sheet is not None:
        pages = [page for page in book.worksheets if page.title.strip().casefold() == sheet.strip().casefold()]
        if not pages:
            raise TableError(f"{name} has no sheet {quoted(sheet)}. Give --sheet one of {listed(titles, 20)}.")
    else:
        visible = [page for page in book.worksheets if page.sheet_state == "visible"]
        pages = [page for page in visible if _has_table(page)] or visible
        if len(pages) > 1:
            notes.append(printable(f"{name}: of the sheets {listed([p.title for p in pages])}, the first is read. "))
            notes[0] += "Choose another with --sheet."
    fractions: set[str] = set()

    def rows() -> Iterator[Row]:
        for line, values in enumerate(pages[0].iter_rows(values_only=True), 1):
            if len(fractions) < 10_000:
                fractions.update(repr(value) for value in values if isinstance(value, float))
            yield line, [_spell(value) for value in values]

    spelled = list(rows())
    width = max((len(cells) for _, cells in spelled), default=0)
    check_shape(name, len(spelled), width)
    table = assemble(((line, cells + [""] * (width - len(cells))) for line, cells in spelled), name, notes)
    for column in table.data.values():
        column.stores_numbers = not fractions.isdisjoint(column.text.split(CELL_BREAK))
    return table


def _has_table(page: Any) -> bool:
    rows = islice(page.iter_rows(values_only=True), 200)
    return sum(sum(value is not None for value in values) > 1 for values in rows) > 1


def _spell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value).replace(CELL_BREAK, "")
