"""Detectors that are told when the environment changes. `detection.py` gives a detector's interface."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from samplers.toolkit import as_count


@dataclass(frozen=True, eq=False)
class Boundaries:
    """The tasks, counted from 0, at which the environment is known to change."""

    saved_as: ClassVar[str] = "Boundaries"
    starts: Any

    def __post_init__(self) -> None:
        starts = [as_count("a boundary", start, 0) for start in self.starts]
        object.__setattr__(self, "starts", np.unique(np.array(starts, dtype=np.int64)))

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        position = self.starts.searchsorted(task)
        return bool(position < len(self.starts) and self.starts[position] == task), None

    def saved_settings(self) -> dict[str, Any]:
        return {"starts": self.starts.tolist()}


@dataclass(frozen=True)
class Window:
    """A change every `length` tasks."""

    saved_as: ClassVar[str] = "Window"
    length: int = 10

    def __post_init__(self) -> None:
        as_count("the window's length", self.length)

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        return task > 0 and task % self.length == 0, None

    def saved_settings(self) -> dict[str, Any]:
        return {"length": self.length}
