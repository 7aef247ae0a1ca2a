"""Where chains start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.kernels.random import new_stream
from samplers.losses.energy import Energy, Term
from samplers.moves.shape import Shape, fit_shape, folded, prior_shape
from samplers.priors.base import Prior
from samplers.smc.population import Effort, Population
from samplers.smc.weights import resample

MAX_TEMPERED_DIM = 64  # beyond it, tempering a population costs more than a long warm-up
_LONG_STEP = 0.5  # of a walk, which only a law near the fitted shape allows
_SCREENED = 64  # prior draws, at least, of which the best start the chains


class Start(NamedTuple):
    points: np.ndarray
    energy: np.ndarray
    shape: Shape
    fitted: bool  # whether the points already follow the target, and the shape fits it
    bell_shaped: bool = False  # whether Metropolis could take long steps


def find_start(
    prior: Prior, term: Term, count: int, init: np.ndarray | None, rng: np.random.Generator, threads: int
) -> Start:
    """The user's points; else particles tempered from the prior; else, in many dimensions, good prior draws."""
    if init is not None:
        return _given(prior, term, init)
    if prior.dim > MAX_TEMPERED_DIM and not prior.sparse:
        return _screened(prior, term, count, rng, threads)
    return _tempered(prior, term, count, rng, threads)


def checked_init(prior: Prior, init: ArrayLike, count: int) -> np.ndarray:
    shape = (prior.dim,) if np.ndim(init) == 1 else (count, prior.dim)
    points = np.array(np.broadcast_to(as_array("init", init, shape), (count, prior.dim)), order="C")
    inside = prior.contains(points)
    if not inside.all():
        raise ValueError(f"the init of chain {inside.argmin()} lies outside the prior, {prior!r}")
    return points


def _given(prior: Prior, term: Term, points: np.ndarray) -> Start:
    energy = Energy(term).evaluate_many(points)
    if energy.max() == np.inf:
        raise ValueError(f"the loss is +inf at the init of chain {energy.argmax()}")
    return Start(points, energy, prior_shape(prior), fitted=False)


def _screened(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int) -> Start:
    points = prior.sample(max(_SCREENED, 4 * count), rng=rng)
    energy = Energy(term).evaluate_many(points, threads)
    best = np.argsort(energy, kind="stable")[:count]
    if energy[best[-1]] == np.inf:
        raise ValueError("the loss is +inf at nearly every draw from the prior: give a start with init")
    return Start(points[best], energy[best], prior_shape(prior), fitted=False)


def _tempered(prior: Prior, term: Term, count: int, rng: np.random.Generator, threads: int) -> Start:
    # Eight particles for each dimension fit a covariance, and 256 find a mode of a few percent.
    size = max(256, min(8 * prior.dim, 512), 2 * count)
    particles = Population.from_prior(prior, size, rng).updated(term, Effort(threads)).particles
    stream = new_stream(rng)
    weights = np.exp(particles.log_weights)
    effective = 1 / (weights**2).sum()
    shape = fit_shape(prior, particles.points, weights, effective, term.symmetric, particles.shape, stream)
    pool = np.unique(resample(weights, size, stream))
    chosen = pool[_spread_out(folded(particles.points[pool], shape.axis), count)]
    return Start(particles.points[chosen], particles.energy[chosen], shape, True, particles.step > _LONG_STEP)


def _spread_out(points: np.ndarray, count: int) -> list[int]:
    """Points far from each other, so that each mode that the particles found gets a chain and shows in R-hat."""
    chosen = [0]
    distance = np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distance.argmax()))
    return chosen
