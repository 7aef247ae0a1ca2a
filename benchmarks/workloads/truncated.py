"""C: Algorithm 2's posterior over links, a Gaussian cut to the weighted l1 ball, against hopsy and emcee.

There are 100 rows, with z uniform on [-1, 1], Chebyshev(8) and zeta = 5. The true link has weighted norm 3, so it lies
on the boundary of the ball of radius 3, and far outside that of radius 1.5.
"""

from functools import partial

import numpy as np

from benchmarks.chains import UNIT, our_side, starting_points
from benchmarks.measure import Peer, Settings, compare
from benchmarks.peers.ensemble import emcee_sides
from benchmarks.peers.polytope import hopsy_sides
from benchmarks.rows import Target
from ewa import Chebyshev
from samplers import GibbsPosterior, QuadraticLoss, WeightedL1Ball

_ROWS, _ZETA, _WEIGHTS = 100, 5.0, np.arange(1.0, 9.0)


def link_posterior(settings: Settings):
    rng = np.random.default_rng(0)
    features, link = Chebyshev(8)(rng.uniform(-1, 1, _ROWS)), rng.normal(size=8) / _WEIGHTS
    y = features @ link * 3 / (np.abs(link) @ _WEIGHTS) + 0.3 * rng.normal(size=_ROWS)
    A, b = 2 * _ZETA * features.T @ features, 2 * _ZETA * features.T @ y
    for radius in (3.0, 1.5):
        posterior = GibbsPosterior(WeightedL1Ball(_WEIGHTS, radius), QuadraticLoss(A, b))
        ours = our_side(posterior, settings)
        peers = _peers(A, b, radius, starting_points(posterior), settings) if settings.peers else []
        yield from compare(f"link posterior, radius {radius:g}", UNIT, ours, peers, settings)


def _peers(A, b, radius: float, starts: np.ndarray, settings: Settings) -> list[Peer]:
    hopsy = hopsy_sides(np.linalg.solve(A, b), np.linalg.inv(A), _WEIGHTS, radius, starts[0], settings)
    emcee = emcee_sides(partial(_log_density, A, b, radius), starts, settings, walkers=(64, 256), steps=1000)
    return [Peer(hopsy, Target(70, 500)), Peer(emcee, once=True)]


def _log_density(A, b, radius: float, points: np.ndarray) -> np.ndarray:
    return np.where(np.abs(points) @ _WEIGHTS <= radius, np.einsum("ij,ij->i", b - points @ A / 2, points), -np.inf)
