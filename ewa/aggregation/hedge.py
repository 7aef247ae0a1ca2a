"""Exponential weights over experts of whom only the losses are known."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.aggregation.adahedge import LARGEST_LOSS, MOST_SPARED, AdaHedge, fill_weights, learn_round
from samplers.toolkit import as_array, as_count, as_positive, lean_kernel

_MAX_EXPERTS = 10_000_000
_SPARED = 1  # the largest round may be a mistake. A second of its size is taken at its word


class _State(NamedTuple):
    """Never changed in place, so that an update takes effect in one assignment."""

    hedge: AdaHedge  # over the experts that have prior weight
    weights: np.ndarray  # of the same
    regrets: np.ndarray  # against every expert
    rounds: int


class Hedge:
    """Exponential weights over K experts, learned from a vector of their losses in each round.

    With a `rate`, the weights are the textbook's::

        w_k is proportional to prior_k * exp(-rate * the summed loss of expert k)

    Without one, the rate tunes itself. The losses may then have any scale and sign, and the regret grows at most as the
    square root of the rounds, on any stream. To combine forecasts, use `Aggregator`.

    Parameters
    ----------
    experts : int
        The number of experts, K.
    rate : float, optional
        A fixed learning rate.
    prior : array_like of shape (K,), optional
        The first weights, up to a factor. By default they are even. An expert whose prior is 0 never gets weight.

    Examples
    --------
    >>> hedge = Hedge(3)
    >>> for _ in range(100):
    ...     hedge.update([2.0, 1.0, 5.0])
    >>> hedge.weights.round(2), hedge.regret < 5
    (array([0., 1., 0.]), True)
    """

    def __init__(self, experts: int, *, rate: float | None = None, prior: ArrayLike | None = None) -> None:
        self.experts = as_count("experts", experts, 1, _MAX_EXPERTS)
        self.rate = None if rate is None else as_positive("rate", rate)
        first = np.ones(self.experts) if prior is None else as_array("prior", prior, (self.experts,))
        if first.min() < 0 or first.max() == 0:
            raise ValueError(f"prior must hold weights of 0 or more, and not only zeros; its least is {first.min():g}")
        first /= first.max()
        self._has_prior = first > 0
        first = first[self._has_prior] / first.sum()
        unlearned = np.zeros(len(first)), np.zeros(1), np.zeros(MOST_SPARED)
        hedge = AdaHedge(self.rate or 0.0, 0.0, 0.0, first, *unlearned)
        self._state = _State(hedge, first, np.zeros(self.experts), 0)

    @property
    def weights(self) -> np.ndarray:
        """The weights (K,) for the next round, which sum to 1."""
        weights = np.zeros(self.experts)
        weights[self._has_prior] = self._state.weights
        return weights

    @property
    def regret(self) -> float:
        """The sum so far of `weights @ losses`, less the summed loss of the best expert."""
        return float(self._state.regrets.max())

    @property
    def rounds(self) -> int:
        """The number of updates that have taken effect."""
        return self._state.rounds

    def update(self, losses: ArrayLike) -> None:
        """Learn one round. A call that raises changes nothing.

        Parameters
        ----------
        losses : array_like of shape (K,)
            Each expert's loss, which must be finite.
        """
        given = as_array("losses", losses, (self.experts,))
        if np.abs(given).max() > LARGEST_LOSS:
            raise ValueError(f"losses[{np.abs(given).argmax()}] is past the limit of {LARGEST_LOSS:g} in size")
        hedge, weights, regrets, rounds = self._state
        own = given[self._has_prior]
        leader = own[weights.argmax()]  # taken off first, so that a large level that all losses share costs no digits
        excess = (given - leader) - weights @ (own - leader)
        hedge = hedge._replace(regrets=hedge.regrets.copy(), gap=hedge.gap.copy(), largest=hedge.largest.copy())
        weights = np.empty(len(weights))
        _update(hedge, excess[self._has_prior], rounds, weights)
        self._state = _State(hedge, weights, regrets - excess, rounds + 1)


@lean_kernel
def _update(hedge: AdaHedge, excess: np.ndarray, rounds: int, weights: np.ndarray) -> None:
    learn_round(hedge, excess, float(rounds), 1.0, _SPARED)
    fill_weights(hedge, excess, weights)
