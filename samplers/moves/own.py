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

    def propose(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        result = self._proposer.propose(points.copy(), rng)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(
                "the move's propose(points, rng) must return a pair: the proposals, and log q(back)/q(forth)"
            )
        proposals, log_hastings = map(as_floats, result)
        if np.isnan(proposals).any() or not (log_hastings < np.inf).all():
            raise ValueError("the move's propose(points, rng) returned a NaN or None, or a log ratio of +inf")
        is_symmetric = log_hastings.shape == () and log_hastings == 0  # any other single number is a sum over all rows
        if proposals.shape != points.shape or not (is_symmetric or log_hastings.shape == (len(points),)):
            raise ValueError(
                f"the move's propose(points, rng) must return the shapes {points.shape} and {(len(points),)}, "
                f"one row for each point, but it returned {proposals.shape} and {log_hastings.shape}"
            )
        return proposals, log_hastings
