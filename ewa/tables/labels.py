"""Columns of labels: the levels of a category, and the classes of a target."""

from collections.abc import Sequence

import numpy as np

from ewa.tables.markers import is_missing_text, is_missing_value
from ewa.tables.table import Column


def _key(label: str) -> str:
    # Spreadsheets change the case of these words when they save a file.
    return label.lower() if label.lower() in ("true", "false", "yes", "no") else label


def read_labels(
    column: Column, markers: tuple[str, ...], known: Sequence[str] = (), *, is_target: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Each row's index into the labels (-1 where missing), and the labels: ``known``, then new ones as they appear."""
    codes, cells = column.distinct()
    labels = list(known)
    positions = {_key(label): position for position, label in enumerate(labels)}
    indices = []
    for cell in cells:
        # R writes a missing target as NA, whereas None is a plausible class.
        is_missing = is_missing_value if is_target and cell.lower() != "none" else is_missing_text
        if is_missing(cell, markers):
            indices.append(-1)
            continue
        if _key(cell) not in positions:
            positions[_key(cell)] = len(labels)
            labels.append(cell)
        indices.append(positions[_key(cell)])
    return np.array(indices)[codes], labels
