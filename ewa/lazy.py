"""Names that load on first use, so that a command starts at once."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(package: str, homes: dict[str, str], modules: tuple[str, ...]) -> Callable[[str], Any]:
    """A package's `__getattr__`, for names that live in the sub-modules `homes`, and for public `modules`."""

    def find(name: str) -> Any:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find
