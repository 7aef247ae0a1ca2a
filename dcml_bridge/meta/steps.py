"""What a rule and the meta-learner's loop hand each other."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Learn = Callable[[np.ndarray, float, float], np.ndarray]  # the base learner on this task: (phi, strength, rate) -> w


@dataclass(frozen=True, eq=False)
class Step:
    """One task: its `weights`, the meta-learner's `cost`, and whether it `hopped` to another environment.

    The base learner was given `phi`, `strength` and `rate`. Under the poster's rule the cost is f_t at (`beta`, `phi`),
    and `gamma` is the rate of the update. Otherwise the cost is minus the log evidence a row, up to a constant, `beta`
    is the strength, and `gamma` is the share of the way that phi moved.
    """

    weights: np.ndarray
    cost: float
    hopped: bool
    phi: np.ndarray = field(repr=False)
    beta: float
    strength: float
    rate: float
    gamma: float
    _cost_function: Any = field(default=None, repr=False)


def towards(phi: np.ndarray, w: np.ndarray, share: float) -> np.ndarray:
    """Both rules move phi a share of the way to a task's weights."""
    return (1 - share) * phi + share * w
