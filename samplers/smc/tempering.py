"""The SMC loop: carry weighted particles from one target to another.

It passes through the targets exp(-base - level * change) * prior, for a level from 0 to 1. Each stage reweights as far
as the ESS allows, resamples, and moves the particles until they have forgotten where they were.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import lean_kernel
from samplers.kernels.lanes import LANES
from samplers.kernels.random import new_stream, uniform
from samplers.losses.energy import Energy
from samplers.losses.linear import QuadraticLoss, in_blocks
from samplers.moves.metropolis import JUMP, accept_each, memory, propose, tuned_step
from samplers.moves.quadratic import make_bowl, sweep_blocks
from samplers.moves.shape import Shape, fit_shape, prior_shape
from samplers.moves.state import Target, Walkers, empty_walkers, start_walkers
from samplers.priors.geometry import BALL, SPARSE, Geometry
from samplers.priors.laws import Prior
from samplers.smc.weights import ESS_SHARE, resample, reweight

MAX_STAGES = 2000
# The correlation with their starts at which particles have moved enough. The proposal is fitted to those starts, so
# what is left of them biases the log evidence upwards.
_FORGOTTEN = 0.03
_SHORT = 0.4  # every other walk is this much shorter
_QUICK = 10  # moves; particles that need more lag behind the target, and are held to a stricter test
_WIDENING = 1.0  # the most that a stage towards a wider law adds to a log weight


class Particles(NamedTuple):
    """Never changed in place, so that a failed update leaves nothing half-done."""

    points: np.ndarray
    log_weights: np.ndarray
    energy: np.ndarray
    log_evidence: float
    shape: Shape
    step: float
    stream: np.ndarray
    met_forbidden: bool  # whether any target so far was seen to forbid a point


class Stage(NamedTuple):
    """One stage of tempering: the share of the change reached, the ESS there, and the moves that followed."""

    level: float
    ess: float
    moves: int


class Change(NamedTuple):
    """A change of target: `new` is added to the energy `old`, or replaces it."""

    old: Energy
    new: Energy
    replaces: bool = False
    threads: int = 1
    max_moves: int | None = None
    before_moving: Callable[[float], None] | None = None  # told the level

    @property
    def symmetric(self) -> bool:
        return self.new.symmetric and (self.old.symmetric or not self.old.terms)

    def energies(self, points: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The base and the change. At level 1 only their sum counts, so a replaced energy is not evaluated."""
        new = self.new.evaluate_many(points, self.threads)
        if self.replaces and level == 1.0:
            return np.zeros(len(points)), new
        old = self.old.evaluate_many(points, self.threads)
        return old, new - np.where(old == np.inf, 0.0, old) if self.replaces else new

    def as_bowl(self, level: float, dim: int) -> QuadraticLoss | None:
        """The energy at this level, if it is a convex quadratic."""
        new = self.new.as_quadratic(dim)
        old = None if new is None else self.old.as_quadratic(dim)
        whole = None if old is None else old.merge(1.0 - level * self.replaces, new, level)
        return whole if whole is not None and whole._is_convex() else None


def from_prior(prior: Prior, count: int, rng: np.random.Generator) -> Particles:
    stream = new_stream(rng)
    return at_prior(prior, prior.sample(count, rng=rng), stream)


def at_prior(prior: Prior, points: np.ndarray, stream: np.ndarray) -> Particles:
    log_weights = np.full(len(points), -math.log(len(points)))
    return Particles(points, log_weights, np.zeros(len(points)), 0.0, prior_shape(prior._geometry), JUMP, stream, False)


def temper(
    geometry: Geometry, particles: Particles, first: np.ndarray, change: Change
) -> tuple[Particles, list[Stage]]:
    """The particles under the new target. `first` is the change in energy at their present points."""
    points, log_weights, base, log_evidence, shape, step, stream, met_forbidden = particles
    log_weights, difference, level = log_weights.copy(), first, 0.0
    stages: list[Stage] = []
    while level < 1.0:
        met_forbidden = met_forbidden or bool(difference.max() == np.inf)
        room = 1.0 - level
        reach = min(room, safe_advance(difference)) if change.replaces and change.old.terms else room
        advance, log_factor, ess = reweight(log_weights, difference, reach)
        level, log_evidence, moves = 1.0 if advance == room else level + advance, log_evidence + log_factor, 0
        if ess == 0:
            raise ValueError(
                f"the loss is +inf at all {len(points)} particles: use more, a smaller prior, or MCMC with init"
            )
        if len(stages) == MAX_STAGES:
            raise ValueError(
                f"tempering reached only {level:.3g} of the rate in {MAX_STAGES} stages: the posterior is too "
                "concentrated for float64, or the loss is noisy or unbounded below. Lower the rate or rescale the loss"
            )
        if level < 1.0 or ess < ESS_SHARE * len(points):
            if change.before_moving is not None:
                change.before_moving(level)
            stream, weights = stream.copy(), np.exp(log_weights)
            shape = fit_shape(geometry, points, weights, ess, change.symmetric, shape, stream)
            chosen = resample(weights, len(points), stream)
            target, points, base, difference = Target(geometry, shape), points[chosen], base[chosen], difference[chosen]
            if geometry.kind == BALL and (bowl := change.as_bowl(level, points.shape[1])) is not None:
                points, moves = _sweep(target, points, bowl, change.max_moves, stream)
                base, difference = change.energies(points, level)
            else:
                walkers = start_walkers(target, points, _tempered(base, difference, level), stream)
                step, moves, hit = _move(target, walkers, base, difference, level, change, step, stream)
                points, met_forbidden = walkers.points, met_forbidden or hit
            if change.symmetric:
                _unfold(points, stream)
            log_weights[:] = -math.log(len(points))
        stages.append(Stage(level, ess, moves))
    return Particles(points, log_weights, base + difference, log_evidence, shape, step, stream, met_forbidden), stages


