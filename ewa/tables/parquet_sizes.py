"""The memory that a Parquet file's cells will take, found without holding them.

The file states only their encoded size. A dictionary, a run or a shared prefix makes a few bytes stand for any number.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ewa import limits
from ewa.tables.layout import check_bytes, check_shape

_CELL_BYTES = 8  # a number, or the offset of a text
_BATCH_ROWS = 2**16  # pyarrow's own default
_BATCH_BYTES = 2**25  # a batch of this size is small beside the interpreter and its libraries
_MOST_BATCHES = 10_000  # of one column chunk, which then take a fraction of a second


def flat_columns(file: pq.ParquetFile) -> list[int]:
    """The positions in the file of the columns that are not nested. A nested cell may hold any number of values."""
    paths = file.reader.column_paths
    return [k for k, path in enumerate(paths) if len(path) == 1 and not file.schema.column(k).max_repetition_level]


def check_unpacked_size(content: bytes, name: str) -> None:
    """Refuse a file whose flat columns are past a limit."""
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = [file.metadata.row_group(k) for k in range(file.num_row_groups)]
    rows = sum(group.num_rows for group in groups)
    check_shape(name, rows, file.metadata.num_columns)
    subject = f"{name}, unpacked,"
    columns = flat_columns(file)
    check_bytes(subject, sum(group.column(k).total_uncompressed_size for group in groups for k in columns))

    fields = [field for field in file.schema_arrow if not is_nested(field.type)]
    widths = (max(_CELL_BYTES, file.schema.column(k).length) for k in columns)
    decimals = (field.type.byte_width for field in fields if pa.types.is_decimal(field.type))
    size = rows * (sum(widths) + sum(decimals))
    check_bytes(subject, size)

    texts = [k for k in columns if file.schema.column(k).physical_type == "BYTE_ARRAY"]
    coded = pq.ParquetFile(pa.BufferReader(content), metadata=file.metadata, read_dictionary=texts)
    kinds = dict(zip(columns, (field.type for field in coded.schema_arrow if not is_nested(field.type)), strict=True))
    for number, group in enumerate(groups):
        for k in texts:
            # Codes into a dictionary take no more memory than the file's own, but pyarrow cannot always give them.
            chunk = group.column(k)
            has_codes = pa.types.is_dictionary(kinds[k]) and not any("DELTA" in one for one in chunk.encodings)
            source, batch_rows = (coded, _BATCH_ROWS) if has_codes else (file, _safe_batch_rows(chunk))
            for batch in source.reader.iter_batches(batch_rows, [number], column_indices=[k], use_threads=False):
                size += _text_bytes(batch.column(0))
                check_bytes(subject, size)


def is_nested(kind: pa.DataType) -> bool:
    return pa.types.is_nested(getattr(kind, "storage_type", kind))


def _safe_batch_rows(chunk: pq.ColumnChunkMetaData) -> int:
    """So few that they are within the limit even if each cell is as long as the whole chunk that encodes it."""
    longest = max(chunk.total_uncompressed_size, 1)
    for_speed = min(chunk.num_values // _MOST_BATCHES, limits.MAX_BYTES // longest)
    return min(max(1, _BATCH_BYTES // longest, for_speed), _BATCH_ROWS)


def _text_bytes(cells: pa.Array) -> int:
    if pa.types.is_dictionary(cells.type):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()
    return cells.nbytes
