"""What the moves work on.

A move never calls the loss. It is a machine that writes the points it wants into `chain.asked`, returns how many,
and finds their energies there on its next turn. One loop then serves every move and every kind of loss.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, kernel
from samplers.kernels.linalg import copy_into, dot
from samplers.moves.shape import Shape, lift, white_of
from samplers.priors.geometry import SPARSE, Geometry, place

DONE, GRADIENT = -1, -2  # a machine's other answers: the trace is full; the gradient at asked.points[0] is wanted


class Target(NamedTuple):
    geometry: Geometry
    shape: Shape


class Walkers(NamedTuple):
    points: np.ndarray  # (n, d)
    positions: np.ndarray  # (n, d)
    white: np.ndarray  # (n, d): positions in the shape's standard coordinates
    energy: np.ndarray  # (n,)
    log_prior: np.ndarray  # (n,); for a sparse proposal, the log of its Hastings factor


class Trace(NamedTuple):
    """Where a chain writes every `thin`-th state."""

    values: np.ndarray
    energy: np.ndarray
    thin: int
    counts: np.ndarray  # states written; transitions since the last one


# One record holds every machine's scalars, so that all machines have one signature.
REGISTERS = np.dtype(
    [(name, np.int64) for name in ("adapting", "pending", "turn", "turns", "tries", "jumps", "walks", "adapted")]
    + [(name, np.float64) for name in ("step", "level", "left", "right", "at", "jumps_made", "jumps_taken")],
    align=True,
)


class Chain(NamedTuple):
    walker: Walkers
    asked: Walkers
    slots: np.ndarray  # each proposal's row in `asked`, or -1 outside the support
    vectors: np.ndarray  # (4, d) of working room; row 0 receives a gradient
    registers: np.ndarray  # (1,) of REGISTERS
    stream: np.ndarray


@kernel
def empty_walkers(count: int, dim: int) -> Walkers:
    room = (count, dim)
    return Walkers(np.zeros(room), np.zeros(room), np.zeros(room), np.zeros(count), np.zeros(count))


@kernel
def start_walkers(target: Target, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
    """Walkers at these points, or at their mirror images where the shape is folded."""
    geometry, shape = target
    walkers = empty_walkers(points.shape[0], points.shape[1])
    copy_into(walkers.positions, points)
    copy_into(walkers.energy, energy)
    for i in range(len(points)):
        lift(geometry, shape.axis, shape.thickness, stream, walkers.positions[i])
        log_prior = place(geometry, shape.thickness, walkers.positions[i], walkers.points[i])
        # A start on the wall may be outside by rounding.
        walkers.log_prior[i] = 0.0 if geometry.kind == SPARSE or log_prior == -math.inf else log_prior
        white_of(shape, walkers.positions[i], walkers.white[i])
    return walkers


@inline
def move_to(walkers: Walkers, i: int, asked: Walkers, k: int) -> None:
    copy_into(walkers.points[i], asked.points[k])
    copy_into(walkers.positions[i], asked.positions[k])
    copy_into(walkers.white[i], asked.white[k])
    walkers.energy[i], walkers.log_prior[i] = asked.energy[k], asked.log_prior[k]


@inline
def log_student(shape: Shape, white: np.ndarray) -> float:
    return -0.5 * (shape.dof + len(white)) * math.log1p(dot(white, white) / shape.dof)


@inline
def is_full(trace: Trace) -> bool:
    return trace.counts[0] == len(trace.values)


@inline
def record(trace: Trace, walker: Walkers) -> None:
    """Count one transition."""
    trace.counts[1] += 1
    if trace.counts[1] >= trace.thin and not is_full(trace):
        copy_into(trace.values[trace.counts[0]], walker.points[0])
        trace.energy[trace.counts[0]] = walker.energy[0]
        trace.counts[0], trace.counts[1] = trace.counts[0] + 1, 0