def safe_advance(difference: np.ndarray) -> float:
    """Towards a wider law, the largest weights lie where no particle is, and the ESS does not show it.

    The change in energy then has a long lower tail, which limits the step instead.
    """
    centred = difference[np.isfinite(difference)]
    centred = centred - centred.mean() if len(centred) else centred
    if not len(centred) or not centred.min() < 0:
        return math.inf
    scaled = centred / np.abs(centred).max()
    return -_WIDENING / centred.min() if np.mean(scaled**3) < -0.6 * np.mean(scaled**2) ** 1.5 else math.inf


def _tempered(base: np.ndarray, difference: np.ndarray, level: float) -> np.ndarray:
    return base + (level * difference if level else np.where(difference == np.inf, np.inf, 0.0))


def _move(
    target: Target,
    walkers: Walkers,
    base: np.ndarray,
    difference: np.ndarray,
    level: float,
    change: Change,
    step: float,
    stream: np.ndarray,
) -> tuple[float, int, bool]:
    """Move walkers, base and difference in place. Returns the step, the moves made, and whether +inf was met."""
    count, dim = walkers.points.shape
    asked, slots, start = empty_walkers(count, dim), np.empty(count, np.int64), walkers.white.copy()
    start_energy, met_forbidden = walkers.energy.copy(), False
    sparse = target.geometry.kind == SPARSE
    # A support changes too rarely for a correlation to say when it has mixed, so sparse moves run to a lower limit.
    for move in range(1, 1 + (change.max_moves or _move_limit(dim) * (1 if sparse else 3))):
        # In a corner of the support, a step that suits most particles strands those nearest the corner.
        short = step < JUMP and move % 2 == 0
        inside = propose(target, walkers, asked, slots, _SHORT * step if short else step, stream)
        new_base, new_difference = change.energies(asked.points[:inside], level)
        asked.energy[:inside] = _tempered(new_base, new_difference, level)
        met_forbidden = met_forbidden or bool((asked.energy[:inside] == np.inf).any())
        step = tuned_step(step, accept_each(target, walkers, asked, slots, stream) / count)
        taken = slots >= 0
        base[taken], difference[taken] = new_base[slots[taken]], new_difference[slots[taken]]
        if not sparse and _has_mixed(start, start_energy, walkers, move):
            break
    return step, move, met_forbidden


def _sweep(
    target: Target, points: np.ndarray, loss: QuadraticLoss, max_moves: int | None, stream: np.ndarray
) -> tuple[np.ndarray, int]:
    """The moved points, and the sweeps made, for a convex quadratic energy on a ball."""
    (geometry, shape), (count, dim) = target, points.shape
    axes = np.ascontiguousarray(shape.factor.T) if len(shape.factor) == dim else np.empty((0, dim))
    bowl, blocks = make_bowl(loss.A, loss.b, geometry.weights, geometry.radius, axes), in_blocks(points)
    for move in range(1, 1 + (max_moves or _move_limit(dim))):  # noqa: B007
        sweep_blocks(bowl, blocks, np.empty((dim, LANES)), stream)
        moved = np.ascontiguousarray(blocks.transpose(0, 2, 1).reshape(-1, dim)[:count])
        if memory(points, moved) < _FORGOTTEN:
            break
    return moved, move


def _move_limit(dim: int) -> int:
    return min(30 + 5 * dim, 400)


def _has_mixed(start: np.ndarray, start_energy: np.ndarray, walkers: Walkers, moves: int) -> bool:
    """Past the usual limit, only the energy's memory keeps the particles moving."""
    if moves < 2 or (moves < _move_limit(start.shape[1]) and memory(start, walkers.white) > _FORGOTTEN):
        return False
    return memory(start_energy.reshape(-1, 1), walkers.energy.reshape(-1, 1)) < (0.25 if moves <= _QUICK else 0.0)


@lean_kernel
def _unfold(points: np.ndarray, stream: np.ndarray) -> None:
    """Give each point a fair sign, so that the particles stay a sample of the whole symmetric law."""
    for i in range(len(points)):
        if uniform(stream) < 0.5:
            for j in range(points.shape[1]):
                points[i, j] = -points[i, j]
