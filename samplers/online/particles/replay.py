"""The losses of some rows at all particles."""

import numpy as np

from samplers._numba.jit import subroutine
from samplers._numba.pointers import address_of_array, call_at, call_python
from samplers.kernels.blocks import Points
from samplers.online.particles.state import Model


@subroutine
def replay(model: Model, rows: np.ndarray, scale: float, points: Points, out: np.ndarray) -> None:
    """out = scale * the weighted losses of the rows, at each point."""
    if model.replay and len(rows) < model.long_replay:
        call_at(model.replay, (model.loss_parameters, rows, scale, points, out))
        return
    blocks = points.blocks
    of_rows = (address_of_array(rows), len(rows), scale)
    of_points = (address_of_array(blocks), len(blocks))
    call_python(model.replay_in_python, (*of_rows, *of_points, address_of_array(out)))
