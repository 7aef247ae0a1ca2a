"""Running a detector of change, ours or the user's.

`detect(state, task, weights)` returns whether this task, counted from 0, opens a new slot, and the next state. The
first state is None. A detector itself never changes, so one may serve several meta-learners.
"""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge.meta.poster.bocpd import BOCPD, BOCPDState
from dcml_bridge.meta.poster.detectors import Boundaries, Window
from dcml_bridge.subclasses import inherits
from samplers.storage.arrays import Sizes
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import as_choice

_BUILT_IN = {kind.saved_as: kind for kind in (BOCPD, Boundaries, Window)}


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
        if _is_built_in(self.detector):
            changed, state = self.detector.detect(self.state, task, weights)
        else:  # it may change what it is given, and later what it returned
            changed, state = self.detector.detect(self._copied(self.state), task, weights.copy())
            state = self._copied(state)
        return bool(changed), Detection(self.detector, state)

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        if self.detector is None:
            detector = None
        elif _is_built_in(self.detector):
            detector = {"kind": self.detector.saved_as, "settings": self.detector.saved_settings()}
        else:
            detector = parts.refer("detector", self.detector)
        return {"detector": detector, "state": _tagged(self.state)}

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts, weights: int) -> "Detection":
        saved = state["detector"]
        if saved is None:
            return cls(None)
        if "own" in saved:  # it may have run a `BOCPD` on something other than the weights
            return cls(parts.find(saved), _untagged(state["state"], {}))
        detector = _BUILT_IN[saved["kind"]](**saved["settings"])
        return cls(detector, _untagged(state["state"], {"weights": weights}))

    def _copied(self, state: Any) -> Any:
        """A state that Python cannot copy, such as one that holds a generator or an open file, is shared."""
        try:
            return copy.deepcopy(state, {id(self.detector): self.detector})
        except (TypeError, copy.Error):
            return state


def _is_built_in(detector: Any) -> bool:
    return isinstance(detector, tuple(_BUILT_IN.values())) and inherits(detector, "detect")


def _tagged(state: Any) -> Any:
    """Any detector's state as a plain one, in which each dict has one key that says what it stands for."""
    if isinstance(state, BOCPDState):
        return {"bocpd": state.saved_state()}
    if isinstance(state, dict):
        return {"dict": [[_tagged(key), _tagged(value)] for key, value in state.items()]}
    if isinstance(state, tuple):
        return {"tuple": [_tagged(item) for item in state]}
    if isinstance(state, list):
        return [_tagged(item) for item in state]
    return state


def _untagged(saved: Any, lengths: dict[str, int]) -> Any:
    if isinstance(saved, list):
        return [_untagged(item, lengths) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if "bocpd" in saved:
        return BOCPDState.from_saved_state(saved["bocpd"], Sizes(**lengths))
    if "tuple" in saved:
        return tuple(_untagged(saved["tuple"], lengths))
    return dict(_untagged(saved["dict"], lengths))
