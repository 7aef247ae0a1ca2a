"""Where chains start."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.losses.energy import Energy, Term
from samplers.moves.shape import Shape, fit_shape, prior_shape
from samplers.priors.geometry import SPARSE
from samplers.priors.laws import Prior
from samplers.smc.online import SMC
from samplers.smc.weights import resample

MAX_SMC_DIM = 64  # beyond it, tempering a population costs more than a long warm-up


class Start(NamedTuple):
    points: np.ndarray
    energy: np.ndarray
    shape: Shape
    fitted: bool  # whether the points already follow the target, and the shape fits it
    bell_shaped: bool = False  # whether Metropolis could take long steps


def find_start(
    prior: Prior, term: Term, count: int, init: ArrayLike | None, rng: np.random.Generator, threads: int
) -> Start:
    """The user's points; else particles tempered from the prior; else, in many dimensions, good prior draws."""
    geometry, evaluate = prior._geometry, Energy(term).evaluate_many
    if init is not None:
        points = checked_init(prior, init, count)
        if (energy := evaluate(points)).max() == np.inf:
            raise ValueError(f"the loss is +inf at the init of chain {energy.argmax()}")
        return Start(points, energy, prior_shape(geometry), False)
    if prior.dim > MAX_SMC_DIM and geometry.kind != SPARSE:
        points = prior.sample(max(64, 4 * count), rng=rng)
        best = np.argsort(energy := evaluate(points, threads), kind="stable")[:count]
        if energy[best[-1]] == np.inf:
            raise ValueError("the loss is +inf at nearly every draw from the prior: give a start with init")
        return Start(points[best], energy[best], prior_shape(geometry), False)
    smc = SMC(prior, max(256, min(8 * prior.dim, 512), 2 * count), rng=rng, threads=threads)
    smc.update(Energy(term))
    particles, cloud = smc._particles, smc.cloud
    ess = 1 / (cloud.weights**2).sum()
    shape = fit_shape(geometry, particles.points, cloud.weights, ess, term.symmetric, particles.shape, smc._draws)
    pool = np.unique(resample(cloud.weights, len(cloud.weights), smc._draws))
    chosen = pool[_spread_out(cloud.values[pool], count)]
    return Start(particles.points[chosen], particles.energy[chosen], shape, True, particles.step > 0.5)


def checked_init(prior: Prior, init: ArrayLike, count: int) -> np.ndarray:
    shape = (prior.dim,) if np.ndim(init) == 1 else (count, prior.dim)
    points = np.array(np.broadcast_to(as_array("init", init, shape), (count, prior.dim)), order="C")
    if not (inside := prior.contains(points)).all():
        raise ValueError(f"the init of chain {inside.argmin()} lies outside the prior, {prior!r}")
    return points


def _spread_out(points: np.ndarray, count: int) -> list[int]:
    """Points far from each other, so that each mode that the particles found gets a chain and shows in R-hat."""
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < count:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(distance.argmax()))
    return chosen
