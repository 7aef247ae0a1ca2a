"""Prior variances and noise levels, learned by empirical Bayes (MacKay 1992) under log-normal hyperpriors."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ewa.estimators.design import DEGREE

# 2/variance of each hyperprior on a log variance: a whole group may stray far, one member less far from its group.
_GROUP_PULL, _MEMBER_PULL, NOISE_PULL = 0.3, 1.0, 0.2
_NEWTON_STEPS = 8
_LONGEST_FALL, _LONGEST_RISE = -0.7, 1.0  # of one Newton step, which would overshoot on the exponential's flat side
_LONGEST_STEP = 3.0  # of a log variance at one time, since the coefficients are held fixed meanwhile
_LOWEST, _HIGHEST = -25.0, 6.0  # a log variance's distance from its default, which keeps the filter well conditioned
LINK_DECAY = 3  # a link's j-th term has a variance in proportion to j^-3, as a curve with a corner has
_DOFS = np.array([3.0, 5, 8, 15, 30, 60, 150, 1000])  # from noise levels that differ widely to ones that agree


class Defaults(NamedTuple):
    constant: float
    link: float  # of its first term
    slopes: float  # of all together


# As shares of the likelihood's `signal_variance`. Tasks are taken to differ a tenth as much as they have in common.
COMMON_DEFAULTS = Defaults(1.0, 1.0, 0.3)
TASK_DEFAULTS = Defaults(0.1, 0.1, 0.02)


def log_step(ratio_sum: np.ndarray, determined: np.ndarray | float, offset: np.ndarray, pull: float) -> np.ndarray:
    """The change s of a log variance that solves ratio_sum exp(-s) - determined = pull (offset + s).

    `ratio_sum` is the squared coefficients over their present variance, `determined` how many of them the data fix,
    and `offset` how far the log variance stands from its hyperprior's centre.
    """
    step = np.zeros(np.shape(ratio_sum))
    for _ in range(_NEWTON_STEPS):
        fitted = ratio_sum * np.exp(-step)
        newton = (fitted - determined - pull * (offset + step)) / (fitted + pull)
        step += np.minimum(np.maximum(newton, _LONGEST_FALL), _LONGEST_RISE)
    return np.minimum(np.maximum(step, -_LONGEST_STEP), _LONGEST_STEP)


class Variances(NamedTuple):
    """The prior variances of one level (common, or a task's), over every feature that a structure could have.

    The groups are the constant, each index's link, and the slopes. A variance is its default times exp(its group's
    level + its own).
    """

    defaults: Defaults
    groups: np.ndarray
    members: np.ndarray

    @classmethod
    def start(cls, shares: Defaults, unit: float, indices: int, features: int) -> "Variances":
        defaults = Defaults(*(share * unit for share in shares))
        return cls(defaults, np.zeros(indices + 2), np.zeros(1 + DEGREE * indices + features))

    def _layout(self, sloped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `members` and in `groups` of a design whose slopes are on these features."""
        curves = 1 + DEGREE * (len(self.groups) - 2)
        places = np.concatenate([np.arange(curves), curves + sloped])
        return places, np.minimum((places + DEGREE - 1) // DEGREE, len(self.groups) - 1)

    def values(self, sloped: np.ndarray) -> np.ndarray:
        indices = len(self.groups) - 2
        link = self.defaults.link / max(indices, 1) / np.arange(1.0, DEGREE + 1) ** LINK_DECAY
        slopes = np.full(len(sloped), self.defaults.slopes / max(len(sloped), 1))
        defaults = np.concatenate([[self.defaults.constant], *[link] * indices, slopes])
        places, groups = self._layout(sloped)
        return defaults * np.exp(np.minimum(np.maximum(self.groups[groups] + self.members[places], _LOWEST), _HIGHEST))

    def adapted(self, sloped: np.ndarray, squares: np.ndarray, determined: np.ndarray) -> "Variances":
        """After one step towards the variances under which these coefficients are likeliest."""
        places, groups = self._layout(sloped)
        ratios = squares / self.values(sloped)
        count = len(self.groups)
        step = log_step(
            np.bincount(groups, ratios, count), np.bincount(groups, determined, count), self.groups, _GROUP_PULL
        )
        members = self.members.copy()
        members[places] += log_step(ratios * np.exp(-step[groups]), determined, members[places], _MEMBER_PULL)
        return Variances(self.defaults, self.groups + step, members)


def best_dof(misfits: np.ndarray, rows: np.ndarray) -> float:
    """The likeliest degrees of freedom of an inverse-gamma law of the tasks' noise scales, centred on 1."""
    half = _DOFS[:, None] / 2
    after = half + rows / 2
    log_evidence = half * np.log(half) - gammaln(half) + gammaln(after) - after * np.log(half + misfits / 2)
    return float(_DOFS[(log_evidence.sum(axis=1) - 0.5 * np.log(_DOFS)).argmax()])
