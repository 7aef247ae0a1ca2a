"""Prior variances and noise levels, learned by empirical Bayes (MacKay 1992) under log-normal hyperpriors."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ewa.model.features import DEGREE
from samplers.toolkit import inline, lean_kernel

# 2/variance of each hyperprior on a log variance: a whole group may stray far, one member less far from its group.
_GROUP_PULL = 0.3
_MEMBER_PULL = 1.0
NOISE_PULL = 0.2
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


@lean_kernel
def log_step(ratio_sum: float, determined: float, offset: float, pull: float) -> float:
    """The change s of a log variance that solves ratio_sum exp(-s) - determined = pull (offset + s).

    `ratio_sum` is the squared coefficients over their present variance, `determined` how many of them the data fix,
    and `offset` how far the log variance stands from its hyperprior's centre.
    """
    step = 0.0
    for _ in range(_NEWTON_STEPS):
        fitted = ratio_sum * math.exp(-step)
        newton = (fitted - determined - pull * (offset + step)) / (fitted + pull)
        step += min(max(newton, _LONGEST_FALL), _LONGEST_RISE)
    return min(max(step, -_LONGEST_STEP), _LONGEST_STEP)


@inline
def _place(indices: int, sloped: np.ndarray, j: int) -> tuple[int, int]:
    """The place among the members, and the group, of a design's j-th feature."""
    curves = 1 + DEGREE * indices
    return (j, (j + DEGREE - 1) // DEGREE) if j < curves else (curves + sloped[j - curves], indices + 1)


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

    def values(self, sloped: np.ndarray) -> np.ndarray:
        """For a design whose slopes are on these features."""
        out = np.empty(1 + DEGREE * (len(self.groups) - 2) + len(sloped))
        _fill_values(self, sloped, out)
        return out

    def adapted(self, sloped: np.ndarray, squares: np.ndarray, determined: np.ndarray) -> "Variances":
        """After one step towards the variances under which these coefficients are likeliest."""
        moved = Variances(self.defaults, self.groups.copy(), self.members.copy())
        _move(moved, sloped, squares / self.values(sloped), determined)
        return moved


@lean_kernel
def _fill_values(variances: Variances, sloped: np.ndarray, out: np.ndarray) -> None:
    defaults = variances.defaults
    indices = len(variances.groups) - 2
    for j in range(len(out)):
        place, group = _place(indices, sloped, j)
        if group == 0:
            default = defaults.constant
        elif group <= indices:
            default = defaults.link / indices / (1.0 + (j - 1) % DEGREE) ** LINK_DECAY
        else:
            default = defaults.slopes / len(sloped)
        out[j] = default * math.exp(min(max(variances.groups[group] + variances.members[place], _LOWEST), _HIGHEST))


@lean_kernel
def _move(variances: Variances, sloped: np.ndarray, ratios: np.ndarray, determined: np.ndarray) -> None:
    """Each group steps as a whole, and then each of its members."""
    _, groups, members = variances
    indices = len(groups) - 2
    for group in range(len(groups)):
        ratio_sum = count = 0.0
        for j in range(len(ratios)):
            if _place(indices, sloped, j)[1] == group:
                ratio_sum += ratios[j]
                count += determined[j]
        step = log_step(ratio_sum, count, groups[group], _GROUP_PULL)
        groups[group] += step
        for j in range(len(ratios)):
            place, own_group = _place(indices, sloped, j)
            if own_group == group:
                members[place] += log_step(ratios[j] * math.exp(-step), determined[j], members[place], _MEMBER_PULL)


def best_dof(misfits: np.ndarray, rows: np.ndarray) -> float:
    """The likeliest degrees of freedom of an inverse-gamma law of the tasks' noise scales, centred on 1."""
    half = _DOFS[:, None] / 2
    after = half + rows / 2
    log_evidence = half * np.log(half) - gammaln(half) + gammaln(after) - after * np.log(half + misfits / 2)
    return float(_DOFS[(log_evidence.sum(axis=1) - 0.5 * np.log(_DOFS)).argmax()])
