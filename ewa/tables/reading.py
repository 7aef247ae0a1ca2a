"""From a path or standard input to a table. The format is told from the content, not from the name."""

import io
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from ewa.tables.binary import read_parquet, read_xlsx
from ewa.tables.cells import tidy
from ewa.tables.delimited import read_delimited
from ewa.tables.layout import check_bytes
from ewa.tables.messages import TableError, quoted
from ewa.tables.table import Options, Table

_BLOCK_BYTES = 2**24  # a pipe has no size, so the limit is checked a block at a time
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as xlsx or CSV",
    b"\x1f\x8b": "compressed. Unpack it, or pipe it in with zcat and give - as the table",
    b"%PDF-": "a PDF document. Export the table as CSV",
}


def read_table(
    source: str | Path,
    *,
    missing: Sequence[str] = (),
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read delimited text, Parquet or xlsx; ``"-"`` is standard input.

    ``missing`` adds markers of a missing value. ``decimal`` ("." or ","), ``dates`` ("dmy" or "mdy"), ``encoding``
    and ``sheet`` settle what the file leaves open.
    """
    if decimal not in (None, ".", ","):
        raise TableError(f"--decimal takes . or , but got {quoted(str(decimal))}.")
    if dates not in (None, "dmy", "mdy"):
        raise TableError(f"--dates takes dmy or mdy but got {quoted(str(dates))}.")
    name = "standard input" if str(source) == "-" else str(source)
    content = _content(source, name)
    for signature, advice in _OTHER_FORMATS.items():
        if content.startswith(signature):
            raise TableError(f"{name} is {advice}.")
    if content.startswith(b"PK\x03\x04"):
        table = read_xlsx(content, name, sheet)
    elif sheet is not None:
        raise TableError(f"{name} is not an xlsx workbook, so it has no sheets. Leave out --sheet.")
    elif content.startswith(b"PAR1") and b"\0" in content:
        table = read_parquet(content, name)
    else:
        table = read_delimited(content, name, encoding)
    markers = [missing] if isinstance(missing, str) else missing
    table.options = Options(tuple(sorted({tidy(str(marker)) for marker in markers})), decimal, dates)
    return table


def _content(source: str | Path, name: str) -> bytes:
    is_piped = str(source) == "-"
    if is_piped and (sys.stdin is None or sys.stdin.isatty()):
        raise TableError("Nothing is piped to standard input. Pipe a table in, or give its path instead of -.")
    content = io.BytesIO()
    try:
        if not is_piped:
            check_bytes(name, Path(source).stat().st_size)
        with nullcontext(sys.stdin.buffer) if is_piped else open(source, "rb") as stream:
            while content.write(stream.read(_BLOCK_BYTES)):
                check_bytes(name, content.tell())
    except FileNotFoundError:
        raise TableError(f"{name}: no such file. Check the path.") from None
    except IsADirectoryError:
        raise TableError(f"{name} is a folder. Give the path of a table in it.") from None
    except OSError as error:
        raise TableError(f"{name} cannot be read: {error.strerror or error}.") from None
    return content.getvalue()
