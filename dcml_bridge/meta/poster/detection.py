"""Running a detector of change, ours or the user's.

`detect(state, task, weights)` returns whether this task, counted from 0, opens a new slot, and the next state. The
first state is None. A detector itself never changes, so one may serve several meta-learners.
"""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge.meta.poster.bocpd import BOCPD
from dcml_bridge.meta.poster.detectors import Boundaries, Window
from dcml_bridge.subclasses import inherits
from samplers.toolkit import as_choice

BUILT_IN = {kind.saved_as: kind for kind in (BOCPD, Boundaries, Window)}


def as_detector(detector: Any) -> Any:
    """A detector, its name, or the boundaries themselves. None detects nothing."""
    if isinstance(detector, str):
        named = {"none": None, "window": Window(), "bocpd": BOCPD()}
        return named[as_choice("detector", detector, named)]
    if detector is None or callable(getattr(detector, "detect", None)):
        return detector
    if isinstance(detector, Iterable):
        return Boundaries(detector)
    raise TypeError(f"detector must be None, Boundaries(starts), Window(length) or BOCPD(), not {detector!r}")


class Detection(NamedTuple):
    """A detector, with its state after the tasks so far."""

    detector: Any
    state: Any = None

    def after(self, task: int, weights: np.ndarray) -> tuple[bool, "Detection"]:
        """Whether the task opens a new slot, and the detection that has seen it."""
        if self.detector is None:
            return False, self
        if is_built_in(self.detector):
            changed, state = self.detector.detect(self.state, task, weights)
        else:  # it may change what it is given, and later what it returned
            changed, state = self.detector.detect(self._copied(self.state), task, weights.copy())
            state = self._copied(state)
        return bool(changed), Detection(self.detector, state)

    def _copied(self, state: Any) -> Any:
        """A state that Python cannot copy, such as one that holds a generator or an open file, is shared."""
        try:
            return copy.deepcopy(state, {id(self.detector): self.detector})
        except (TypeError, copy.Error):
            return state


def is_built_in(detector: Any) -> bool:
    return isinstance(detector, tuple(BUILT_IN.values())) and inherits(detector, "detect")
