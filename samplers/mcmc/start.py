"""Where chains start, as `plan.py` chooses it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samplers import plan
from samplers.checks import as_array
from samplers.facts import TargetFacts
from samplers.moves.base import Sample
from samplers.moves.fit import Preconditioner, StudentFit, fit_student, squared_lengths
from samplers.moves.target import Frame, Target
from samplers.priors.base import Prior
from samplers.smc.change import Effort
from samplers.smc.population import Population
from samplers.starts.importance import Trial, refitted, resample, try_fit
from samplers.starts.modes import around, beside_neck, find_modes, laplace_fit, screened
from samplers.starts.newton import Modes
from samplers.starts.variational import variational_fit

_POINTS = 1024  # of a start: enough to tune any move, and to evaluate again if they come from an earlier result
_AROUND_NECK = 2048  # points that are screened, so that the walkers can take the best few in a hundred
_WALKERS = 64  # of the default four chains, each of which should get a start of its own


class Start(NamedTuple):
    """Equally weighted points in random order, of which the walkers take the first."""

    sample: Sample
    description: str
    on_target: bool  # whether the points follow the target already
    found: plan.Found = plan.Found()


class Init(NamedTuple):
    """The user's `init`. The points of an earlier result come with their weights, and their energy under it."""

    points: np.ndarray
    weights: np.ndarray | None = None
    energy: np.ndarray | None = None


def checked_init(prior: Prior, init: Any, chains: int, rng: np.random.Generator) -> Init:
    if not isinstance(init, Init):
        shape = (prior.dim,) if np.ndim(init) == 1 else (chains, prior.dim)
        points = np.array(np.broadcast_to(as_array("init", init, shape), (chains, prior.dim)), order="C")
        if not (inside := prior.contains(points)).all():
            raise ValueError(f"the init of chain {inside.argmin()} lies outside the prior, {prior!r}")
        return Init(points)
    points, weights, energy = init
    assert weights is not None and energy is not None
    if points.shape[1] != prior.dim:
        raise ValueError(f"init has {points.shape[1]} coordinates, but the prior has {prior.dim}")
    kept = rng.permutation(len(points))[:_POINTS]
    kept = kept[prior.contains(points[kept]) & (weights[kept] > 0)]
    if not len(kept):
        raise ValueError(f"the points of init lie outside the prior, {prior!r}")
    return Init(points[kept], weights[kept], energy[kept])


def anywhere(target: Target, init: Init | None, count: int, rng: np.random.Generator) -> Start:
    """For a move that needs no start near the posterior."""
    if target.gaussian_law is not None:
        start = _unfitted(target, target.gaussian_law.mean[None], "none is needed", rng)
    elif init is None:
        start = _unfitted(target, target.prior.scattered(count, rng), "random points", rng)
    else:
        start = _unfitted(target, init.points, "your init", rng)
    start.sample.effective = 0.0  # they tell nothing of the law
    return start


def find_start(target: Target, init: Init | None, rng: np.random.Generator) -> Start:
    facts = TargetFacts(target)
    if init is not None:
        given = _from_points(target, init, rng) if init.weights is None else _from_earlier(target, init, rng)
        if given.on_target or not plan.ignores_init(facts):
            return given
    ways: dict[str, Callable[..., Start | None]] = {
        "tempering": _tempered,
        "screening": _screened,
        "variational": _variational,
        "modes": _from_modes,
    }
    return next(filter(None, (ways[name](target, rng) for name in plan.starts(facts))))


def _screened(target: Target, rng: np.random.Generator) -> Start:
    """A point stands for a volume that grows with its size. The densest ones alone would lie in a funnel's neck."""
    points, energy, _ = screened(target.made_lenient(), plan.screened_points(TargetFacts(target)), rng)
    log_volumes = 0.5 * target.prior.dim * np.log(squared_lengths(points) + 1e-300)
    best = np.argsort(energy - target.prior.log_density(points) - log_volumes, kind="stable")[:_WALKERS]
    return _unfitted(target, points[rng.permutation(best)], "the best of some random points", rng)


def _variational(target: Target, rng: np.random.Generator) -> Start | None:
    """None unless a trial of its proposals bears it out."""
    fit = variational_fit(target)
    if fit is None or not plan.follows_target(
        (trial := try_fit(target.made_lenient(), fit, plan.FIRST_TRIAL, rng)).outcome
    ):
        return None
    return _from_trial(target, trial, "importance sampling from the variational Gaussian", rng)


def _from_modes(target: Target, rng: np.random.Generator) -> Start:
    lenient = target.made_lenient()
    facts = TargetFacts(target)
    effort = plan.screened_points(facts), plan.newton_starts(facts), plan.scans_plateaus(facts)
    frame, modes = find_modes(lenient, *effort, rng)
    if modes.in_neck[0]:
        return _avoiding_neck(target, frame, modes, rng)
    trial = _best_trial(lenient, laplace_fit(lenient, frame, modes, rng), rng)
    count = len(modes.free)
    if count == 1 and plan.follows_target(trial.outcome):
        return _from_trial(target, trial, "importance sampling around the one mode that Newton's method found", rng)

    found = "the one mode" if count == 1 else f"each of the {count} modes"
    description = f"points around {found} that Newton's method found"
    parts = []
    share = _POINTS // count
    if plan.should_temper(facts, count, trial.outcome):
        tempered = _tempered(target, rng)
        if count == 1:
            return tempered
        # The particles weigh the modes. A few points at each still cover one that tempering has missed.
        description += " and particles tempered from the prior"
        parts = [tempered.sample.points]
        share = share // 8
    parts += [around(frame, modes, k, max(share, 2 * target.prior.dim), rng) for k in range(count)]
    points = rng.permutation(np.vstack(parts))
    start = _unfitted(target, points[lenient.evaluate(points) < np.inf], description, rng)
    if count == 1:
        start.sample.fit = trial.fit
    return start._replace(found=plan.Found(count))


