"""Where chains start."""

from typing import Any, NamedTuple

import numpy as np

from samplers.checks import as_array
from samplers.kernels.random import new_stream
from samplers.losses.energy import Energy, Term
from samplers.losses.function import FunctionLoss
from samplers.losses.rows import RowLoss
from samplers.mcmc.descent import descend, gaussian_fit
from samplers.mcmc.jumps import Jumps, try_jumps
from samplers.moves.approximation import can_approximate
from samplers.moves.base import Sample
from samplers.moves.choice import suits_jumps
from samplers.moves.cover import may_be_rough
from samplers.moves.shape import MAX_DENSE, Shape, fit_shape, folded, gaussian_shape, prior_shape
from samplers.priors.base import Prior
from samplers.results.cloud import Cloud
from samplers.results.draws import Draws
from samplers.smc.population import Effort, Population
from samplers.smc.tempering import Particles
from samplers.smc.weights import resample

MAX_TEMPERED_DIM = 64  # beyond it, tempering a population costs more than a long warm-up
_SCOUTS = 512  # tempered particles: eight for each dimension fit a covariance
_ROUGH_SCOUTS = 2048  # which mostly keep a narrow mode whose basin is 1% of the prior, where 512 mostly lose it
_FEW_DIMENSIONS = 8  # in which tempering has so few stages that twice as many are worth sending
_FEW_SCOUTS = 256  # for a loss that declares itself dear. A function's cost is timed, and must not steer the draws
_SWEPT_SCOUTS = 128  # where sweeps move them, which need no fitted covariance
_DEAR = 2e-6  # seconds a point
_LONG_STEP = 0.5  # of a walk, which only a law near the fitted shape allows
_SCREENED = 64  # prior draws, at least, of which the best start the chains
_EARLIER_POINTS = 1024  # of an earlier result, that are evaluated again
_NEAR = 0.1  # the share of their ESS that must survive reweighting, for them to stand for the new posterior


class Start(NamedTuple):
    """Equally weighted points, at least one for each chain. The chains take the first ones."""

    points: np.ndarray
    energy: np.ndarray
    shape: Shape
    fitted: bool  # whether the points already follow the target, and the shape fits it
    bell_shaped: bool = False  # whether Metropolis could take long steps
    jumps: Jumps | None = None  # how they fare from this shape, if that was tried
    on_target: bool = False  # whether the first points are ordinary draws, and not the far ones that test for modes

    @property
    def sample(self) -> Sample:
        return Sample(self.points, self.energy, len(self.points))


class Init(NamedTuple):
    """The user's `init`. The points of an earlier result come with their weights, and their energy under it."""

    points: np.ndarray
    weights: np.ndarray | None = None
    energy: np.ndarray | None = None


def find_start(
    prior: Prior, term: Term, count: int, init: Init | None, rng: np.random.Generator, threads: int, *, swept: bool
) -> Start:
    """The user's points; else around the mode of a convex posterior; else particles tempered from the prior; else,
    in many dimensions, where Newton's method leads from good prior draws. `swept` says that the prior's own sweep
    will move the particles, which makes tempering affordable in any dimension.
    """
    if init is not None:
        given = _given if init.weights is None else _from_earlier
        return given(prior, term, count, init, rng, threads)
    at_mode = _at_mode(prior, term, count, rng, threads)
    if at_mode is not None:
        return at_mode
    if prior.dim > MAX_TEMPERED_DIM and not (prior.sparse or swept):
        return _screened(prior, term, count, rng, threads)
    return _tempered(prior, term, count, rng, threads, swept)


def checked_init(prior: Prior, init: Any, count: int, rng: np.random.Generator) -> Init:
    if isinstance(init, Draws | Cloud):
        return _earlier(prior, init, rng)
    shape = (prior.dim,) if np.ndim(init) == 1 else (count, prior.dim)
    points = np.array(np.broadcast_to(as_array("init", init, shape), (count, prior.dim)), order="C")
    inside = prior.contains(points)
    if not inside.all():
        raise ValueError(f"the init of chain {inside.argmin()} lies outside the prior, {prior!r}")
    return Init(points)


def _earlier(prior: Prior, result: Draws | Cloud, rng: np.random.Generator) -> Init:
    if result.values.shape[-1] != prior.dim:
        raise ValueError(f"init has {result.values.shape[-1]} coordinates, but the prior has {prior.dim}")
    points, energy = result.values.reshape(-1, prior.dim), result.energy.ravel()
    weights = result.weights if isinstance(result, Cloud) else np.ones(len(points))
    kept = rng.permutation(len(points))[:_EARLIER_POINTS]
    kept = kept[prior.contains(points[kept]) & (weights[kept] > 0)]
    if not len(kept):
        raise ValueError(f"the points of init lie outside the prior, {prior!r}")
    return Init(points[kept], weights[kept], energy[kept])


def _given(prior: Prior, term: Term, count: int, init: Init, rng: np.random.Generator, threads: int) -> Start:
    energy = Energy(term).evaluate_many(init.points)
    if energy.max() == np.inf:
        raise ValueError(f"the loss is +inf at the init of chain {energy.argmax()}")
    return Start(init.points, energy, prior_shape(prior), fitted=False)


