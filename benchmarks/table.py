"""Rows as a Markdown table: medians over the repeats, and the range of the ratio. Compilation and notes follow it."""

from statistics import median

from benchmarks.rows import Row

_HEADER = ("", "work", "peer", "ours", "peer's", "unit", "ratio", "spread", "must reach", "aim", "gap", "verdict")
_LEGEND = "A ratio is peer/ours, or ours/peer where the bound is <=. The gap between the answers is in standard errors."


def render(results: dict[str, list[Row]]) -> str:
    named = [(name, row) for name, rows in results.items() for row in rows]
    cells = [_HEADER] + [(name, *_cells(row)) for name, row in named]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells]
    compiling = [
        f"- {name}, {row.label}: " + ", ".join(f"{side} {seconds:.1f} s" for side, seconds in row.compilation.items())
        for name, row in named
        if row.compilation
    ]
    notes = [f"- {name}, {row.label}: {row.note}" for name, row in named if row.note]
    lines += ["", _LEGEND]
    for title, items in (("Compiling or loading from the cache, left out above:", compiling), ("Notes:", notes)):
        lines += ["", title, *dict.fromkeys(items)] if items else []
    return "\n".join(lines)


def number(value: float) -> str:
    """Three digits, and one more near 1, where the excess is what counts."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3f}" if 0.9 < value < 1.1 else f"{value:.3g}"


def _cells(row: Row) -> tuple[str, ...]:
    if not row.peer_costs:
        spread = f"{number(min(row.our_costs))}-{number(max(row.our_costs))} {row.unit}"
        return (row.label, "", number(median(row.our_costs)), "", row.unit, "", spread, "", "", "", "")
    must, aim, at_most = row.target
    return (
        row.label,
        row.peer,
        number(median(row.our_costs)),
        number(median(row.peer_costs)),
        row.unit,
        f"{number(row.ratio)}x",
        f"{number(min(row.ratios))}-{number(max(row.ratios))}" if len(row.ratios) > 1 else "one run",
        *("" if bound is None else f"{'<=' * at_most}{bound:g}x" for bound in (must, aim)),
        "" if row.gap is None else f"{row.gap:.1f}",
        row.verdict,
    )
