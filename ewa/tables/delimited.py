"""Delimited text: its encoding, its separator and its records."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, tee

from charset_normalizer import from_bytes

from ewa.tables.layout import PROBE_ROWS, Row, assemble
from ewa.tables.messages import TableError, quoted
from ewa.tables.numbers import is_number
from ewa.tables.table import TEXT, Table

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # the second and third only with a byte-order mark
_SEPARATORS = "\t;|,"  # A tie goes to the earlier one, which is less likely to be part of a cell.
_MARKUP = re.compile(r'\s*(\[\s*$|\[?\s*\{\s*("|$)|<(\?xml|!doctype|html|table))', re.IGNORECASE)
_NOT_TEXT_ADVICE = "Name its encoding with --encoding, or save the table as UTF-8 CSV, Parquet or xlsx."
_BINARY = re.compile("(?:[\x01-\x08\x0e-\x19].{0,50}){3}", re.DOTALL)  # text has a stray control at most


def read_delimited(content: bytes, name: str, encoding: str | None) -> Table:
    warnings: list[str] = []
    # NULs pad fixed-width exports, Ctrl-Z ends DOS files, and joined files have byte-order marks in the middle.
    text = _decode(content, name, encoding, warnings).replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    lines = io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8")  # a StringIO is four times as large
    del text
    head = list(islice(lines, 2 * PROBE_ROWS)) or [""]
    if _BINARY.search("".join(head[:3])):
        raise TableError(f"{name} is not text. {_NOT_TEXT_ADVICE}")
    if _MARKUP.match(head[0]):
        raise TableError(f"{name} is JSON, HTML or XML. Save the table as CSV, TSV, Parquet or xlsx.")
    if declared := re.fullmatch(r'"?sep=([^"\n])"?\s*', head[0], re.IGNORECASE):
        separator = declared[1]
        head[0] = "\n"
    else:
        separator = _separator(head)
    every_line: Iterable[str] = chain(head, lines)
    if separator == " ":
        every_line = (line.strip() + "\n" for line in every_line)
    table = assemble(_records(every_line, separator, name), name, warnings, TEXT)
    table.separator = separator
    return table


def _decode(content: bytes, name: str, encoding: str | None, warnings: list[str]) -> str:
    if encoding:
        try:
            return content.decode(encoding)
        except LookupError:
            raise TableError(f"--encoding {quoted(encoding)} is unknown. Try utf-8, cp1252 or utf-16.") from None
        except UnicodeError as error:
            line = len((content[: getattr(error, "start", 0)] + b".").splitlines())
            raise TableError(f"{name}, line {line} is not {encoding}. Name the encoding with --encoding.") from None
    # The library's test for garbled prose rejects honest tables, so it gets one character to judge and no threshold.
    match = from_bytes(
        content, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None:
        raise TableError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. {_NOT_TEXT_ADVICE}")
    if "\0" in str(match):
        warnings.append(f"{name} holds NUL bytes, which are dropped. If it is UTF-16, set --encoding.")
    elif match.encoding == "cp1252":
        warnings.append(f"{name} is not UTF-8, so it is read as Windows-1252. If names look wrong, set --encoding.")
    return str(match)


def _separator(head: list[str]) -> str:
    """The separator that cuts the largest share of the records into the same number of cells."""
    lines = [line for line in head if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines

    def split(separator: str, texts: Iterable[str] = lines) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):  # reported with its line when the records are read
            rows.extend(csv.reader(texts, delimiter=separator, skipinitialspace=True))
        return rows

    def agreement(separator: str) -> float:
        rows = split(separator)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if separator != "," and 0 < widths.total() == len(rows):
            return 1.0  # even with a ragged row, lest decimal commas win and hide the real fault
        return max(widths.values(), default=0) / max(1, len(rows))

    best = max(_SEPARATORS, key=agreement)
    if agreement(best) < 1 and (spaced := split(" ", map(str.strip, lines))):
        width = len(spaced[-1])
        # The header is one cell short above R's row names.
        aligned = all(len(row) == width for row in spaced[1:]) and max(2, width - 1) <= len(spaced[0]) <= width
        if aligned and any(map(is_number, spaced[-1])) and best not in lines[0]:
            return " "
    return best


def _records(lines: Iterable[str], separator: str, name: str) -> Iterator[Row]:
    """The records that are not blank, each with the line on which it starts."""
    parsed, raw = tee(chain(lines, ["\n"]))  # with one more line, a quote left open on the last one spans lines too
    reader = csv.reader(parsed, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            first = next(raw)
            if reader.line_num > line:
                _check_quotes([first, *islice(raw, reader.line_num - line)], separator)
            if "".join(cells).strip() and not first.startswith("```"):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise TableError(
            f'{name}, line {line}: a quotation mark (") is not closed, or a cell is over '
            f"{csv.field_size_limit():,} characters long. Correct that line."
        ) from None


def _check_quotes(lines: list[str], separator: str) -> None:
    """A record that spans lines must be strict CSV, spaces aside. Else an open quote has swallowed the rows below."""
    unpadded = (re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) for line in lines)
    list(csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True))
