"""Proposals that are reversible for the fitted Student-t, and so are accepted on the ratio target/t.

A jump is an independent draw from the t. A walk is a preconditioned Crank-Nicolson step,

    w' = sqrt(1 - step^2) w + step sqrt(Z) e,

with the t's scale Z drawn given w (Kamatani 2017). It shrinks to a random walk as the step does.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements
from samplers._numba.lanes import LANES, load_first, store_first, view
from samplers._numba.maths import log
from samplers.kernels.linalg import blend, dot, shifted_product
from samplers.kernels.random import fill_gamma, fill_normal
from samplers.moves.base import Schedule, Walkers
from samplers.moves.metropolis import JUMP, Cycle, Metropolis, keep_inside, propose
from samplers.moves.shape import Shape, factor_columns


class StudentProposal(NamedTuple):
    geometry: Any
    shape: Shape
    columns: np.ndarray  # of the shape's factor


@implements(propose, StudentProposal)
def _propose(
    proposal: StudentProposal, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    shape = proposal.shape
    dim = len(shape.mean)
    tries = len(slots) // len(walkers.points)
    kept = math.sqrt(1.0 - step * step)
    fill_normal(stream, asked.white[: len(slots)])
    gammas = asked.energy[: len(slots)]  # the energies come later
    fill_gamma(stream, 0.5 * (shape.dof if step == JUMP else shape.dof + dim), gammas)
    # Each pass ends before the next reads its rows: a vector load waits long for numbers that were just stored.
    for k in range(len(slots)):
        old = walkers.white[k // tries]
        scale = 0.5 * (shape.dof if step == JUMP else shape.dof + dot(old, old)) / gammas[k]
        blend(asked.white[k], step * math.sqrt(scale), kept, old)
    for k in range(len(slots)):
        shifted_product(shape.mean, proposal.columns, asked.white[k], asked.positions[k])
        asked.log_base[k] = dot(asked.white[k], asked.white[k])
    for start in range(0, len(slots), LANES):
        distances, left = view(asked.log_base, start), len(slots) - start
        store_first(distances, left, 0.5 * (shape.dof + dim) * log(1.0 + load_first(distances, left) / shape.dof))
    return keep_inside(proposal.geometry, shape.axis, asked, slots)


class StudentMetropolis(Metropolis):
    def schedule(self, fitted: bool) -> Schedule:
        return Schedule(self.window(), 1 if fitted else self.prior.dim, self.max_thin())

    def first_cycle(self, fitted: bool) -> Cycle:
        """Jumps from a shape that does not fit yet are wasted."""
        return Cycle(32, 16) if fitted else Cycle(2, 32)

    def target(self, shape: Shape) -> StudentProposal:
        return StudentProposal(self.prior.with_thickness(shape.thickness), shape, factor_columns(shape))

    def walkers(self, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
        walkers = super().walkers(shape, points, energy, stream)
        distances = np.einsum("ij,ij->i", walkers.white, walkers.white)
        log_student = -0.5 * (shape.dof + self.prior.dim) * np.log1p(distances / shape.dof)
        return walkers._replace(log_base=walkers.log_base - log_student)