def _from_earlier(prior: Prior, term: Term, count: int, init: Init, rng: np.random.Generator, threads: int) -> Start:
    """Reweighted to the new posterior if that is near. Otherwise the points are a mere start, for a full warm-up."""
    assert init.weights is not None
    energy = Energy(term).evaluate_many(init.points, threads)
    allowed = energy < np.inf
    if not allowed.any():
        raise ValueError("the loss is +inf at all the points of init")
    log_weights = np.log(init.weights) + init.energy - energy
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    effective = 1 / (weights**2).sum()
    if effective < max(_NEAR * len(weights), _SCREENED, 2 * prior.dim):
        return Start(init.points[allowed], energy[allowed], prior_shape(prior), fitted=False)
    stream = new_stream(rng)
    shape = fit_shape(prior, init.points, weights, effective, term.symmetric, prior_shape(prior), stream)
    shape = fit_shape(prior, init.points, weights, effective, term.symmetric, shape, stream)  # with less shrinkage
    jumps = None if prior.sparse else try_jumps(prior, Energy(term), shape, stream, threads)
    chosen = rng.permutation(resample(weights, len(weights), stream))
    if jumps is not None and jumps.suffice:
        return Start(init.points[chosen], energy[chosen], shape, True, True, jumps, on_target=True)
    chosen = _far_ones_first(init.points, chosen, shape, count)
    return Start(init.points[chosen], energy[chosen], shape, True, jumps is not None and jumps.usable, jumps)


def _at_mode(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int) -> Start | None:
    """None unless the posterior is known to have one mode, and a trial shows it to be near a Gaussian."""
    is_convex = isinstance(term.loss, RowLoss) and term.loss.convex and term.rate == 1 and not term.symmetric
    fit = gaussian_fit(prior, term.loss) if is_convex and prior.sweepable and prior.dim <= MAX_DENSE else None
    if fit is None:
        return None
    try:
        shape = gaussian_shape(prior, *fit)
    except np.linalg.LinAlgError:
        return None
    jumps = try_jumps(prior, Energy(term), shape, new_stream(rng), threads)
    if not jumps.usable or count > len(jumps.points):
        return None
    return Start(jumps.points, jumps.energy, shape, True, True, jumps, on_target=True)


def _screened(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int) -> Start:
    points = prior.sample(4 * max(_SCREENED, count), rng=rng)
    energy = Energy(term).evaluate_many(points, threads)
    best = np.argsort(energy, kind="stable")[: max(_SCREENED, count)]
    best = best[energy[best] < np.inf]
    if len(best) < count:
        raise ValueError("the loss is +inf at nearly every draw from the prior: give a start with init")
    points, energy = descend(prior, Energy(term), points[best], energy[best], new_stream(rng), threads)
    return Start(points, energy, prior_shape(prior), fitted=False)


def _scouts(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int, swept: bool) -> Particles:
    def temper(size: int) -> Particles:
        population = Population.from_prior(prior, max(size, 2 * count), rng)
        return population.tempered(Energy(term), Effort(threads)).particles

    if swept:
        return temper(_SWEPT_SCOUTS)
    if not isinstance(term.loss, FunctionLoss) and (getattr(term.loss, "cost", None) or 0.0) > _DEAR:
        return temper(max(_FEW_SCOUTS, min(8 * prior.dim, _SCOUTS)))
    times = 2 if prior.dim <= _FEW_DIMENSIONS and may_be_rough(prior, Energy(term)) else 1
    first = temper(times * _SCOUTS)
    return temper(times * _ROUGH_SCOUTS) if first.rough else first


def _tempered(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int, swept: bool) -> Start:
    particles = _scouts(prior, term, count, rng, threads, swept)
    stream = new_stream(rng)
    weights = np.exp(particles.log_weights)
    effective = 1 / (weights**2).sum()
    shape = fit_shape(prior, particles.points, weights, effective, term.symmetric, particles.shape, stream)
    chosen = _far_ones_first(particles.points, rng.permutation(resample(weights, len(weights), stream)), shape, count)
    # Only with a rival does the choice of a move depend on a trial.
    has_rival = can_approximate(prior, Energy(term)) or (swept and suits_jumps(prior))
    jumps = try_jumps(prior, Energy(term), shape, stream, threads) if has_rival else None
    return Start(particles.points[chosen], particles.energy[chosen], shape, True, particles.step > _LONG_STEP, jumps)


def _far_ones_first(points: np.ndarray, chosen: np.ndarray, shape: Shape, count: int) -> np.ndarray:
    return np.concatenate([chosen[_spread_out(folded(points[chosen], shape.axis), count)], chosen])


def _spread_out(points: np.ndarray, count: int) -> list[int]:
    """Points far from each other, so that each mode that the particles found gets a chain and shows in R-hat."""
    chosen = [0]
    distance = np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distance.argmax()))
    return chosen
