"""Turning a file of an older format into a state of the present one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ewa.storage import format_1
from samplers.storage.archive import State, decode
from samplers.storage.arrays import Sizes
from samplers.toolkit import Preconditioner


def read_older(manifest: dict[str, Any], array: Callable[[str], np.ndarray]) -> State:
    state = format_1.read_state(manifest, array) if manifest["format"] == 1 else decode(manifest["state"], array)
    return _ewall_of_format_2(state) if manifest["kind"] == "EWALL" else state


def _ewall_of_format_2(state: State) -> State:
    """Format 2 differs in its EWALL alone, which had no discount and no scouts. The next task draws those.

    Its particles' tuning was in other coordinates, and is fitted anew.
    """
    dim, tuning, sizes = state["particles"]["points"].shape[1], state["particles"]["tuning"], Sizes()
    sizes.floats(tuning["mean"], dim)
    sizes.floats(tuning["axis"], dim)
    sizes.floats(tuning["factor"], 1 if len(tuning["factor"]) == 1 else dim, dim)
    first = Preconditioner.first(dim)
    state = state | {
        "particles": state["particles"] | {"tuning": {"step": 1.0, "map": first.tuning, "factor": first.factor}}
    }
    past = [run | {"rate": 1.0, "faded": 1.0} for run in state["past"]]
    return state | {"settings": state["settings"] | {"discount": 1.0}, "past": past, "scouts": None, "freshness": 1.0}
