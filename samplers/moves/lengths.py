"""The length of HMC's trajectories, tuned across the walkers to the best mixing for each gradient.

It follows ChEES (Hoffman, Radul and Sountsov 2021) and SNAPER (Sountsov and Hoffman 2021) in watching squared jumps.
What is watched is each coordinate, the principal component, and their squares; the slowest of these count. In place of
a gradient of the criterion, each trajectory's end is compared with an earlier point of it.
"""

import math
import statistics
from typing import NamedTuple

import numpy as np

SHORTEST = 1.6  # standard deviations: a quarter period, which decorrelates a Gaussian and its squares
_EARLIER = 0.7  # of a trajectory's steps. A smaller share would settle further beyond the best length
_OVERHEAD = 3.0  # gradients that a trajectory costs beside its steps
_DECORRELATED = 0.15  # a correlation under which a longer trajectory gains nothing
_WORTHWHILE = 1.1  # the gain for which a trajectory is doubled. Where the walkers diffuse, every length is as good
_GAIN, _LARGEST_CHANGE = 0.6, 0.35  # of the log length. The first falls with each reversal (Kesten 1958)
_BOTH_WAYS = 2  # reversals, after which the length has been both above and below the best one
_MEMORY = 0.7  # of the mean jumps, by which the slowest statistics are picked. One trajectory's would pick noise
_WATCHED = 8  # of the slowest statistics. One alone is noisy, and a thousand quick ones would outweigh a slow one
# A statistic that jumps half as far as another counts 2^10 times as much. Quick ones swing widely with a trajectory's
# length, and under a lower power they drown one slow direction.
_SHARPNESS = 10
_TAIL = 2.0  # mean deviations, beyond which a value is drawn in, as its rank would be
_POWER_STEPS = 8  # towards the principal component
_MOST_WALKERS = 128  # that are watched


class Length(NamedTuple):
    """In the standard deviations of the metric."""

    value: float = SHORTEST
    centre: np.ndarray = np.empty(0)
    deviations: np.ndarray = np.empty(0)
    component: np.ndarray = np.empty(0)  # of the coordinates in their deviations
    jumps: np.ndarray | None = None  # of each statistic: 1 less its correlation over a trajectory
    reversals: int = 0  # of the direction of change
    was_growing: bool = True
    swings: tuple[float, ...] = ()  # the values since the first reversal

    def refitted(self, free: np.ndarray, pulls: np.ndarray, rng: np.random.Generator) -> "Length":
        """To these points of the law, and the metric times their gradients.

        Where the metric fits, a point's offset equals its pull. What is left shows the widest direction with far less
        noise than the points alone do.
        """
        centre = np.median(free, axis=0)
        deviations = np.abs(free - centre).mean(axis=0) + 1e-300
        scores, excess = (_drawn_in((part - part.mean(axis=0)) / deviations) for part in (free, free - pulls))
        component = rng.standard_normal(len(centre))
        for _ in range(_POWER_STEPS):
            component = scores @ component @ excess
            component /= np.linalg.norm(component) + 1e-300
        component /= np.abs((free - centre) / deviations @ component).mean() + 1e-300
        return Length(self._settled(), centre, deviations, component, was_growing=self.was_growing)

    def _settled(self) -> float:
        """A length that has turned both ways swings around the best one, and must not stop at the bottom of a swing.

        A last value above their mean is kept, since the length may still be growing.
        """
        if self.reversals < _BOTH_WAYS:
            return self.value
        return max(statistics.geometric_mean(self.swings), self.value)

    def after(self, start: np.ndarray, earlier: np.ndarray, end: np.ndarray, steps: int, longest: float) -> "Length":
        """From a trajectory's free coordinates. A walker that it has not moved is at its start in all three."""
        if steps < 2 or not len(self.centre):
            return self
        first, middle, last = (
            self._statistics(free[:: 1 + len(free) // _MOST_WALKERS]) for free in (start, earlier, end)
        )
        twice_variances = first.var(axis=0) + last.var(axis=0) + 1e-300
        early_jumps, jumps = (np.square(later - first).mean(axis=0) / twice_variances for later in (middle, last))
        usual = jumps if self.jumps is None else self.jumps
        slowest = usual.argsort()[:_WATCHED]
        weights = ((usual.min() + 1e-12) / (usual[slowest] + 1e-12)) ** _SHARPNESS
        early, whole = (np.average(own[slowest], weights=weights) for own in (early_jumps, jumps))
        fewer = earlier_step(steps)
        gain = math.log(_efficiency(whole, steps) / _efficiency(early, fewer)) / math.log2(steps / fewer)
        change = min(max(_GAIN * (gain - math.log(_WORTHWHILE)), -_LARGEST_CHANGE), _LARGEST_CHANGE)
        value = max(min(self.value * math.exp(change / math.sqrt(1 + self.reversals)), longest), SHORTEST)
        reversals = self.reversals + ((change > 0) != self.was_growing)
        return self._replace(
            value=value,
            jumps=_MEMORY * usual + (1 - _MEMORY) * jumps,
            reversals=reversals,
            was_growing=change > 0,
            swings=(*self.swings, value) if reversals else (),
        )

    def _statistics(self, free: np.ndarray) -> np.ndarray:
        scores = (free - self.centre) / self.deviations
        scores = _drawn_in(np.column_stack([scores, scores @ self.component]))
        return np.hstack([scores, np.square(scores)])


def earlier_step(steps: int) -> int:
    """After which a trajectory of so many is looked at."""
    return round(_EARLIER * steps)


def _drawn_in(scores: np.ndarray) -> np.ndarray:
    return scores / (1 + np.abs(scores) / _TAIL)


def _efficiency(jump: float, steps: int) -> float:
    """The rate at which a correlation falls, for each gradient."""
    return (1e-12 - math.log(max(1 - jump, _DECORRELATED))) / (steps + _OVERHEAD)
