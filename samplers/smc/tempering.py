"""The SMC loop: carry weighted particles from one target to another.

It passes through the targets exp(-base - level * difference) * prior, for a level from 0 to 1. Each stage reweights as
far as the ESS allows, resamples, and moves the particles until they are decorrelated from where they were.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers import plan
from samplers.kernels.random import new_stream
from samplers.losses.conjugate import GaussianLaw, conjugate_law
from samplers.moves.base import Sample
from samplers.moves.fit import Preconditioner
from samplers.moves.hmc import Tuning
from samplers.moves.target import Target
from samplers.priors.base import Prior
from samplers.smc.change import Change, tempered
from samplers.smc.mutation import Mutation
from samplers.smc.weights import ESS_SHARE, reweight
from samplers.starts.importance import resample

NO_MOVE = "none", "the weights have held so far"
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
    preconditioner: Preconditioner
    step: float  # of a random walk
    stream: np.ndarray
    met_forbidden: bool  # whether any target so far was seen to forbid a point
    unmixed: int = 0  # stages so far that ran out of moves
    last_move: tuple[str, str] = NO_MOVE  # its name, and the reason for it
    hmc: Tuning | None = None


class Stage(NamedTuple):
    """One stage of tempering: the share of the change reached, the ESS there, and the moves that followed."""

    level: float
    ess: float
    moves: int


def at_prior(prior: Prior, points: np.ndarray, stream: np.ndarray) -> Particles:
    """Exact draws from the prior, as particles."""
    log_weights = np.full(len(points), -math.log(len(points)))
    return Particles(points, log_weights, np.zeros(len(points)), 0.0, Preconditioner.first(prior), 1.0, stream, False)


def absorbed(particles: Particles, difference: np.ndarray) -> tuple[Particles, tuple[Stage, ...]] | None:
    """The particles after an ordinary round, whose whole change the weights can take. None if they cannot."""
    log_weights = particles.log_weights.copy()
    step, log_factor, ess = reweight(log_weights, difference, 1.0, ESS_SHARE)
    if step < 1.0:
        return None
    weighted = _reweighted(particles, log_weights, log_factor, particles.energy + difference)
    return weighted, (Stage(1.0, ess, 0),)


def _reweighted(particles: Particles, log_weights: np.ndarray, log_factor: float, energy: np.ndarray) -> Particles:
    return particles._replace(
        log_weights=log_weights,
        energy=energy,
        log_evidence=particles.log_evidence + log_factor,
        met_forbidden=particles.met_forbidden or bool(energy[energy.argmax()] == np.inf),
    )


def temper(
    prior: Prior, particles: Particles, difference: np.ndarray, change: Change
) -> tuple[Particles, tuple[Stage, ...]]:
    """The particles under the new target. `difference` is the change in energy at their present points."""
    effort = change.effort
    count = len(difference)
    rng = np.random.default_rng(particles.stream.ravel())
    law = conjugate_law(prior, change.at(1.0)) if effort.method == "auto" else None
    if law is not None:
        return _drawn_exactly(particles, law, change, rng), (Stage(1.0, count, 1),)
    level = 0.0
    base = particles.energy
    stages = list[Stage]()
    # Only moves can find mass where no particle is, so a whole new target must end with them.
    may_miss_mass = prior.hides_mass and change.is_whole_target and effort.max_moves is None
    halvings = 0
    longest = math.inf
    was_irregular = False
    earlier = ""
    while level < 1.0:
        remaining = 1.0 - level
        log_weights = particles.log_weights.copy()
        reach = min(remaining, safe_advance(difference)) if change.dropped > 0 and change.old.terms else remaining
        advance, log_factor, ess = reweight(log_weights, difference, min(reach, longest), ESS_SHARE)
        reached = 1.0 if advance == remaining else level + advance
        _check_progress(count, ess, reached, len(stages))
        weighted = _reweighted(particles, log_weights, log_factor, tempered(base, difference, reached))
        # An irregular law's last step may open a region where no particle is, which only moves can find.
        must_move = may_miss_mass or change.must_move or (was_irregular and change.replaces) or effort.lenient
        if reached == 1.0 and ess >= ESS_SHARE * count and not must_move:
            return weighted, (*stages, Stage(1.0, ess, 0))
        moved, mutation = _moved(prior, weighted, ess, change, reached, earlier, rng)
        earlier = mutation.last_move[0]
        if may_miss_mass and change.replaces and halvings < _HALVINGS and _has_shifted(weighted, moved):
            halvings = halvings + 1
            longest = advance / 2
            continue
        particles = moved
        level = reached
        halvings = 0
        longest = math.inf
        was_irregular = mutation.is_irregular
        base, difference = change.parts(particles.points, particles.energy, level)
        stages.append(Stage(level, ess, mutation.moves))
    return particles, tuple(stages)


def _moved(
    prior: Prior,
    particles: Particles,
    ess: float,
    change: Change,
    level: float,
    earlier: str,
    rng: np.random.Generator,
) -> tuple[Particles, Mutation]:
    """Resample the particles, and move them under the target at this level."""
    effort = change.effort
    count = len(particles.points)
    if effort.before_moving is not None:
        effort.before_moving(level)
    target = Target(prior, change.at(level), effort.threads, lenient=effort.lenient and level < 1)
    chosen = resample(np.exp(particles.log_weights), count, rng)
    sample = Sample(target, particles.points[chosen], particles.energy[chosen], ess, particles.preconditioner, rng)
    mutation = Mutation(
        sample, particles.step, particles.hmc, effort.max_moves, is_final=level == 1.0 and change.is_whole_target
    )
    mutation.run(effort.method, earlier, rng)
    sample = mutation.sample
    # Fair signs keep the particles a sample of the whole of a symmetric law.
    signs = rng.choice([-1.0, 1.0], (count, 1)) if change.symmetric else 1.0
    moved = Particles(
        points=sample.points * signs,
        log_weights=np.full(count, -math.log(count)),
        energy=sample.energy,
        log_evidence=particles.log_evidence,
        preconditioner=sample.preconditioner,
        step=mutation.step_size,
        stream=new_stream(rng),
        met_forbidden=particles.met_forbidden or target.met_forbidden,
        unmixed=particles.unmixed + (not mutation.mixed),
        last_move=mutation.last_move,
        hmc=mutation.hmc,
    )
    return moved, mutation


def _drawn_exactly(particles: Particles, law: GaussianLaw, change: Change, rng: np.random.Generator) -> Particles:
    points = law.draws(len(particles.points), rng)
    return particles._replace(
        points=points,
        log_weights=np.full(len(points), -math.log(len(points))),
        energy=change.at(1.0).evaluate_many(points),
        log_evidence=law.log_evidence,
        stream=new_stream(rng),
        last_move=plan.EXACT[:2],
    )


def _has_shifted(weighted: Particles, moved: Particles) -> bool:
    """Moves leave the mean energy where the weights put it, unless those missed mass. The evidence then did too."""
    weights = np.exp(weighted.log_weights)
    expected = weights[weights > 0] @ weighted.energy[weights > 0]
    error = moved.energy.std() * math.sqrt((1 + 1 / ESS_SHARE) / len(weights))
    return bool(abs(moved.energy.mean() - expected) > _MISSED * error + _NEGLIGIBLE)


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
