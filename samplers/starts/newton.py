"""Newton's method from several starts at once, in a prior's free coordinates.

Each start keeps a *factor*, a square root of the inverse of its last Hessian. Derivatives are differences along that
factor's columns, so over about one standard deviation of the local law. That makes the method blind to the scales and
the correlations of the coordinates, and it smooths the corners of a loss.

In a funnel the density keeps rising into the neck, but the volume shrinks faster. So a descent also follows the mass of
its local Gaussian, and gives up where that falls.
"""

from typing import NamedTuple

import numpy as np

from samplers.moves.base import chosen
from samplers.moves.differences import differences
from samplers.moves.target import Frame, Target

_DIFFERENCE = 0.7  # in standard deviations
_LENGTHS = np.array([16, 4, 2, 1, 0.5, 0.25, 0.1, 0.02, 0.002, 1e-4, 0])  # of a Newton step, all tried in one call
_FLATTEST = 1 / 16  # a curvature. So a factor grows at most fourfold in an iteration
_STEEPEST = 1e8  # a larger one may come from one side alone, where a loss explodes. So a factor shrinks by degrees too
_RETREAT = 0.2  # of a factor whose differences met a forbidden point
_CONVERGED = 0.1  # nats that an iteration gains
_SETTLED = 4.0  # the factor within which the curvatures are those of the last iteration
_MOST_ITERATIONS = 60  # in which a factor can grow or shrink over most of the range of float64
_MOST_IDLE = 4  # successive iterations without a gain
_NECK = 8.0  # nats by which a Gaussian's mass has fallen on the way down, well beyond the error of a few Hessians
_MOST_SINKING = 3  # successive iterations that go deeper into a neck


class Modes(NamedTuple):
    """Each has a first axis over the starts. A height is the energy less the prior's log density."""

    free: np.ndarray
    factors: np.ndarray
    heights: np.ndarray
    log_volumes: np.ndarray  # of the factors
    peaks: np.ndarray  # the largest log mass on the way there
    peak_free: np.ndarray  # where that was
    peak_heights: np.ndarray

    @classmethod
    def at(cls, free: np.ndarray, factors: np.ndarray, heights: np.ndarray) -> "Modes":
        log_volumes = np.linalg.slogdet(factors)[1]
        no_peaks = np.full(len(free), -np.inf)
        return cls(free, factors, heights, log_volumes, no_peaks, free.copy(), heights.copy())

    @property
    def log_masses(self) -> np.ndarray:
        """Of the Gaussians, up to a constant."""
        return self.log_volumes - self.heights

    @property
    def in_neck(self) -> np.ndarray:
        """Whether the mass has fallen while the density rose by more than any log-concave law allows.

        The bulk of such a law lies within d nats of its mode. A Gaussian's mass alone also falls at a kink.
        """
        has_risen = self.heights < self.peak_heights - self.free.shape[1] - _NECK
        return has_risen & (self.log_masses < self.peaks - _NECK)

    def taken(self, which: np.ndarray) -> "Modes":
        return Modes(*(part[which] for part in self))


def heights_at(target: Target, frame: Frame, free: np.ndarray) -> np.ndarray:
    """For free coordinates with any axes in front."""
    points, log_density = frame.to_points(free.reshape(-1, free.shape[-1]))
    return (target.evaluate(points, log_density > -np.inf) - log_density).reshape(free.shape[:-1])


