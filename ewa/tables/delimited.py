"""Delimited text: its encoding, its separator and its records."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from ewa.tables.layout import Row, assemble
from ewa.tables.messages import TableError, printable, quoted
from ewa.tables.numbers import is_number
from ewa.tables.table import Table

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NON_WESTERN = ["cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "big5", "mac_roman"]
_SEPARATORS = "\t;|,"  # A tie goes to the earlier one, which is less likely to be part of a cell.
_PROBE_LINES = 200


def read_delimited(content: bytes, name: str, encoding: str | None) -> Table:
    warnings: list[str] = []
    content = _as_utf8(content, name, encoding, warnings)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline=None)
    head = list(islice(lines, _PROBE_LINES))
    if head and re.match(r'\s*(\[\s*$|\[?\s*\{\s*("|$)|<(\?xml|!doctype|html|table))', head[0], re.IGNORECASE):
        raise TableError(f"{name} is JSON, HTML or XML. Save the table as CSV, TSV, Parquet or xlsx.")
    if head and (declared := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)) and declared[1] != '"':
        separator, head[0] = declared[1], "\n"
    else:
        separator = _separator(head)
    every_line: Iterable[str] = chain(head, lines)
    if separator == " ":
        every_line = (line.strip() + "\n" for line in every_line)
    table = assemble(_records(every_line, separator, name), name, warnings)
    table.separator = separator
    return table


def _as_utf8(content: bytes, name: str, encoding: str | None, warnings: list[str]) -> bytes:
    encoding = encoding or _evident_encoding(content)
    try:
        text = content.decode(encoding or "utf-8")
    except LookupError:
        raise TableError(f"--encoding {quoted(str(encoding))} is unknown. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        before = content[: getattr(error, "start", 0)]
        line = max(before.count(b"\n"), before.count(b"\r")) + 1
        if encoding:
            raise TableError(f"{name}, line {line} is not {encoding}. Name the encoding with --encoding.") from None
        encoding = _legacy_encoding(content)
        text = content.decode(encoding, errors="replace")
        warnings.append(
            printable(f"{name}, line {line} is not UTF-8, so it is read as {encoding}. ")
            + "If names look wrong, set --encoding."
        )
    start = text[:4096]
    if len(re.findall("[\x01-\x08\x0e-\x19]", start)) > max(2, len(start) // 50):
        raise TableError(f"{name} is not text. Save the table as CSV, TSV, Parquet or xlsx.")
    # NULs pad fixed-width exports, Ctrl-Z ends DOS files, and joined files have byte-order marks in the middle.
    return text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a").encode(errors="replace")


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    even, odd = content[0:2000:2].count(0), content[1:2000:2].count(0)
    if max(even, odd) > min(len(content), 2000) / 4 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _legacy_encoding(content: bytes) -> str:
    """Western text has lone accents, on which detectors guess badly; other scripts have runs of high bytes."""
    sample = b"\n".join(line for line in content[: 1 << 22].splitlines() if not line.isascii())
    with suppress(UnicodeDecodeError):
        sample.decode("cp1252")
        if not re.search(rb"[\x80-\xff]{4}|([\x81-\x9f][\x40-\xfc]){3}", sample):
            return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_NON_WESTERN).best()
    # On a few words the detector takes Cyrillic for a two-byte script, whose bytes are not nearly all this high.
    high = re.findall(rb"[\x80-\xff]", sample)
    is_cyrillic = min(high, default=b"") >= b"\xc0" and sum(byte >= b"\xe0" for byte in high) > 0.7 * len(high)
    if is_cyrillic and (best is None or not best.encoding.startswith("cp125") or len(high) < 100):
        return "cp1251"
    return best.encoding if best else "latin-1"


def _separator(head: list[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    lines = [line for line in head if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines

    def split(separator: str, texts: Iterable[str] = lines) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # reported with its line when the records are read
            rows.extend(csv.reader(texts, delimiter=separator, skipinitialspace=True))
        return rows

    def agreement(separator: str) -> float:
        rows = split(separator)
        if separator != "," and sum(len(row) > 1 for row in rows) == len(lines):
            return len(lines)  # even with a ragged row, lest decimal commas win and hide the real fault
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    if agreement(best) < len(lines):
        spaced = split(" ", map(str.strip, lines))
        aligned = len({len(row) for row in spaced}) == 1 and len(spaced[0]) > 1
        if aligned and any(map(is_number, spaced[-1])) and best not in lines[0]:
            return " "
    return best


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallowed_rows(cells, separator):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise TableError(
            f'{name}, line {line}: a quotation mark (") is not closed, or a cell is over '
            f"{csv.field_size_limit():,} characters long. Correct that line."
        ) from None


def _swallowed_rows(cells: list[str], separator: str) -> bool:
    """Whether the later lines of a quoted cell all look like rows of the table."""
    for cell in cells:
        later = [line for line in cell.split("\n")[1:] if line]
        whole = later if cell.endswith("\n") else later[:-1]
        if whole and all(line.count(separator) >= max(1, len(cells) - 1) for line in whole):
            return True
    return False
