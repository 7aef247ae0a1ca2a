"""The SMC loop: carry weighted particles from one target to another.

It passes through the targets exp(-base - level * difference) * prior, for a level from 0 to 1. Each stage reweights as
far as the ESS allows, resamples, and moves the particles until they have forgotten where they were.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.random import normals
from samplers.losses.conjugate import GaussianLaw, conjugate_law
from samplers.moves.metropolis import JUMP
from samplers.moves.shape import Shape, fit_shape, prior_shape
from samplers.priors.base import Prior
from samplers.smc.change import Change, tempered
from samplers.smc.mutation import Swarm, mutate
from samplers.smc.weights import ESS_SHARE, LAST_SHARE, absorb, resample, reweight

MAX_STAGES = 2000  # each roughly halves the volume, and float64 has no room for more
_WIDENING = 1.0  # the most that a stage towards a wider law adds to a log weight
_HALVINGS = 3  # of one step, whose moves found mass that the weights had missed
_MISSED = 4.0  # standard errors, by which the moves shift the mean energy
_NEGLIGIBLE = 0.01  # nats
_LONG_LOWER_TAIL = -0.6  # the skewness of a change in energy that marks it as one towards a wider law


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
    unmixed: int = 0  # stages so far that ran out of moves
    rough: bool = False  # whether any stage so far met a law that one bell does not cover


class Stage(NamedTuple):
    """One stage of tempering: the share of the change reached, the ESS there, and the moves that followed."""

    level: float
    ess: float
    moves: int


def at_prior(prior: Prior, points: np.ndarray, stream: np.ndarray) -> Particles:
    """Exact draws from the prior, as particles."""
    log_weights = np.full(len(points), -math.log(len(points)))
    return Particles(points, log_weights, np.zeros(len(points)), 0.0, prior_shape(prior), JUMP, stream, False)


def absorbed(particles: Particles, difference: np.ndarray) -> tuple[Particles, tuple[Stage, ...]] | None:
    """What `temper` would give for a change that the weights can take as they are, in one kernel. Otherwise None."""
    points, old_log_weights, old_energy, log_evidence, shape, step, stream, *history = particles
    log_weights, energy = np.empty(len(points)), np.empty(len(points))
    log_factor, ess = absorb(old_log_weights, old_energy, difference, log_weights, energy)
    if not ess >= ESS_SHARE * len(points):
        return None
    reweighted = Particles(points, log_weights, energy, log_evidence + log_factor, shape, step, stream, *history)  # type: ignore[arg-type]
    return reweighted, (Stage(1.0, ess, 0),)


def temper(
    prior: Prior, particles: Particles, difference: np.ndarray, change: Change
) -> tuple[Particles, tuple[Stage, ...]]:
    """The particles under the new target. `difference` is the change in energy at their present points."""
    law = conjugate_law(prior, change.at(1.0))
    if law is not None:
        return _drawn_exactly(particles, law, change), (Stage(1.0, len(difference), 1),)
    swarm = Swarm(particles.points, particles.energy, difference, particles.step)
    log_weights = particles.log_weights.copy()
    log_evidence, shape, stream = particles.log_evidence, particles.shape, particles.stream
    met_forbidden, unmixed, rough = particles.met_forbidden, particles.unmixed, particles.rough
    count = len(log_weights)
    level = 0.0
    stages: list[Stage] = []
    # Only moves can find mass where no particle is, so a whole new target must end with them.
    wary = prior.hides_mass and (change.replaces or not change.old.terms) and change.effort.max_moves is None
    halvings, longest = 0, math.inf
    while level < 1.0:
        before = level, log_evidence, log_weights.copy()
        met_forbidden = met_forbidden or bool(swarm.difference.max() == np.inf)
        room = 1.0 - level
        reach = min(room, safe_advance(swarm.difference)) if change.dropped > 0 and change.old.terms else room
        advance, log_factor, ess = reweight(log_weights, swarm.difference, min(reach, longest), ESS_SHARE, LAST_SHARE)
        level = 1.0 if advance == room else level + advance
        log_evidence += log_factor
        _check_progress(count, ess, level, len(stages))
        # A rough law's last step may open a region where no particle is, which only moves can find.
        must_move = wary or change.must_move or (swarm.rough and change.replaces)
        if level == 1.0 and ess >= ESS_SHARE * count and not must_move:
            stages.append(Stage(level, ess, 0))
            break
        if change.effort.before_moving is not None:
            change.effort.before_moving(level)
        stream = stream.copy()
        weights = np.exp(log_weights)
        shape = fit_shape(prior, swarm.points, weights, ess, change.symmetric, shape, stream)
        chosen = resample(weights, count, stream)
        resampled = Swarm(swarm.points.take(chosen, axis=0), swarm.base[chosen], swarm.difference[chosen], swarm.step)
        may_halve = wary and change.replaces and halvings < _HALVINGS
        expected = tempered(resampled.base, resampled.difference, level).mean() if may_halve else math.nan
        mutated = mutate(prior, shape, resampled, change, level, stream)
        if may_halve and _has_shifted(expected, mutated, level):
            (level, log_evidence, log_weights), halvings, longest = before, halvings + 1, advance / 2
            continue
        swarm, halvings, longest = mutated, 0, math.inf
        if change.symmetric:  # fair signs, so that the particles stay a sample of the whole symmetric law
            swarm.points[:] *= np.copysign(1.0, normals(stream, (count, 1)))
        met_forbidden = met_forbidden or swarm.met_forbidden
        rough = rough or swarm.rough
        unmixed += not swarm.mixed
        log_weights[:] = -math.log(count)
        stages.append(Stage(level, ess, swarm.moves))
    energy = swarm.base + swarm.difference
    moved = Particles(
        swarm.points, log_weights, energy, log_evidence, shape, swarm.step, stream, met_forbidden, unmixed, rough
    )
    return moved, tuple(stages)


def _drawn_exactly(particles: Particles, law: GaussianLaw, change: Change) -> Particles:
    count, stream = len(particles.points), particles.stream.copy()
    points = law.draws(count, stream)
    return particles._replace(
        points=points,
        log_weights=np.full(count, -math.log(count)),
        energy=change.at(1.0).evaluate_many(points),
        log_evidence=law.log_evidence,
        stream=stream,
    )


def _has_shifted(expected: float, swarm: Swarm, level: float) -> bool:
    """Moves leave the mean energy where the weights put it, unless those missed mass. The evidence then did too."""
    energy = tempered(swarm.base, swarm.difference, level)
    error = energy.std() * math.sqrt((1 + 1 / ESS_SHARE) / len(energy))
    return bool(abs(energy.mean() - expected) > _MISSED * error + _NEGLIGIBLE)


def _check_progress(count: int, ess: float, level: float, stages: int) -> None:
    if ess == 0:
        raise ValueError(f"the loss is +inf at all {count} particles: use more, a smaller prior, or MCMC with init")
    if stages == MAX_STAGES:
        raise ValueError(
            f"tempering reached only {level:.3g} of the rate in {MAX_STAGES} stages: the posterior is too "
            "concentrated for float64, or the loss is noisy or unbounded below. Lower the rate or rescale the loss"
        )


def safe_advance(difference: np.ndarray) -> float:
    """Towards a wider law, the largest weights lie where no particle is, and the ESS does not show it.

    The change in energy then has a long lower tail, which limits the step instead.
    """
    finite = difference[np.isfinite(difference)]
    if not len(finite):
        return math.inf
    centred = finite - finite.mean()
    if not centred.min() < 0:
        return math.inf
    scaled = centred / np.abs(centred).max()
    skewness = np.mean(scaled**3) / np.mean(scaled**2) ** 1.5
    return -_WIDENING / centred.min() if skewness < _LONG_LOWER_TAIL else math.inf
