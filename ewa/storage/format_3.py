"""The reader of format 3, which turns its states into those of the present format.

Its estimators' hedges keep their recent losses, and not the sizes of their largest rounds.
"""

from typing import Any

import numpy as np

Saved = dict[str, Any]

_LARGEST_ROUNDS = 8  # that format 4 keeps for each hedge


def present_state(kind: str, state: Saved) -> Saved:
    if kind == "OneVsRest":
        return state | {"estimators": [_estimator(one) for one in state["estimators"]]}
    if kind == "EWALL":
        return _ewall(state)
    return _estimator(state) if kind.startswith("SingleIndex") else state


def _ewall(state: Saved) -> Saved:
    """It has one index, and its particles are the whole cloud, which no HMC has moved."""
    particles = state["particles"] | {"tuning": state["particles"]["tuning"] | {"hmc": None}}
    return state | {"representation": {"indices": 1}, "cloud_size": len(particles["points"]), "particles": particles}


def _estimator(state: Saved) -> Saved:
    """The weights stay as they are. The recent losses, which bound those rounds' sizes, stand for the largest."""
    weights = state["model"]["weights"]
    largest = np.tile(np.sort(weights["recent"])[::-1][:_LARGEST_ROUNDS], (len(weights["gaps"]), 1))
    return state | {"model": state["model"] | {"weights": weights | {"largest": largest}}}
