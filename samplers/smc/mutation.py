"""Moving resampled particles until they have forgotten where they were."""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.blocks import in_blocks, out_of_blocks
from samplers.kernels.jit import lean_kernel
from samplers.kernels.lanes import LANES
from samplers.losses.energy import Energy
from samplers.losses.quadratic import QuadraticLoss
from samplers.moves.approximation import Approximation, can_approximate, has_expansion
from samplers.moves.base import Move, Walkers, room_like
from samplers.moves.choice import metropolis_for
from samplers.moves.metropolis import JUMP, OUTSIDE, accept_each, propose_all, tuned_step
from samplers.moves.quadratic import sweep_blocks, truncated_gaussian
from samplers.moves.shape import Shape
from samplers.moves.surrogate import Surrogate, surrogate_law
from samplers.priors.base import Prior
from samplers.smc.change import Change, tempered

# The correlation with their starts at which particles have moved enough. The proposal is fitted to those starts, so
# what is left of them biases the log evidence upwards.
_FORGOTTEN = 0.03
_ENERGY_FORGOTTEN = 0.25  # the same for the energy, whose one correlation is noisier than the mean of many
_QUICK = 10  # moves; particles that need more lag behind the target, and must lose all correlation in the energy
_OVERTIME = 3  # times the usual limit, while the energy alone is still correlated
_GOOD_JUMPS = 0.65  # an acceptance rate at which some six jumps suffice, and a surrogate is not worth its making
_CHEAP = 1e-6  # seconds a point. Above it, the moves that a surrogate saves pay for its making
_GAUSSIAN_SWEEPS = 3  # one leaves no correlation in the points, but a third of that in the energy
_SHORT = 0.4  # every other walk is this much shorter


class Swarm(NamedTuple):
    """Equally weighted particles in the middle of a change of target."""

    points: np.ndarray
    base: np.ndarray
    difference: np.ndarray
    step: float
    moves: int = 0
    met_forbidden: bool = False


def mutate(prior: Prior, shape: Shape, swarm: Swarm, change: Change, level: float, stream: np.ndarray) -> Swarm:
    """The swarm after moves that leave the target at this level invariant. Its arrays may be overwritten."""
    quadratic = change.as_convex_quadratic(level, prior.dim) if prior.sweepable else None
    if quadratic is not None:
        points, moves = _by_sweeps(prior, shape, swarm.points, quadratic, change.effort.max_moves, stream)
        return Swarm(points, *change.energies(points, level), swarm.step, moves)
    metropolis, energy = metropolis_for(prior), change.at(level)
    if can_approximate(prior, energy):
        jumps_serve = False
        if _is_cheap(energy):
            jumped = _by_metropolis(metropolis, shape, swarm._replace(step=JUMP), change, level, stream, _GOOD_JUMPS)
            if jumped.moves > 1:
                return jumped
            swarm, jumps_serve = jumped._replace(step=swarm.step), jumped.step == JUMP
        move = Surrogate(prior)
        move.refit(energy, swarm.points, tempered(swarm.base, swarm.difference, level), shape)
        if move.is_nearly_exact if jumps_serve else move.is_close:
            moved = _by_metropolis(move, shape, swarm._replace(step=move.first_step()), change, level, stream)
            return moved._replace(step=swarm.step)
    return _by_metropolis(metropolis, shape, swarm, change, level, stream)


def _is_cheap(energy: Energy) -> bool:
    """By costs that are computed, and never timed, so that the draws do not depend on the clock."""
    return has_expansion(energy) and sum(term.loss.cost or math.inf for term in energy.terms) < _CHEAP


