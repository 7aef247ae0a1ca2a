"""One vector of exponential weights whose rate tunes itself: AdaHedge (de Rooij, van Erven, Grunwald and Koolen 2014).

The rate is log K over the summed gap between the learner's loss and the weights' mix loss, so it has no unit. After
each round a *share* of the weight goes back to the prior, so that the best expert may change.

One mistyped y would swell the summed gap for good, and leave the weights even. So the few largest rounds are scaled
down to the size of the next largest, in the spirit of van Erven, Sachs, Koolen and Kotlowski (2021). What that hides
adds up to no more than those few rounds, on any stream: large losses that keep coming count in full.
docs/methods.md has the regret bound.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.toolkit import inline, subroutine

FADING = -1.0  # stands for the part 1/(t + 1) in round t
MOST_SPARED = 8  # the most rounds that may be scaled down. Each adds its size to the regret bound
LARGEST_LOSS = 1e300  # to which losses are cut, so that their differences and sums stay finite
_TINY = 1e-200  # a size that is negligible in any unit. The first round, with no other to compare it to, gets it

_NO_GAP = 1e-300  # stands for 0, and gives a rate at which the leader has all the weight


class AdaHedge(NamedTuple):
    """The arrays are views, which learning changes in place."""

    rate: float  # a fixed rate, or 0 to tune it
    share: float  # of the weight, which goes back to the prior after each round
    forgetting: float  # the part of the gap that each round forgets, so that the rate can rise again
    prior: np.ndarray  # (K,), all above 0 and with a sum of 1
    regrets: np.ndarray  # (K,): the weights are proportional to prior * exp(-rate * regrets)
    gap: np.ndarray  # (1,)
    largest: np.ndarray  # (MOST_SPARED,): the sizes of the largest rounds so far, the largest first


@inline
def present_rate(hedge: AdaHedge) -> float:
    if hedge.rate > 0.0:
        return hedge.rate
    least_prior = 0.5  # at most, which keeps the rate of a single expert above 0
    for weight in hedge.prior:
        least_prior = min(least_prior, weight)
    return -math.log(least_prior) / max(hedge.gap[0], _NO_GAP)


@subroutine
def fill_weights(hedge: AdaHedge, forecasts: np.ndarray, weights: np.ndarray) -> None:
    """An expert whose forecast is NaN is asleep, and gets no weight."""
    rate = present_rate(hedge)
    least = math.inf
    mass = 0.0
    for k in range(len(weights)):
        if not math.isnan(forecasts[k]):
            least = min(least, hedge.regrets[k])
    for k in range(len(weights)):
        weights[k] = 0.0 if math.isnan(forecasts[k]) else hedge.prior[k] * math.exp(-rate * (hedge.regrets[k] - least))
        mass += weights[k]
    for k in range(len(weights) if mass > 0.0 else 0):
        weights[k] /= mass


@subroutine
def learn_round(hedge: AdaHedge, excess: np.ndarray, rounds: float, fullness: float, spared: int) -> None:
    """Learn each expert's `excess` of loss over the learner's own, after so many earlier rounds.

    The round is scaled down if it is among the `spared` largest so far. It counts as `fullness` of a whole round.
    """
    _forget(hedge, fullness * _part(hedge.forgetting, rounds))
    scale = 1.0 if hedge.rate > 0.0 else _scale_of_round(hedge.largest, excess, spared)
    rate = present_rate(hedge)
    before = _soft_minimum(hedge, rate)
    for k in range(len(excess)):
        hedge.regrets[k] += scale * excess[k]
    mix_excess = _soft_minimum(hedge, rate) - before
    hedge.gap[0] += max(-mix_excess, 0.0)
    _return_share(hedge, fullness * _part(hedge.share, rounds))


@inline
def _part(setting: float, rounds: float) -> float:
    return 1.0 / (rounds + 2.0) if setting == FADING else setting


@inline
def _forget(hedge: AdaHedge, part: float) -> None:
    """The regrets shrink with the gap, which leaves the weights as they are."""
    hedge.gap[0] *= 1.0 - part
    for k in range(len(hedge.regrets)):
        hedge.regrets[k] *= 1.0 - part


@inline
def _scale_of_round(largest: np.ndarray, excess: np.ndarray, spared: int) -> float:
    """Note the round's size, which is the learner's regret in it, and return the factor that it counts with."""
    size = 0.0
    for value in excess:
        size = max(size, -value)
    limit = max(largest[spared - 1], _TINY)
    smaller = size
    for k in range(len(largest)):
        largest[k], smaller = max(largest[k], smaller), min(largest[k], smaller)
    return limit / size if size > limit else 1.0


@inline
def _soft_minimum(hedge: AdaHedge, rate: float) -> float:
    """-log(sum of prior * exp(-rate * regrets))/rate. A round's mix loss is the rise in this."""
    least = math.inf
    mass = 0.0
    for regret in hedge.regrets:
        least = min(least, regret)
    for k in range(len(hedge.regrets)):
        mass += hedge.prior[k] * math.exp(-rate * (hedge.regrets[k] - least))
    return least - math.log(mass) / rate


@inline
def _return_share(hedge: AdaHedge, share: float) -> None:
    """Mix the weights with the prior. The regrets are also centred, which keeps their precision."""
    rate = present_rate(hedge)
    centre = _soft_minimum(hedge, rate)
    for k in range(len(hedge.regrets)):
        hedge.regrets[k] -= centre
        if share > 0.0:
            hedge.regrets[k] = -math.log((1.0 - share) * math.exp(-rate * hedge.regrets[k]) + share) / rate
