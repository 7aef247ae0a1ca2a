"""Prior variances and noise levels, learned by empirical Bayes (MacKay 1992) under log-normal hyperpriors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ewa.model.design import DEGREE

# 2/variance of each hyperprior on a log variance: a whole group may stray far, one member less far from its group.
_GROUP_PULL, _MEMBER_PULL, NOISE_PULL = 0.3, 1.0, 0.2
_DOFS = np.array([3.0, 5, 8, 15, 30, 60, 150, 1000])


def log_step(ratio_sum: np.ndarray, determined: np.ndarray | float, offset: np.ndarray, pull: float) -> np.ndarray:
    """The change s of a log variance that solves ratio_sum exp(-s) - determined = pull (offset + s).

    `ratio_sum` is the squared coefficients over their present variance, `determined` how many of them the data fix,
    and `offset` how far the log variance stands from its hyperprior's centre.
    """
    step = np.zeros(np.shape(ratio_sum))
    for _ in range(8):
        fitted = ratio_sum * np.exp(-step)
        step += np.clip((fitted - determined - pull * (offset + step)) / (fitted + pull), -0.7, 1.0)
    return np.clip(step, -3.0, 3.0)


@dataclass
class Variances:
    """The prior variances of one level (common, or a task's), over every feature that a structure could have.

    The groups are the constant, each index's link, and the slopes. A variance is its default times exp(its group's
    level + its own).
    """

    defaults: tuple[float, float, float]  # of the constant, of a link's first term, and of all slopes together
    groups: np.ndarray
    members: np.ndarray

    @classmethod
    def start(cls, defaults: tuple[float, float, float], indices: int, features: int) -> "Variances":
        return cls(defaults, np.zeros(indices + 2), np.zeros(1 + DEGREE * indices + features))

    def _layout(self, sloped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `members` and in `groups` of a design whose slopes are on these features."""
        curves = 1 + DEGREE * (len(self.groups) - 2)
        places = np.concatenate([np.arange(curves), curves + sloped])
        return places, np.minimum((places + DEGREE - 1) // DEGREE, len(self.groups) - 1)

    def values(self, sloped: np.ndarray) -> np.ndarray:
        (constant, link, slopes), indices = self.defaults, len(self.groups) - 2
        decay = np.tile(link / max(indices, 1) / np.arange(1.0, DEGREE + 1) ** 3, indices)
        defaults = np.concatenate([[constant], decay, np.full(len(sloped), slopes / max(len(sloped), 1))])
        places, groups = self._layout(sloped)
        return defaults * np.exp(np.clip(self.groups[groups] + self.members[places], -25.0, 6.0))

    def learn(self, sloped: np.ndarray, squares: np.ndarray, determined: np.ndarray) -> None:
        (places, groups), ratios, count = self._layout(sloped), squares / self.values(sloped), len(self.groups)
        step = log_step(
            np.bincount(groups, ratios, count), np.bincount(groups, determined, count), self.groups, _GROUP_PULL
        )
        self.groups += step
        self.members[places] += log_step(ratios * np.exp(-step[groups]), determined, self.members[places], _MEMBER_PULL)


def best_dof(misfits: np.ndarray, rows: np.ndarray) -> float:
    """The likeliest degrees of freedom of an inverse-gamma law of the tasks' noise scales, centred on 1."""
    half = _DOFS[:, None] / 2
    terms = (
        half * np.log(half) - gammaln(half) + gammaln(half + rows / 2) - (half + rows / 2) * np.log(half + misfits / 2)
    )
    return float(_DOFS[(terms.sum(axis=1) - 0.5 * np.log(_DOFS)).argmax()])
