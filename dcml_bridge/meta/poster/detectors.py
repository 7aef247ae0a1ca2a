"""Detectors that are told when the environment changes. `detection.py` gives a detector's interface."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from samplers.toolkit import as_count


@dataclass(frozen=True, eq=False)
class Boundaries:
    """A detector that is told when the environment changes.

    Parameters
    ----------
    starts : iterable of int
        The tasks, counted from 0, that open a new slot.

    Examples
    --------
    >>> [task for task in range(9) if Boundaries([5, 2]).detect(None, task, np.zeros(1))[0]]
    [2, 5]
    """

    saved_as: ClassVar[str] = "Boundaries"
    starts: Any

    def __post_init__(self) -> None:
        starts = [as_count("a boundary", start, 0) for start in self.starts]
        object.__setattr__(self, "starts", np.unique(np.array(starts, dtype=np.int64)))

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        """Tell whether a task opens a new slot.

        Parameters
        ----------
        state : None
            Unused, since this detector keeps no state.
        task : int
            The task's number, counted from 0.
        weights : ndarray
            The task's weights, which are unused.

        Returns
        -------
        changed : bool
            Whether the task opens a slot.
        state : None
            The state for the next call.
        """
        position = self.starts.searchsorted(task)
        return bool(position < len(self.starts) and self.starts[position] == task), None

    def saved_settings(self) -> dict[str, Any]:
        return {"starts": self.starts.tolist()}


@dataclass(frozen=True)
class Window:
    """A detector that reports a change at regular intervals.

    Parameters
    ----------
    length : int
        The number of tasks in each slot.

    Examples
    --------
    >>> [task for task in range(9) if Window(3).detect(None, task, np.zeros(1))[0]]
    [3, 6]
    """

    saved_as: ClassVar[str] = "Window"
    length: int = 10

    def __post_init__(self) -> None:
        as_count("the window's length", self.length)

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        """Tell whether a task opens a new slot.

        Parameters
        ----------
        state : None
            Unused, since this detector keeps no state.
        task : int
            The task's number, counted from 0.
        weights : ndarray
            The task's weights, which are unused.

        Returns
        -------
        changed : bool
            Whether the task opens a slot.
        state : None
            The state for the next call.
        """
        return task > 0 and task % self.length == 0, None

    def saved_settings(self) -> dict[str, Any]:
        return {"length": self.length}
