"""A user's own move. It only proposes, and Metropolis's test is ours."""

from typing import Any

import numpy as np

from samplers.missing import as_floats
from samplers.moves.base import ProposingMove, check_connected
from samplers.moves.target import Target


class OwnMove(ProposingMove):
    name = "own"

    def __init__(self, target: Target, proposer: Any) -> None:
        check_connected(self.name, target)
        super().__init__(target)
        self._proposer = proposer

    def propose(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        prior, result = self.target.prior, self._proposer.propose(self.points.copy(), rng)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                "the move's propose(points, rng) must return a pair: the proposals, and log q(back)/q(forth)"
            )
        proposals, log_hastings = map(as_floats, result)
        if proposals.shape != self.points.shape or log_hastings.shape not in ((), self.energy.shape):
            raise ValueError(
                f"the move's propose(points, rng) must return the shapes {self.points.shape} and {self.energy.shape}, "
                f"one row for each point, but it returned {proposals.shape} and {log_hastings.shape}"
            )
        if np.isnan(proposals).any() or not (log_hastings < np.inf).all():
            raise ValueError("the move's propose(points, rng) returned a NaN, or a log ratio of +inf")
        inside = prior.holds(proposals)
        proposals[~inside] = self.points[~inside]
        log_ratio = prior.log_density(proposals) - prior.log_density(self.points) + log_hastings
        return proposals, np.where(inside, log_ratio, -np.inf)
