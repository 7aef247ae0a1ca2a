"""The theorems' rates, and a bound on the mean regret a row. docs/methods.md says how it departs from the paper's."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ewa.paper.ball import BallEWA
from ewa.paper.dictionaries import GRID
from ewa.paper.gradient import OnlineGradient
from samplers import L1Ball, L1Sphere, WeightedL1Ball
from samplers.toolkit import Prior, as_count, as_positive, as_prior


class Rates(NamedTuple):
    """The result of `paper_rates`, a named tuple.

    Attributes
    ----------
    eta : float
        The learning rate across tasks, for `EWALL`.
    zeta : float
        The learning rate within a task, for `BallEWA`.

    Examples
    --------
    >>> paper_rates(C=2.0, T=100, n=16, S=2).zeta
    0.5
    """

    eta: float
    zeta: float


def paper_rates(C: float, T: int, n: int, S: int) -> Rates:
    """The learning rates of the paper's theorems: `eta = 2/(C sqrt(T))` and `zeta = sqrt(8 S/(C^2 n))`.

    Parameters
    ----------
    C : float
        The bound on the loss, which lies in [0, C].
    T : int
        The number of tasks.
    n : int
        The number of rows in each task.
    S : int
        The dictionary's size.

    Returns
    -------
    Rates
        The pair `(eta, zeta)`.

    Examples
    --------
    >>> paper_rates(C=2.0, T=100, n=16, S=2)
    Rates(eta=0.1, zeta=0.5)
    """
    C = as_positive("C", C)
    T = as_count("T", T)
    n = as_count("n", n)
    S = as_count("S", S)
    return Rates(2 / (C * math.sqrt(T)), math.sqrt(8 * S / n) / C)


@dataclass(frozen=True)
class Bound:
    """The result of `regret_bound`: bounds on the mean regret a row. It prints as a sentence.

    Attributes
    ----------
    within_task : float
        The bound on the regret within a task.
    total : float
        The bound on the compound regret, which includes `within_task`.
    C : float
        The loss's own bound, which no regret can pass.

    Examples
    --------
    >>> print(Bound(within_task=0.1, total=0.3, C=4.0))
    regret <= 0.3, of which 0.1 within a task (C = 4)
    """

    within_task: float
    total: float
    C: float

    @property
    def vacuous(self) -> bool:
        """Whether `total` is at least `C`, so that the bound says nothing."""
        return self.total >= self.C

    def __str__(self) -> str:
        verdict = f"says nothing, since no loss passes C = {self.C:.3g}" if self.vacuous else f"C = {self.C:.3g}"
        return f"regret <= {self.total:.3g}, of which {self.within_task:.3g} within a task ({verdict})"


def regret_bound(
    prior: Prior, within_task: Any, *, eta: float, tasks: int, rows: int, max_y: float = 1.0, max_x: float = 1.0
) -> Bound:
    """Bound the compound regret of `EWALL` with `BallEWA` or `OnlineGradient`.

    The bound is the within-task regret, plus `eta C^2/8`, plus the price of finding theta under the prior. It holds in
    expectation, and leaves out Monte Carlo error. docs/methods.md says how it departs from the paper's.

    Parameters
    ----------
    prior : L1Ball, WeightedL1Ball or L1Sphere
        The prior of theta.
    within_task : BallEWA or OnlineGradient
        The within-task learner.
    eta : float
        The learning rate across tasks.
    tasks : int
        The number of tasks.
    rows : int
        The number of rows in each task.
    max_y : float
        A bound on `|y|`.
    max_x : float
        A bound on every `|x_j|`.

    Returns
    -------
    Bound
        The bounds on the mean regret a row.

    Examples
    --------
    >>> import ewa, samplers
    >>> eta, zeta = paper_rates(C=9.0, T=1000, n=100, S=8)
    >>> links = ewa.BallEWA(ewa.Chebyshev(8), radius=2.0, zeta=zeta)
    >>> regret_bound(samplers.L1Ball(10), links, eta=eta, tasks=1000, rows=100).vacuous
    True
    """
    if not isinstance(within_task, BallEWA | OnlineGradient):
        raise ValueError("the bound needs links in a ball: within_task must be a BallEWA or an OnlineGradient")
    if not isinstance(as_prior(prior), L1Ball | WeightedL1Ball | L1Sphere) or prior.reach is None:
        raise ValueError(f"the bound needs a uniform prior on an l1 ball or sphere, not {prior!r}")
    eta = as_positive("eta", eta)
    T = as_count("tasks", tasks)
    n = as_count("rows", rows)
    dictionary = within_task.dictionary
    R = within_task.radius
    d = prior.dim
    heights = np.abs(dictionary(GRID)).max(axis=0)
    reach = R * float((heights / np.arange(1, dictionary.size + 1)).max())
    C = within_task.loss.bound(reach, max_y)
    L1 = within_task.loss.lipschitz(reach, max_y)
    if isinstance(within_task, BallEWA):
        W = within_task.zeta * C**2 / 8 + _psi(dictionary.size, 2 * L1 * reach, within_task.zeta * n)
    else:
        W = R**2 / (2 * within_task.step * n) + within_task.step * L1**2 * float(heights @ heights) / 2
    M = as_positive("max_x", max_x) * float(prior.reach.max())
    A = 2 * L1 * R * dictionary.lipschitz() * M
    if isinstance(prior, L1Sphere):
        finding = d * math.log(2) / (eta * T) + _psi(d - 1, A, eta * T)
    else:
        finding = _psi(d, A, eta * T)
    return Bound(W, W + eta * C**2 / 8 + finding, C)


def _psi(k: int, A: float, tau: float) -> float:
    """The least of A s + k log(1/s)/tau over s in (0, 1]: the price of shrinking a k-dimensional prior by s."""
    if k == 0:
        return 0.0
    return k / tau * (1 + math.log(A * tau / k)) if A * tau > k else A
