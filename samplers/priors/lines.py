"""What a prior's own sweep may ask of a linear model, whose predictions are kept for a walker in each lane.

A sweep moves the walkers along one *line* after another. The predictions along a line need only two columns of X, so
an update costs the rows, and not the rows times the dimension. `moves/sweep.py` has the model.
"""

from typing import Any

import numpy as np

from samplers._numba.jit import dispatched, inline
from samplers._numba.lanes import LaneArray, Lanes
from samplers._numba.maths import log
from samplers.kernels.random import uniforms

NO_PARTNER = -1


@dispatched
def sweep(geometry: Any, model: Any, block: np.ndarray, stream: np.ndarray) -> None:
    """Update every coordinate of the walkers (d, LANES), leaving exp(-the model's energy) * prior invariant.

    `model.partners[j]` is a column that could stand in for column j, or NO_PARTNER; `model.signs[j]` is the sign of
    their correlation. `model.widths[j]` is the typical standard deviation that the energy alone gives x_j when the
    others are held, and `model.pulls[j]` is how many of those its centre then typically lies from 0.
    """


@dispatched
def open_line(model: Any, own: Lanes, j: int, a: Lanes, k: int, b: Lanes) -> tuple[Lanes, Lanes]:  # type: ignore[empty-body]
    """Take the line x + t (own x + a e_j + b e_k). Returns the energy's slope at t = 0, and its typical curvature."""


@dispatched
def rise(model: Any, t: Lanes) -> tuple[Lanes, Lanes]:  # type: ignore[empty-body]
    """How far the energy at t is above the present one, and its slope there."""


@dispatched
def advance(model: Any, t: Lanes, risen: Lanes) -> None:
    """Move the predictions to t, where the energy has `risen`. The line is then closed. The caller moves x."""


@dispatched
def try_offers(model: Any, block: np.ndarray) -> None:
    """Give each x_j in turn the value `model.offers[j]`, where the energy then rises by under `model.allowances[j]`.

    The caller fills those two arrays (d, LANES). It is quicker than a line for each coordinate.
    """


@dispatched
def try_step(model: Any, j: int, a: Lanes, k: int, b: Lanes, allowance: Lanes) -> Lanes:  # type: ignore[empty-body]
    """Whether the energy at x + a e_j + b e_k is under `allowance` above the present one.

    Where it is, the predictions move there, and the caller moves x. It is quicker than a line, having no slopes.
    """


@inline
def accepts(log_ratio: Lanes, generator: LaneArray) -> Lanes:
    """Metropolis's test, which a NaN fails."""
    return log(uniforms(generator)) < log_ratio
