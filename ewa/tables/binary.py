"""Parquet and xlsx, whose cells keep their types."""

import warnings
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ewa.tables.layout import PROBE_ROWS, assemble
from ewa.tables.messages import TableError, listed, quoted
from ewa.tables.parquet_sizes import check_unpacked_size, flat_columns, is_nested
from ewa.tables.table import Table
from ewa.tables.workbooks import filled_rows, open_workbook

_DECIMAL_BYTES = 16  # pandas knows no narrower decimals


def read_parquet(content: bytes, name: str) -> Table:
    try:
        check_unpacked_size(content, name)
        # As nanoseconds, which are the default, Spark's timestamps would wrap round outside the years 1677 to 2262.
        file = pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us")
        if not file.metadata.num_rows:
            raise TableError(f"{name} has no rows.")
        stored = file.reader.read_all(column_indices=flat_columns(file))
    except (pa.ArrowException, OSError) as error:
        raise TableError(f"{name} is a damaged Parquet file ({error}). Export it again.") from None
    typed = (pa.types.is_primitive, pa.types.is_decimal)
    metadata = file.schema_arrow.pandas_metadata or {}
    stored = _with_named_ranges(stored, metadata)
    described = metadata.get("columns", ())
    written_as = {one.get("field_name"): str(one.get("numpy_type")) for one in described}
    columns = []
    left_out = [(field.name, field.type) for field in file.schema_arrow if is_nested(field.type)]
    for title, column in zip(stored.column_names, stored.columns, strict=True):
        # Dictionary and extension types wrap the type of their values.
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_decimal(kind) and kind.byte_width < _DECIMAL_BYTES:
            kind = pa.decimal128(kind.precision, kind.scale)
        if written_as.get(title, "").startswith("period["):
            column = _period_starts(column, written_as[title])
            kind = pa.timestamp("us")
        if title.startswith("__index_level_"):  # pandas' unnamed row labels, of which only dates say anything
            if not (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
                continue
            title = "date" if "date" not in stored.column_names else "index"
        try:
            cells = column.cast(kind if any(test(kind) for test in typed) else pa.large_string())
            columns.append(pd.Series(pd.arrays.ArrowExtensionArray(cells), name=title))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            left_out.append((title, column.type))
    notes = [
        f"{name}: column {quoted(title)} holds {kind} and is left out."
        for title, kind in left_out
        if not title.startswith("__index_level_")
    ]
    return Table(name, pd.concat(columns, axis="columns") if columns else pd.DataFrame(), warnings=notes)


def _with_named_ranges(stored: pa.Table, metadata: dict[str, Any]) -> pa.Table:
    """pandas keeps an evenly spaced index, such as one of years, in the file's metadata alone."""
    for index in metadata.get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") is not None and str(index["name"]) not in stored.column_names:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == len(stored):  # else another program has cut the rows, and kept the metadata
                stored = stored.append_column(str(index["name"]), pa.array(values))
    return stored


def _period_starts(column: pa.ChunkedArray, dtype: str) -> pa.ChunkedArray:
    """The file holds pandas' periods as their ordinals."""
    ordinals = column.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
    periods = pd.arrays.PeriodArray(ordinals, dtype=pd.api.types.pandas_dtype(dtype))
    return pa.chunked_array([periods.to_timestamp().to_numpy("M8[us]")])


def read_xlsx(content: bytes, name: str, sheet: str | None) -> Table:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which hold no values
            return _read_sheet(*open_workbook(content, name), name, sheet)
    except ImportError:
        advice = 'Run pip install ".[xlsx]" in your clone of ewa-engine, or save the table as CSV.'
        raise TableError(f"{name} needs the xlsx extra. {advice}") from None
    except (TableError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML parsers raise
        raise TableError(f"{name} is a damaged workbook ({error}). Save it again as xlsx or CSV.") from None


def _read_sheet(book: Any, merged: dict[str, list[str]], name: str, sheet: str | None) -> Table:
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
            names = listed([page.title for page in pages])
            notes.append(f"{name}: of the sheets {names}, the first is read. Choose another with --sheet.")
    rows = filled_rows(pages[0], merged.get(pages[0].title, []), name)
    return assemble(rows, name, notes, object)  # pandas must not unify the cells' types: the task 4 is not 4.0


def _has_table(page: Any) -> bool:
    rows = islice(page.iter_rows(values_only=True), 2 * PROBE_ROWS)  # twice, for empty rows count here
    return sum(sum(value is not None for value in values) > 1 for values in rows) > 1
