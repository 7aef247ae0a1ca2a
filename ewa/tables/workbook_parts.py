"""The XML parts of an xlsx workbook, looked through before openpyxl makes an object of each element.

That keeps a small file from taking much memory. It also finds the merged cells, which openpyxl drops when it streams.
"""

import posixpath
import re
import zipfile
from collections import defaultdict
from contextlib import suppress
from xml.etree import ElementTree
from xml.parsers import expat

from ewa import limits
from ewa.tables.messages import TableError

_SPREADSHEET = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_CONTENT_TYPES = "[Content_Types].xml"
# What a part is, by the last word of its content type or of a relationship to it.
_STREAMED_ROLES = {"worksheet", "sharedStrings"}
_UNREAD_ROLES = {
    "calcChain",
    "pivotCacheRecords",
    "pivotCacheDefinition",
    "externalLink",
    "comments",
    "vmlDrawing",
    "image",
    "svg",
}
_READ_BY_NAME = ("xl/workbook.xml", "xl/styles.xml", "docProps/core.xml", "docProps/custom.xml")  # whatever their role
_STREAMED_TAGS = {f"{_SPREADSHEET} row", f"{_SPREADSHEET} si"}  # openpyxl lets go of what these hold once it is read


def merged_ranges(archive: zipfile.ZipFile, name: str) -> dict[str, list[str]]:
    """Those of each sheet, by its title. A part that is over its limit is refused."""
    indexes = [part for part in archive.namelist() if part == _CONTENT_TYPES or part.endswith(".rels")]
    for part in indexes:
        _scan(archive, part, name, is_streamed=False)
    targets = {part: _targets(archive, part) for part in indexes}
    roles = defaultdict(set, {part: {"whole"} for part in _READ_BY_NAME})
    for listing in targets.values():
        for _, part, role in listing:
            roles[part].add(role)
    ranges = {
        part: _scan(archive, part, name, is_streamed=bool(roles[part]) and roles[part] <= _STREAMED_ROLES)
        for part in archive.namelist()
        if part not in indexes and not (roles[part] and roles[part] <= _UNREAD_ROLES)
    }
    book = next((part for part in ranges if "officeDocument" in roles[part]), _READ_BY_NAME[0])
    folder, file = posixpath.split(book)
    sheets = {key: part for key, part, _ in targets[posixpath.join(folder, "_rels", f"{file}.rels")]}
    return {
        sheet.get("name", ""): ranges.get(sheets.get(sheet.get(_RELATIONSHIP_ID, ""), ""), [])
        for sheet in ElementTree.fromstring(archive.read(book)).iter(f"{{{_SPREADSHEET}}}sheet")
    }


def _targets(archive: zipfile.ZipFile, index: str) -> list[tuple[str, str, str]]:
    """The ID, the path and the role of each part that a list of content types or of relationships names."""
    folder = posixpath.dirname(posixpath.dirname(index))
    found = []
    for entry in ElementTree.fromstring(archive.read(index)):
        path = posixpath.normpath(posixpath.join("/", folder, entry.get("PartName") or entry.get("Target") or ""))
        kind = entry.get("ContentType") or entry.get("Type") or ""
        found.append((entry.get("Id", ""), path.lstrip("/"), re.split(r"[./]", kind.removesuffix("+xml"))[-1]))
    return found


def _scan(archive: zipfile.ZipFile, part: str, name: str, *, is_streamed: bool) -> list[str]:
    """Count the elements that openpyxl would hold at once. Returns the part's merged ranges."""
    limit = limits.MAX_STREAMED_PART_ELEMENTS if is_streamed else limits.MAX_WHOLE_PART_ELEMENTS
    streamed_tags = _STREAMED_TAGS if is_streamed else set()
    held = 0
    starts: list[int] = []  # the count at the start of each streamed element that is still open
    ranges = []

    def start(tag: str, attributes: list[str]) -> None:
        nonlocal held
        held += 1
        if held > limit:
            raise TableError(
                f"{name}: its part {part} is over the limit of {limit:,} XML elements. Save the table as CSV."
            )
        if tag in streamed_tags:
            starts.append(held)
        elif tag == f"{_SPREADSHEET} mergeCell":
            ranges.append(attributes[attributes.index("ref") + 1])

    def end(tag: str) -> None:
        nonlocal held
        if tag in streamed_tags:
            held = starts.pop()

    def refuse_entities(*_: object) -> None:
        raise zipfile.BadZipFile(f"{part} declares a document type, whose entities could have any size")

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.ordered_attributes = True  # a list is quicker to make than a dict
    parser.StartElementHandler = start
    parser.EndElementHandler = end
    parser.StartDoctypeDeclHandler = refuse_entities
    with archive.open(part) as stream, suppress(expat.ExpatError):  # a picture, or damage that openpyxl reports
        parser.ParseFile(stream)
    return ranges
