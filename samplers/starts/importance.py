"""A trial of independent proposals. It says how well they would serve, refits them, and yields draws to start from."""

from typing import NamedTuple

import numpy as np

from samplers import plan
from samplers.moves.fit import StudentFit, fit_student
from samplers.moves.independence import Proposals, propose_from
from samplers.moves.target import Target

_MAX_THIN = 30  # beyond which proposals are no quicker than any other move
_CORRELATION = 0.3  # between thinned draws
_LONGEST_HOLD = 3.0  # draws, by the trial's largest weight. A whole run meets weights several times as large
_CAPPED_A_DIMENSION = 3  # of the largest weights are cut to one size, so that a refit rests on enough points


class Trial(NamedTuple):
    fit: StudentFit
    proposals: Proposals
    weights: np.ndarray  # with a sum of 1, or of 0 if every proposal was forbidden
    outcome: plan.Trial

    def resampled(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Equally weighted points in random order, and their energies."""
        chosen = rng.permutation(resample(self.weights, count, rng))
        return self.proposals.points[chosen], self.proposals.energy[chosen]


def try_fit(target: Target, fit: StudentFit, count: int, rng: np.random.Generator) -> Trial:
    proposals = propose_from(target, fit, count, rng)
    if not proposals.log_weights.max() > -np.inf:
        return Trial(fit, proposals, np.zeros(count), plan.Trial(thin=_MAX_THIN))
    weights = np.exp(proposals.log_weights - proposals.log_weights.max())
    weights /= weights.sum()
    ranked = np.sort(weights[weights > 0])
    # From a state of weight w, a proposal of weight w' is taken with the probability min(1, w'/w).
    below = np.cumsum(ranked)
    leaving = (below / ranked + np.arange(len(ranked))[::-1]) / count
    # A state that stays counts by more than its weight, since those of large weight lie far out.
    staying = 1 - leaving
    shares = ranked**1.5 / (ranked**1.5).sum()
    thin = 1
    while thin < _MAX_THIN and staying**thin @ shares > _CORRELATION:
        thin += 1
    largest = ranked[-1] / ranked[below.searchsorted(0.5)]
    thin = min(max(thin, round(largest / _LONGEST_HOLD)), _MAX_THIN)
    return Trial(fit, proposals, weights, plan.Trial(float(ranked @ leaving), thin, largest))


def refitted(target: Target, trial: Trial, rng: np.random.Generator) -> StudentFit:
    """The t of the weighted proposals."""
    log_weights = trial.proposals.log_weights
    allowed = trial.proposals.log_weights > -np.inf
    log_weights = log_weights[allowed]
    cap = np.sort(log_weights)[-min(_CAPPED_A_DIMENSION * target.prior.dim, len(log_weights))]
    weights = np.exp(np.minimum(log_weights - cap, 0))
    weights /= weights.sum()
    points = trial.proposals.points[allowed]
    counts = weights > 1e-3 * weights.max()  # the others would only mislead the tuning of the coordinates
    weights = weights[counts] / weights[counts].sum()
    return fit_student(target, points[counts], weights, 1 / (weights @ weights), trial.fit.preconditioner, rng)


def resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling: `count` positions, in order. A weight of 0 is never chosen."""
    edges = weights.cumsum()
    return edges.searchsorted((np.arange(count) + 1 - rng.random()) / count * edges[-1] * (1 - 1e-15))
