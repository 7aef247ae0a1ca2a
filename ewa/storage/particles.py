"""The check of saved SMC particles."""

from typing import Any

import numpy as np

from samplers.storage.arrays import Sizes
from samplers.toolkit import LANES, RECORD_ROWS, Pilots, Prior

_GENERATOR = (4, 16)  # xoshiro256++'s four words, for each of 16 lanes


def checked_particles(state: dict[str, Any], prior: Prior) -> dict[str, Any]:
    sizes, dim = Sizes(), prior.dim
    sizes.floats(state["points"], "particles", dim)
    sizes.floats(state["log_weights"], "particles")
    if state["energy"] is not None:  # else it is computed when the model is opened
        sizes.floats(state["energy"], "particles")
    sizes.checked(state["generator"], np.uint64, *_GENERATOR)
    tuning = state["tuning"]
    sizes.floats(tuning["map"], len(prior.first_tuning()))
    sizes.floats(tuning["factor"], 1 if len(tuning["factor"]) == 1 else dim, dim)
    if (hmc := tuning["hmc"]) is not None:
        sizes.floats(hmc["scale"], dim)
        sizes.floats(hmc["directions"], dim, "directions")
        sizes.floats(hmc["variances"], "directions")
    if not np.isclose(np.exp(state["log_weights"]).sum(), 1.0):
        raise ValueError("the particles' weights do not sum to 1")
    return state


def checked_pilots(state: dict[str, Any] | None, dim: int) -> Pilots | None:
    if state is None:
        return None
    sizes = Sizes()
    if len(state["points"]) % LANES or not len(state["points"]):
        raise ValueError("some of the pilots are missing")
    return Pilots(sizes.floats(state["points"], "pilots", dim), sizes.floats(state["record"], RECORD_ROWS, "pilots"))
