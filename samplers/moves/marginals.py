"""Each free coordinate's marginal law, as knots between which it is uniform. Every gap has the same mass.

The knots are the sample's quantiles, and a ladder whose rungs grow apart by a constant factor until they pass the
prior. So a draw from it is often in a spike, and now and then far in a tail.
"""

import numpy as np

from samplers.moves.base import Sample

_QUANTILES = np.linspace(0, 1, 41)
_RUNGS = 10  # on either side, so a third of the mass is the ladder's
_FIRST_RUNG, _LAST_RUNG = 2.0, 8.0  # in the law's standard deviations, and in the prior's


class Marginals:
    """A value's *rank* is the number of gaps below it, with the fraction of its own."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        prior = sample.target.prior
        free = sample.fit.frame.to_free(sample.points, rng)
        middle = np.median(free, axis=0)
        nearest = _FIRST_RUNG * sample.fit.spreads
        furthest = max(_LAST_RUNG, prior.far_modes) + np.abs(middle) if prior.proper else _LAST_RUNG * nearest
        ladder = np.geomspace(nearest, furthest + nearest, _RUNGS)
        knots = np.vstack([middle - ladder, np.quantile(free, _QUANTILES, axis=0), middle + ladder])
        self._knots = np.ascontiguousarray(np.sort(knots, axis=0).T)
        self._log_widths = np.log(np.maximum(np.diff(self._knots), 1e-300))
        self._ranks = np.arange(len(knots), dtype=np.float64)
        self.gaps = len(knots) - 1

    def rank_of(self, j: int, values: np.ndarray) -> np.ndarray:
        """NaN beyond the knots."""
        return np.interp(values, self._knots[j], self._ranks, left=np.nan, right=np.nan)

    def value_at(self, j: int, ranks: np.ndarray) -> np.ndarray:
        return np.interp(ranks, self._ranks, self._knots[j])

    def log_width(self, j: int, ranks: np.ndarray) -> np.ndarray:
        """Minus the log density, up to a constant. It is +inf for a NaN."""
        gaps = np.fmin(ranks, self.gaps - 1).astype(np.int64)
        return np.where(np.isnan(ranks), np.inf, self._log_widths[j, gaps])
