"""The reader of an `OnlineEWA` of format 3, in which every learner had particles, saved in blocks of 16 lanes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from samplers.storage.archive import State, decode

_HISTORY = ("rounds", "rows", "compact_at", "scale", "rate")
_NUMBERS = ("log_evidence", "step", "last_move", "unmixed")
_ARRAYS = ("energy", "weights", "tuning", "factor", "stream", "stages", "record")
_ON_PARTICLES = 1


def read_older(manifest: dict[str, Any], array: Callable[[str], np.ndarray]) -> State:
    """The state of the present format. It asks for sites, which are fitted to the rows where they suit the law."""
    state = decode(manifest["state"], array)
    numbers = state["numbers"]
    arrays = state["arrays"]
    seeds = (arrays["stream"][:, 0, 0] >> np.uint64(1)).astype(np.int64)
    later = {"dropped": np.zeros_like(seeds), "carrier": np.full_like(seeds, _ON_PARTICLES), "seed": seeds}
    particles = {name: numbers[name] for name in _NUMBERS} | {name: arrays[name] for name in _ARRAYS}
    particles |= {name: _as_rows(arrays[name]) for name in ("points", "pilots")}
    particles |= {"stage_count": numbers["stages"], "general_move": np.array(state["general_moves"], object)}
    particles["staleness"] = 1 - numbers["freshness"]
    history = {name: numbers[name] for name in _HISTORY} | later
    return state | {"history": history, "particles": particles, "sites": None, "wants_sites": True}


def _as_rows(blocks: np.ndarray) -> np.ndarray:
    learners, count, dim, lanes = blocks.shape
    return blocks.transpose(0, 1, 3, 2).reshape(learners, count * lanes, dim)
