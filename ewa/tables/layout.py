"""Find the table among a sheet's rows: pass over titles, units, blank rows, totals and footnotes."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from ewa import limits
from ewa.tables.dates import is_date
from ewa.tables.markers import is_missing_value
from ewa.tables.messages import TableError, printable, quoted
from ewa.tables.numbers import is_number
from ewa.tables.table import CELL_BREAK, Column, Table, tidy

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_PROBE_ROWS = 100
_FOOTER_ROWS = 20
_BLOCK_CELLS = 20_000
_TOTAL = re.compile(r"((grand )?totals?|totale|sum|summe|gesamt|average):?", re.IGNORECASE)


def assemble(rows: Iterator[Row], name: str, warnings: list[str]) -> Table:
    rows = (row for row in rows if (text := "".join(row[1]).strip()) and not text.startswith("```"))
    head = list(islice(rows, _PROBE_ROWS))
    if not head:
        raise TableError(f"{name} is empty. A table needs a header and at least one row.")
    check_shape(name, 0, max(len(cells) for _, cells in head))

    def passed_over(row: Row, what: str) -> None:
        text = " ".join(cell.strip() for cell in row[1] if cell.strip())
        warnings.append(printable(f"{name}, line {row[0]} is passed over as {what}: {quoted(text)}."))

    start, numeric = _find_header(head)
    header_line, header = head[start]
    if start:
        passed_over(head[0], "a title" if start == 1 else f"the start of a title (the header is line {header_line})")
    if all(is_number(cell) and not cell.strip().isdigit() for cell in header if cell.strip()):
        raise TableError(f"{name}, line {header_line} holds numbers, not column names. Add a header line above it.")
    body = head[start + 1 :]
    if len(body) > 1 and _is_units(body[0][1], numeric):
        passed_over(body.pop(0), "a row of units")

    store = _Store(name, header_line, header)
    pending = body
    # The last rows are held back until it is known that they are not a footer.
    while block := list(islice(rows, _FOOTER_ROWS + _BLOCK_CELLS // len(header))):
        pending = list(chain(pending, block))
        store.add(pending[:-_FOOTER_ROWS])
        pending = pending[-_FOOTER_ROWS:]
    while len(pending) > (footer := _footer_length(pending, len(_filled(header)))) > 0:
        for row in pending[-footer:]:
            passed_over(row, "a footnote")
        del pending[-footer:]
    store.add(pending[:-1])
    if pending and store.is_total(pending[-1][1]):
        passed_over(pending[-1], "a row of totals")
    else:
        store.add(pending[-1:])
    if not store.lines:
        raise TableError(f"{name} has a header on line {header_line} but no rows below it.")
    return build_table(name, header, store.texts(), np.concatenate(store.lines), warnings)


def check_shape(name: str, rows: int, columns: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise TableError(f"{name} has {columns:,} columns; the limit is {limits.MAX_COLUMNS:,}. Keep fewer.")
    if rows * columns > limits.MAX_CELLS:
        raise TableError(f"{name} is over the limit of {limits.MAX_CELLS:,} cells. Keep fewer rows or columns.")


def build_table(name: str, header: list[str], texts: list[str], lines: np.ndarray, warnings: list[str]) -> Table:
    """Give every column a name of its own, and leave out those with neither a name nor a value."""
    titles = [tidy(title.replace("\n", " ")) for title in header]
    taken = set(titles)
    data: dict[str, Column] = {}
    for position, (title, text) in enumerate(zip(titles, texts, strict=True), 1):
        if not title and not re.search(r"[^\s\x00]", text):
            continue
        if not title or title in data:
            problem = f"repeats the name {quoted(title)}" if title else "has no name"
            title = f"{title or 'column'}_{position}"
            while title in taken:
                title += "_"
            taken.add(title)
            warnings.append(printable(f"{name}: column {position} {problem}, so it is called {quoted(title)}."))
        data[title] = Column(title, text)
    return Table(name, data, lines, warnings)


class _Store:
    """Rows turned into columns a block at a time, so that few cells are separate objects at once."""

    def __init__(self, name: str, header_line: int, header: list[str]) -> None:
        self.name, self.header_line, self.header = name, header_line, header
        self.named = max(_filled(header)) + 1
        self.blocks: list[list[str]] = [[] for _ in header]
        self.lines: list[np.ndarray] = []
        self.count = 0

    def add(self, rows: list[Row]) -> None:
        width = len(self.header)
        # Files joined end to end repeat their header.
        rows = [row for row in rows if row[1] != self.header and (len(row[1]) == width or self._fit(*row))]
        if not rows:
            return
        self.count += len(rows)
        check_shape(self.name, self.count, width)
        lines, records = zip(*rows, strict=True)
        self.lines.append(np.array(lines, dtype=np.int64))
        for blocks, cells in zip(self.blocks, zip(*records, strict=True), strict=True):
            blocks.append(CELL_BREAK.join(cells))

    def _fit(self, line: int, cells: list[str]) -> bool:
        """Pad or trim empty cells at a row's end; False for a comment. Any other misfit may be a shifted row."""
        width = len(self.header)
        if len(cells) < self.named and cells[0].startswith("#"):
            return False
        if len(cells) < self.named or "".join(cells[width:]).strip():
            advice = "Put cells that hold the separator in quotes" if len(cells) > width else "Add the missing cells"
            raise TableError(
                f"{self.name}, line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, "
                f"but the header on line {self.header_line} has {self.named}. {advice}, or remove the line."
            )
        cells[:] = cells[:width] + [""] * (width - len(cells))
        return True

    def is_total(self, cells: list[str]) -> bool:
        """A last row labelled Total, in a column that has no such value above it."""
        position = min(_filled(cells))
        if not self.lines or position >= len(self.header) or not _TOTAL.fullmatch(cells[position].strip()):
            return False
        return not any(cells[position] in block.split(CELL_BREAK) for block in self.blocks[position])

    def texts(self) -> list[str]:
        texts = []
        for blocks in self.blocks:
            texts.append(CELL_BREAK.join(blocks))
            blocks.clear()
        return texts


def _filled(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if cell.strip()}


def _values(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if is_number(cell) or is_date(cell.strip())}


def _words(cells: list[str]) -> set[int]:
    return {position for position, cell in enumerate(cells) if not is_missing_value(cell.strip())} - _values(cells)


def _find_header(head: list[Row]) -> tuple[int, set[int]]:
    """The header's index, and the positions of the columns that hold numbers or dates."""
    rows = [cells for _, cells in head]
    sample = rows[len(rows) // 2 :][-15:]
    typical = sorted(sample, key=lambda cells: len(_filled(cells)))[len(sample) * 3 // 4]
    used, numeric = _filled(typical), _values(typical)
    wide = [
        index
        for index, cells in enumerate(rows)
        if 2 * len(_filled(cells)) > len(used) or (len(cells) == 2 == len(typical) and cells[1].strip())
    ]
    start = wide[0]
    if start and _values(rows[start]) == _filled(rows[start]) and len(_words(rows[start - 1])) > 1:
        return start - 1, numeric  # a header narrower than its rows, which are then refused by line
    for index in wide[1:30]:
        current, candidate = rows[start], rows[index]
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
        previous, (line, cells) = rows[-count - 1][0], rows[-count]
        if width < 2 or _filled(cells) != {0} or _words(cells) != {0}:
            break
        if len(cells) == 1 or line > previous + 1 or re.match(r"(source|note)s?:", cells[0], re.IGNORECASE):
            return count
    return 0
