"""Opening an xlsx workbook, and taking a sheet's rows from it, within the limits on their unpacked size."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.parsers import expat

from ewa import limits
from ewa.tables.cells import plain
from ewa.tables.layout import Row, check_bytes, check_shape
from ewa.tables.messages import TableError
from ewa.tables.numbers import is_number
from samplers.storage.zips import check_stated_sizes, unpacked_size

_STREAMED = ("row", "si")  # openpyxl lets go of what a row or a shared string holds once it has read it
_RUN = 64  # cells that are kept or dropped together: an ordinary row is one run, and a long gap takes few steps


def open_workbook(content: bytes, name: str) -> Any:
    """What `openpyxl.load_workbook` gives, with the formulas' saved values."""
    parts = _Parts(content, name)
    check_bytes(f"{name}, unpacked,", unpacked_size(parts))
    if not any(member.startswith("xl/") for member in parts.namelist()):
        raise TableError(f"{name} is a zip archive but not an xlsx workbook. Unpack it, or save it as xlsx.")
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_stated_sizes(archive)
    reader = openpyxl.reader.excel.ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.archive = parts
    try:
        reader.read()
    except ValueError as error:  # openpyxl words every one anew, and so also a refusal of ours
        raise (error.__cause__ if isinstance(error.__cause__, TableError) else error) from None
    return reader.wb


def filled_rows(page: Any, name: str) -> Iterator[Row]:
    """The rows that hold a value, all of one width. They are measured first, while gaps and shared texts are free."""
    rows = []
    width = text_bytes = 0
    for line, values in _merged(page):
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


def _merged(page: Any) -> Iterator[tuple[int, Any]]:
    """Each row's line and values, where a merged cell has the value that it shows.

    A range is filled only in rows that hold a number or a date, so that a title or a heading stays one cell.
    """
    from openpyxl.utils.cell import range_boundaries

    waiting: list[Any] | None = None
    ranges: list[tuple[int, int, int, Any]] = []  # that have begun: the first and last column, last line, and value
    for line, values in enumerate(page.iter_rows(values_only=True), 1):
        if waiting is None:  # the sheet has only now been opened
            references = page.parent._archive.merged_cells.get(page._worksheet_path, ())
            waiting = sorted(map(range_boundaries, references), key=lambda bounds: -bounds[1])
        while waiting and waiting[-1][1] <= line:
            left, _, right, bottom = waiting.pop()
            ranges.append((left, right, bottom, values[left - 1] if left <= len(values) else None))
        ranges = [one for one in ranges if one[2] >= line and one[3] is not None]
        if ranges and any(value is not None and (not isinstance(value, str) or is_number(value)) for value in values):
            values = [*values, *[None] * (max(right for _, right, _, _ in ranges) - len(values))]
            for left, right, _, value in ranges:
                values[left - 1 : right] = [value] * (right - left + 1)
        yield line, values


class _Parts(zipfile.ZipFile):
    """Counts the XML elements of each part that openpyxl asks for, before openpyxl makes an object of each."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__(io.BytesIO(content))
        self._name = name
        self._counted: set[str] = set()
        self.merged_cells: dict[str, list[str]] = {}  # each sheet's ranges, which openpyxl drops when it streams

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        """openpyxl parses these parts whole: the styles, the list of sheets, and the like."""
        self._count(name, (), limits.MAX_WHOLE_PART_ELEMENTS)
        return super().read(name, pwd)

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:  # type: ignore[override]
        """It streams these: the sheets and the shared strings."""
        if name not in self._counted:
            self._count(name, _STREAMED, limits.MAX_STREAMED_PART_ELEMENTS)
        return super().open(name, *arguments, **options)

    def _count(self, part: str, streamed: tuple[str, ...], limit: int) -> None:
        held = 0
        starts: list[int] = []  # the count at the start of each streamed element that is still open

        def start(tag: str, attributes: list[str]) -> None:
            nonlocal held
            held += 1
            if held > limit:
                raise TableError(
                    f"{self._name}: its part {part} is over the limit of {limit:,} XML elements. Save the table as CSV."
                )
            if tag in tags:
                starts.append(held)
            elif tag == f"{SHEET_MAIN_NS} mergeCell":
                self.merged_cells.setdefault(part, []).append(attributes[attributes.index("ref") + 1])

        def end(tag: str) -> None:
            nonlocal held
            if tag in tags:
                held = starts.pop()

        def refuse_entities(*_: Any) -> None:
            raise zipfile.BadZipFile(f"{part} declares a document type, whose entities could have any size")

        from openpyxl.xml.constants import SHEET_MAIN_NS

        tags = {f"{SHEET_MAIN_NS} {tag}" for tag in streamed}
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.ordered_attributes = True  # a list is quicker to make than a dict
        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.StartDoctypeDeclHandler = refuse_entities
        with super().open(part) as stream, suppress(expat.ExpatError):  # a picture, or damage that openpyxl reports
            parser.ParseFile(stream)
        self._counted.add(part)