def _by_metropolis(
    move: Move, shape: Shape, swarm: Swarm, change: Change, level: float, stream: np.ndarray, needed: float = 0.0
) -> Swarm:
    """It gives up after the first move if that is accepted at a rate under `needed`."""
    prior = move.prior
    base, difference, step = swarm.base, swarm.difference, swarm.step
    proposal = move.target(shape)
    walkers = move.walkers(shape, swarm.points, tempered(base, difference, level), stream)
    start = walkers._replace(white=walkers.white.copy(), energy=walkers.energy.copy())
    asked = room_like(walkers, len(base))
    slots = np.empty(len(base), np.int64)
    moves, met_forbidden = swarm.moves, swarm.met_forbidden
    # A support changes too rarely for a correlation to say when it has mixed, so sparse moves run to the usual limit.
    limit = change.effort.max_moves or _usual_limit(prior.dim) * (1 if prior.sparse else _OVERTIME)
    for moves in range(swarm.moves + 1, limit + 1):
        # In a corner of the support, a step that suits most particles strands those nearest the corner.
        short = step < JUMP and moves % 2 == 0
        inside = propose_all(proposal, walkers, asked, slots, _SHORT * step if short else step, stream)
        new_base, new_difference = change.energies(asked.points[:inside], level)
        asked.energy[:inside] = tempered(new_base, new_difference, level)
        met_forbidden = met_forbidden or bool((asked.energy[:inside] == np.inf).any())
        acceptance = accept_each(walkers, asked, slots, stream) / len(slots)
        step = tuned_step(step, acceptance)
        taken = slots != OUTSIDE
        base[taken] = new_base[slots[taken]]
        difference[taken] = new_difference[slots[taken]]
        if (moves == 1 and acceptance < needed) or (not prior.sparse and _has_mixed(start, walkers, moves)):
            break
    return Swarm(walkers.points, base, difference, step, moves, met_forbidden)


def _by_sweeps(
    prior: Prior, shape: Shape, points: np.ndarray, loss: QuadraticLoss, max_moves: int | None, stream: np.ndarray
) -> tuple[np.ndarray, int]:
    """The moved points, and the sweeps made."""
    if prior.uniform:
        axes = shape.factor.T if len(shape.factor) == prior.dim else np.empty((0, prior.dim))
        law = truncated_gaussian(loss.A, loss.b, prior.wall, axes)
    else:
        law = surrogate_law(prior, Approximation(np.zeros(prior.dim), -loss.b, loss.A, 0.0, 0.0))
    least = 1 if prior.uniform else _GAUSSIAN_SWEEPS
    blocks = in_blocks(points)
    gradient = np.empty((prior.dim, LANES))
    for moves in range(1, 1 + (max_moves or _usual_limit(prior.dim))):
        sweep_blocks(law, blocks, gradient, stream)
        moved = out_of_blocks(blocks, len(points))
        if moves >= least and correlation(points, moved) < _FORGOTTEN:
            break
    return moved, moves


def _usual_limit(dim: int) -> int:
    """A random walk forgets its start in a number of steps that grows as the dimension."""
    return min(30 + 5 * dim, 400)


def _has_mixed(start: Walkers, now: Walkers, moves: int) -> bool:
    """Past the usual limit, only the energy's correlation keeps the particles moving."""
    if moves < 2:
        return False
    if moves < _usual_limit(start.white.shape[1]) and correlation(start.white, now.white) > _FORGOTTEN:
        return False
    allowed = _ENERGY_FORGOTTEN if moves <= _QUICK else 0.0
    return correlation(start.energy.reshape(-1, 1), now.energy.reshape(-1, 1)) < allowed


@lean_kernel
def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The mean over columns of the correlation between two states of a population."""
    count, dim = first.shape
    summed = 0.0
    columns = 0
    for j in range(dim):
        a = b = aa = bb = ab = 0.0
        for i in range(count):
            u = first[i, j] - first[0, j]
            v = second[i, j] - second[0, j]
            a += u
            b += v
            aa += u * u
            bb += v * v
            ab += u * v
        if bb > 0.0:  # copies of one start have no correlation to measure, and count as unmixed
            summed += (count * ab - a * b) / math.sqrt((count * aa - a * a) * (count * bb - b * b)) if aa else 1.0
            columns += 1
    return summed / columns if columns else 0.0
