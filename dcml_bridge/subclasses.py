"""Telling a subclass that only inherits from one that brings a method of its own.

Each built-in learner and detector sets `saved_as`, its name in a model file. A user's subclass inherits that name.
"""

from typing import Any


def inherits(part: Any, *methods: str) -> bool:
    """Whether the part descends from a built-in class, and has the nearest one's version of all these methods."""
    kind = type(part)
    parent = next((ancestor for ancestor in kind.__mro__ if "saved_as" in vars(ancestor)), None)
    return parent is not None and all(getattr(kind, name) is getattr(parent, name) for name in methods)