def _avoiding_neck(target: Target, frame: Frame, neck: Modes, rng: np.random.Generator) -> Start:
    if plan.tempers_funnel(TargetFacts(target)):
        start = _tempered(target, rng)
    elif len(points := beside_neck(target.made_lenient(), frame, neck, _AROUND_NECK, rng)):
        start = _unfitted(target, rng.permutation(points[:_WALKERS]), "the best of some random points", rng)
    else:
        start = _screened(target, rng)
    description = f"{start.description}, since Newton's method led into a funnel's neck"
    return start._replace(description=description, found=plan.Found(has_neck=True))


def _unfitted(target: Target, points: np.ndarray, description: str, rng: np.random.Generator) -> Start:
    """From points that do not follow the target."""
    sample = Sample(target, points, target.evaluate(points), len(points), Preconditioner.first(target.prior), rng)
    return Start(sample, description, on_target=False)


def _best_trial(target: Target, fit: StudentFit, rng: np.random.Generator) -> Trial:
    """Refit the Student-t to its own weighted proposals while that gains, and then try its tails."""
    facts = TargetFacts(target)
    trials = [try_fit(target, fit, plan.FIRST_TRIAL, rng)]
    while plan.is_worth_refitting(facts, [trial.outcome for trial in trials]):
        trials.append(try_fit(target, refitted(target, trials[-1], rng), plan.LATER_TRIAL, rng))
    if plan.must_try_tails(trials[-1].outcome, trials[-1].fit.frame.keeps_light_tails(target)):
        fit = refitted(target, trials[-1], rng) if len(trials) > 1 else fit
        trials.append(try_fit(target, fit, plan.TRIAL_OF_TAILS, rng))
        if plan.misses_tails(trials[-1].outcome):
            trials.append(try_fit(target, refitted(target, trials[-1], rng), plan.TRIAL_OF_TAILS, rng))
    last = trials[-1]
    if not plan.follows_target(last.outcome):
        return max(trials, key=lambda trial: trial.outcome.acceptance)
    # The last trial may have ended the search by a lucky miss of the tails.
    alike = [trial.outcome for trial in trials[-2:] if len(trial.weights) == len(last.weights)]
    thin = max(one.thin for one in alike)
    largest_weight = max(one.largest_weight for one in alike)
    return last._replace(outcome=plan.Trial(last.outcome.acceptance, thin, largest_weight))


def _from_trial(target: Target, trial: Trial, description: str, rng: np.random.Generator) -> Start:
    effective = 1 / (trial.weights @ trial.weights)
    points, energy = trial.resampled(min(_POINTS, len(trial.weights)), rng)
    sample = Sample(target, points, energy, effective, trial.fit.preconditioner, rng)
    sample.fit = trial.fit
    return Start(sample, description, True, plan.Found(trial=trial.outcome))


def _tempered(target: Target, rng: np.random.Generator) -> Start:
    population = Population.from_prior(target.prior, plan.tempered_particles(TargetFacts(target)), rng)
    particles = population.tempered(target.energy, Effort(target.threads, lenient=True)).particles
    weights = np.exp(particles.log_weights)
    chosen = rng.permutation(resample(weights, len(weights), rng))
    points = particles.points[chosen]
    energy = particles.energy[chosen]
    sample = Sample(target, points, energy, 1 / (weights @ weights), particles.preconditioner, rng)
    return Start(sample, f"{len(weights):,} particles tempered from the prior", on_target=True)


def _from_points(target: Target, init: Init, rng: np.random.Generator) -> Start:
    start = _unfitted(target, init.points, "your init", rng)
    if start.sample.energy.max() == np.inf:
        raise ValueError(f"the loss is +inf at the init of chain {start.sample.energy.argmax()}")
    if target.prior.connected:  # so few points tell nothing of the law's shape
        tuning, factor = Preconditioner.first(target.prior)
        frame = start.sample.frame._replace(tuning=tuning)
        start.sample.frame = frame
        start.sample.fit = StudentFit(frame, frame.to_free(init.points, rng).mean(axis=0), factor)
    return start


def _from_earlier(target: Target, init: Init, rng: np.random.Generator) -> Start:
    """Reweighted to the new posterior if that is near. Otherwise the points are a mere start, for a full warm-up."""
    assert init.weights is not None
    energy = target.evaluate(init.points)
    if not (allowed := energy < np.inf).any():
        raise ValueError("the loss is +inf at all the points of init")
    log_weights = np.log(init.weights) + init.energy - energy
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    effective = 1 / (weights @ weights)
    description = "the points of your init"
    facts = TargetFacts(target)
    if not plan.is_near(facts, effective, len(weights), _WALKERS):
        return _unfitted(target, init.points[allowed], description, rng)
    previous = Preconditioner.first(target.prior)
    if not plan.must_temper(facts) and facts.connected:
        fit = fit_student(target, init.points, weights, effective, previous, rng)
        trial = _best_trial(target.made_lenient(), fit, rng)
        if plan.follows_target(trial.outcome):
            return _from_trial(target, trial, f"importance sampling around {description}", rng)
    chosen = rng.permutation(resample(weights, len(weights), rng))
    return Start(Sample(target, init.points[chosen], energy[chosen], effective, previous, rng), description, True)
