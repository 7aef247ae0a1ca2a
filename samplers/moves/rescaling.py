"""Moving a hierarchy's scale together with the effects that it governs, as its non-centred form would.

Deep in a funnel's neck, HMC can only creep. But there the data hardly see the effects, so they may all be stretched
about their centre as the scale grows. Alternating the two is the interweaving of Yu and Meng (2011).

The model is a black box, so the effects are found from its gradient. A Gaussian layer adds
exp(-2 power * z) * (x - centre)' A (x - centre) / 2 to the energy, where z is the log of its scale. The change in the
gradient with z is then linear in x, which gives A's range, the centre and the power. A poor fit is only rejected.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from samplers.moves.target import Frame, Target

_MAX_DIM = 500  # up to which A's eigenvectors are worth finding
_MOST_SCALES = 3  # that are tried
_LEAST_CORRELATION = 0.25  # with the energy, of a coordinate that may be a scale. A location's is 0
_NUDGE = 0.1  # of the log scale, in its standard deviations
_IN_RANGE = 1e-7  # of the largest eigenvalue: far above the rounding of a difference
_LONGEST, _DECADES = 2.0, 1.0  # of a step, in those deviations; and how far below that its random length goes
_LEAST_STRETCH = 0.5  # of the effects together, in their own deviations, by one of the scale. Less is no funnel
_WORTHWHILE = 0.06  # the mean squared jump, in variances, from which a step pays for its evaluation
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 2, 8  # at which it takes two fifths of the time, and a seventh
_TRIED = 256  # points, on which that is measured

Gradients = Callable[[np.ndarray], np.ndarray]  # of energy - log density, in free coordinates


class Rescaling(NamedTuple):
    coordinate: int  # the log of the scale
    spread: float  # its standard deviation
    power: float  # the effects grow as exp(power * it)
    centre: np.ndarray
    to_effects: np.ndarray  # (dim, effects)
    from_effects: np.ndarray  # (effects, dim). The product of the two is a projection

    @property
    def interval(self) -> int:
        """The trajectories between its turns. The less the effects' size varies, the better HMC does alone."""
        return round(min(max(1 / abs(self.power * self.spread), _SHORTEST_INTERVAL), _LONGEST_INTERVAL))

    def propose(self, free: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The proposals, and the log of the Jacobian."""
        steps = _LONGEST * self.spread * 10.0 ** (-_DECADES * rng.random(len(free))) * rng.standard_normal(len(free))
        effects = (free - self.centre) @ self.to_effects
        proposals = free + (np.expm1(self.power * steps)[:, None] * effects) @ self.from_effects
        proposals[:, self.coordinate] += steps
        return proposals, effects.shape[1] * self.power * steps


def find_rescalings(
    target: Target, frame: Frame, free: np.ndarray, heights: np.ndarray, gradients: Gradients, rng: np.random.Generator
) -> list[Rescaling]:
    """Those that move these points of the law well. A height is the energy less the prior's log density."""
    spreads = free.std(axis=0)
    if not (1 < free.shape[1] <= _MAX_DIM and spreads.all() and 0 < heights.std() < np.inf):
        return []
    typical = free[heights.argsort()[len(free) // 2]]
    tried = slice(None, None, 1 + len(free) // _TRIED)
    found = []
    lenient = target.made_lenient()
    with np.errstate(all="ignore"):
        for k in _likely_scales(free, heights):
            fit = _fitted(k, typical, spreads, gradients)
            if fit and _mean_squared_jump(fit, lenient, frame, free[tried], heights[tried], rng) > _WORTHWHILE:
                found.append(fit)
    return found


def _likely_scales(free: np.ndarray, heights: np.ndarray) -> Iterator[int]:
    """The coordinates that go most with the height, each after those before it have been regressed out."""
    scores = (free - free.mean(axis=0)) / free.std(axis=0)
    rest = heights - heights.mean()
    for _ in range(_MOST_SCALES):
        slopes = rest @ scores / len(rest)
        k = int(np.abs(slopes).argmax())
        if not abs(slopes[k]) > _LEAST_CORRELATION * rest.std():
            return
        yield k
        rest = rest - slopes[k] * scores[:, k]


def _fitted(k: int, point: np.ndarray, spreads: np.ndarray, gradients: Gradients) -> Rescaling | None:
    """By differences around this point, in the units of the spreads."""
    others = np.arange(len(point)) != k
    nudge = _NUDGE * spreads * ~others

    def slopes_at(points: np.ndarray) -> np.ndarray:
        return gradients(points)[:, others] * spreads[others]

    change, next_change = np.diff(slopes_at(point + np.arange(3)[:, None] * nudge), axis=0)
    power = -0.5 * np.log(np.linalg.norm(next_change) / np.linalg.norm(change)) / nudge[k]
    stretch = abs(power) * spreads[k]  # of one effect
    if not _LEAST_STRETCH <= stretch * np.sqrt(others.sum()) < np.inf:  # even if all the others are effects
        return None
    probes = point + np.diag(spreads)[others]
    before, after = np.split(slopes_at(np.vstack([probes, probes + nudge])), 2)
    A = after - before - change
    if not (np.isfinite(A).all() and A.any()):
        return None
    values, vectors = np.linalg.eigh((A + A.T) / 2)
    kept = np.abs(values) > _IN_RANGE * np.abs(values).max()
    if stretch * np.sqrt(kept.sum()) < _LEAST_STRETCH:
        return None
    basis = np.zeros((len(point), kept.sum()))
    basis[others] = vectors[:, kept]
    centre = point - spreads * (basis @ (change @ basis[others] / values[kept]))
    return Rescaling(k, spreads[k], power, centre, basis / spreads[:, None], basis.T * spreads)


def _mean_squared_jump(
    fit: Rescaling, target: Target, frame: Frame, free: np.ndarray, heights: np.ndarray, rng: np.random.Generator
) -> float:
    proposals, log_jacobian = fit.propose(free, rng)
    points, log_density = frame.to_points(proposals)
    gained = target.evaluate(points, log_density > -np.inf) - log_density - heights - log_jacobian
    return float(
        np.mean(np.exp(-np.maximum(gained, 0)) * np.square((proposals - free)[:, fit.coordinate] / fit.spread))
    )
