"""The state of a `DCML`, from format 1 to format 2."""

from typing import Any


def dcml_state(old: dict[str, Any]) -> dict[str, Any]:
    return old
