"""Matching labels that were typed in a file with those that Python holds."""

from collections.abc import Collection, Hashable
from decimal import Decimal, InvalidOperation

from ewa.tables import cells


def as_known(labels: list[Hashable], known: Collection[Hashable]) -> list[Hashable]:
    """Each label as the model knows it. A file's task "04" and the 4 that pandas makes of it are one task."""
    unknown = [label for label in dict.fromkeys(labels) if label not in known and label is not None]
    if not unknown:
        return labels
    by_value: dict[Hashable, list[Hashable]] = {}
    for label in known:
        by_value.setdefault(_value(label), []).append(label)
    found = {}
    for label in unknown:
        equal = by_value.get(_value(label), [])
        alike = [other for other in equal if spelling(other) == spelling(label)]
        if not alike:  # "04" and "4" stay apart, and a 4 that could be either is neither
            alike = [other for other in equal if _is_text(other) != _is_text(label)]
        if len(alike) == 1:
            found[label] = alike[0]
    return [found.get(label, label) for label in labels]


def unknown_labels(labels: list[Hashable], known: Collection[Hashable]) -> list[str]:
    known = set(known)
    return [str(label) for label in as_known(list(dict.fromkeys(labels)), known) if label not in known]


def _is_text(label: Hashable) -> bool:
    return all(map(_is_text, label)) if isinstance(label, tuple) else isinstance(label, str)


def spelling(label: Hashable) -> str:
    if isinstance(label, tuple):
        return " / ".join(map(spelling, label))
    text = cells.label(cells.plain(label))
    return text.removesuffix(".0") if isinstance(label, float) else text


def _value(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_value, label))
    text = spelling(label)
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text.casefold()
    return number if number.is_finite() else text