def _by_gradients(
    target: Target, frame: Frame, centres: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `differences`, from the gradient at 2 d points."""
    free = (centres[:, None] + np.concatenate([steps, -steps], axis=1)).reshape(-1, centres.shape[1])
    points, log_density = frame.to_points(free)
    inside = log_density > -np.inf
    gradients = np.full(free.shape, np.nan)
    with np.errstate(all="ignore"):
        if inside.any():
            energy, found = target.energy.gradient_many(points[inside], target.threads)
            found[~np.isfinite(energy)] = np.nan
            gradients[inside] = frame.prior.pull_back(free[inside], frame.tuning, points[inside], found)
        ahead, behind = np.split(
            gradients.reshape(len(centres), -1, centres.shape[1]) @ steps.swapaxes(1, 2), 2, axis=1
        )
        change = (ahead - behind) / 2
        return (ahead + behind).mean(axis=1) / 2, (change + change.swapaxes(1, 2)) / 2


def descend(target: Target, frame: Frame, starts: Modes, iterations: int = _MOST_ITERATIONS) -> Modes:
    """Where each start ends. The target is lenient."""
    modes = Modes(*(part.copy() for part in starts))
    active = np.arange(len(starts.free))
    idle, sinking = np.zeros((2, len(active)), int)  # successive iterations without a gain, and into a neck
    for _ in range(iterations):
        before = modes.taken(active)
        after, is_settled, is_widening = _iterate(target, frame, before)
        for whole, part in zip(modes, after, strict=True):
            whole[active] = part
        gains = before.heights - after.heights
        gaps = after.heights - modes.heights.min()
        idle[active] = np.where(gains < _CONVERGED, idle[active] + 1, 0)
        # The lowest starts go on while a direction seems flat, which is how an improper posterior shows.
        # At a corner some direction always seems flat, but the factor's volume does not keep growing.
        growth = after.log_volumes - before.log_volumes
        is_stuck = (idle[active] >= _MOST_IDLE) & ~(is_widening & (growth > 0) & (gaps < 1.0))
        sinking[active] = np.where(after.in_neck & (after.log_masses < before.log_masses), sinking[active] + 1, 0)
        active = active[~((is_settled & (gains < _CONVERGED)) | is_stuck | (sinking[active] >= _MOST_SINKING))]
        if not len(active):
            break
    return modes


def _iterate(target: Target, frame: Frame, modes: Modes) -> tuple[Modes, np.ndarray, np.ndarray]:
    """One step of each start; whether its curvature has settled; and whether some direction seems flat.

    A direction that curves down is taken to curve up.
    """
    steps = _DIFFERENCE * modes.factors.swapaxes(1, 2)
    if target.differentiable:
        slopes, hessians = _by_gradients(target, frame, modes.free, steps)
    else:
        slopes, hessians = differences(lambda free: heights_at(target, frame, free), modes.free, steps, modes.heights)
    is_known = (np.abs(hessians) < 1e200).all(axis=(1, 2)) & (np.abs(slopes) < 1e200).all(axis=1)
    slopes[~is_known] = 0.0
    hessians[~is_known] = np.eye(slopes.shape[1]) * (_DIFFERENCE / _RETREAT) ** 2
    curvatures, axes = np.linalg.eigh(hessians / _DIFFERENCE**2)
    curvatures = np.clip(np.abs(curvatures), _FLATTEST, None)
    turns = axes / np.sqrt(curvatures)[:, None]
    newton = -np.einsum("kij,kj->ki", modes.factors @ turns, np.einsum("ki,kij->kj", slopes / _DIFFERENCE, turns))
    factors = modes.factors @ (axes / np.sqrt(np.minimum(curvatures, _STEEPEST))[:, None])
    line = modes.free[:, None] + _LENGTHS[:, None] * newton[:, None]
    heights = heights_at(target, frame, line)
    best = np.arange(len(line)), heights.argmin(axis=1)
    is_settled = is_known & (np.abs(np.log(curvatures)).max(axis=1) < np.log(_SETTLED))
    log_volumes = modes.log_volumes - 0.5 * np.log(np.minimum(curvatures, _STEEPEST)).sum(axis=1)
    # A log-concave law has no neck.
    peaks = modes.peaks if target.log_concave else np.maximum(modes.peaks, log_volumes - modes.heights)
    is_peak = peaks > modes.peaks
    peak_free = chosen(is_peak, modes.free, modes.peak_free)
    peak_heights = np.where(is_peak, modes.heights, modes.peak_heights)
    after = Modes(line[best], factors, heights[best], log_volumes, peaks, peak_free, peak_heights)
    return after, is_settled, curvatures.min(axis=1) == _FLATTEST
