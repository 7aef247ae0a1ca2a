"""DCML's theory, measured on the steps of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.meta.poster.rule import PosterStep
from dcml_bridge.meta.steps import Step
from samplers.toolkit import as_array, as_count

__all__ = ["average_excess_risk", "dynamic_regret"]


@dataclass(frozen=True, eq=False)
class DynamicRegret:
    """The result of `dynamic_regret`.

    Attributes
    ----------
    regret : float
        `cost` less `best_cost`.
    cost : float
        The steps' summed cost.
    best_cost : float
        The summed cost of each slot's best (beta, phi) in hindsight.
    bound : float
        The bound of online gradient descent on `regret`. It holds for any rates and detector, if `bound_applies`.
    bound_applies : bool
        Whether each slot's best beta lies in the projection set.
    variances : ndarray of shape (slots,)
        The mean squared distance, weighted by kappa, of each slot's weights from its best phi.
    diameters : ndarray of shape (slots,)
        The largest distance of (beta, phi) in each slot from that slot's best.
    path_length : float
        1 plus the summed distances between successive slots' best (beta, phi).
    theorem_terms : tuple of three floats
        Theorem 1's terms of the average excess risk, with the measured diameters and gradient norms. They assume rates
        tuned to those, and are for reference.

    Examples
    --------
    >>> from dcml_bridge import DCML, RLMLearner
    >>> meta = DCML.from_paper(RLMLearner(), lipschitz=4, growth=2, diameter=5, rho=0.5, detector=None)
    >>> found = dynamic_regret([meta.learn_task([[1.0]], [y]) for y in (1.0, 2.0)])
    >>> found.regret == found.cost - found.best_cost, found.path_length
    (True, 1.0)
    """

    regret: float
    cost: float
    best_cost: float
    bound: float
    bound_applies: bool
    variances: np.ndarray
    diameters: np.ndarray
    path_length: float
    theorem_terms: tuple[float, float, float]


class _Slot(NamedTuple):
    tasks: int
    best: np.ndarray  # u* = (beta*, phi*)
    best_cost: float
    bound: float
    feasible: bool
    variance: float
    diameter: float
    largest_gradient: float


def dynamic_regret(steps: Sequence[Step], boundaries: Iterable[int] = ()) -> DynamicRegret:
    """Measure the regret of the poster's rule against the best (beta, phi) of each slot, and bound it.

    The regret is::

        sum_t f_t(beta_t, phi_t) - the sum over slots of the least of sum_{t in slot} f_t(beta, phi)

    Parameters
    ----------
    steps : sequence of Step
        The steps of a meta-learner from `DCML.from_paper`, in order.
    boundaries : iterable of int
        The tasks, counted from 0, that truly open a slot. By default all tasks are one slot.

    Returns
    -------
    DynamicRegret
        The regret, its bound and their parts.

    Examples
    --------
    >>> from dcml_bridge import DCML, Boundaries, RLMLearner
    >>> meta = DCML.from_paper(RLMLearner(), lipschitz=4, growth=2, diameter=5, rho=0.5, detector=Boundaries([3]))
    >>> steps = [meta.learn_task([[1.0]], [y]) for y in (2.0, 2.0, 2.0, -2.0, -2.0, -2.0)]
    >>> found = dynamic_regret(steps, boundaries=[3])
    >>> found.bound_applies and 0 < found.regret <= found.bound
    True
    """
    poster_steps = [step for step in steps if isinstance(step, PosterStep)]
    tasks = len(poster_steps)
    if tasks == 0 or tasks != len(steps):
        raise ValueError("dynamic regret is about the poster's cost: give one or more steps of DCML.from_paper")
    starts = {as_count("a boundary", start, 0, tasks) for start in boundaries}
    slots = [_slot(poster_steps[start:end]) for start, end in pairwise(sorted(starts | {0, tasks}))]

    cost = sum(step.cost for step in steps)
    best_cost = sum(slot.best_cost for slot in slots)
    lengths = np.array([slot.tasks for slot in slots])
    diameters = np.array([slot.diameter for slot in slots])
    gradients = np.array([slot.largest_gradient for slot in slots])
    path_length = 1.0 + sum(float(np.linalg.norm(after.best - before.best)) for before, after in pairwise(slots))

    # Theorem 1: (3/2) sum_n D_n G_n sqrt(M_n - 1), and D_max sqrt(2 P* sum_n G_n^2).
    within_slots = float(3 / 2 * np.sum(diameters * gradients * np.sqrt(lengths - 1)))
    from_shifts = float(diameters.max() * np.sqrt(2 * path_length * np.sum(gradients**2)))
    return DynamicRegret(
        regret=cost - best_cost,
        cost=cost,
        best_cost=best_cost,
        bound=sum(slot.bound for slot in slots),
        bound_applies=all(slot.feasible for slot in slots),
        variances=np.array([slot.variance for slot in slots]),
        diameters=diameters,
        path_length=path_length,
        theorem_terms=(best_cost / tasks, within_slots / tasks, from_shifts / tasks),
    )


def _slot(steps: Sequence[PosterStep]) -> _Slot:
    """H = 2 kappa_n sqrt(a (b V^2 + eps_n + eps0)) + sum kappa_t Delta_t, and the regret of online gradient descent:

    (D^2/2)(1/gamma_first + sum (1/gamma_t - 1/gamma_{t-1})_+) + sum gamma_t |g_t|^2/2, with D = max |u_t - u*|.
    """
    costs = [step.cost_function for step in steps]
    first = costs[0]  # a, b and eps0 are the same for every task
    kappas = np.array([f.kappa for f in costs])
    weights = np.array([step.weights.ravel() for step in steps])

    # The best u* = (beta*, phi*) in hindsight, and its cost H.
    shares = kappas / kappas.sum()
    best_phi = shares @ weights
    variance = shares @ ((weights - best_phi) ** 2).sum(axis=1)
    mean_eps = shares @ np.array([f.eps for f in costs])
    best_beta = np.sqrt((first.b * variance + mean_eps + first.eps0) / first.a)
    best_cost = 2 * first.a * best_beta * kappas.sum() + kappas @ np.array([f.delta for f in costs])
    best = np.append(best_beta, best_phi)
    ranges = [f.beta_range() for f in costs]

    # The bound on the regret against u*.
    path = np.array([np.append(step.beta, step.phi) for step in steps])
    diameter = np.linalg.norm(path - best, axis=1).max()
    gammas = np.array([step.gamma for step in steps])
    squared_gradients = np.array([_squared_gradient(step) for step in steps])
    rises = np.maximum(np.diff(1 / gammas, prepend=0), 0)
    bound = diameter**2 / 2 * rises.sum() + gammas @ squared_gradients / 2
    return _Slot(
        tasks=len(steps),
        best=best,
        best_cost=float(best_cost),
        bound=float(bound),
        feasible=all(low <= best_beta <= high for low, high in ranges),
        variance=variance,
        diameter=diameter,
        largest_gradient=np.sqrt(squared_gradients.max()),
    )


def _squared_gradient(step: PosterStep) -> float:
    """|g_t|^2, for the gradient of f_t in (beta, phi)."""
    f = step.cost_function
    squared_distance = float(((step.phi - step.weights) ** 2).sum())
    return f.slope_in_beta(step.beta, squared_distance) ** 2 + f.pull_on_phi(step.beta) ** 2 * squared_distance


def average_excess_risk(steps: Sequence[Step], truths: ArrayLike, second_moment: ArrayLike | None = None) -> float:
    """The mean over tasks of a linear model's excess risk under the squared loss, `(w - w*)' E[x x'] (w - w*)`.

    Parameters
    ----------
    steps : sequence of Step
        The steps, whose weights are w.
    truths : array_like of shape (tasks, features) or (tasks, features, k)
        Each task's true weights `w*`.
    second_moment : array_like of shape (features, features), optional
        `E[x x']`. By default it is the identity.

    Returns
    -------
    float
        The average excess risk.

    Examples
    --------
    >>> from dcml_bridge import DCML, RLMLearner
    >>> step = DCML(RLMLearner(), rng=0).learn_task([[1.0], [2.0]], [3.0, 5.0])
    >>> round(average_excess_risk([step], [step.weights + 2]), 6)
    4.0
    """
    weights = np.array([step.weights for step in steps])
    errors = weights - as_array("truths", truths, weights.shape)
    dim = weights.shape[1]
    errors = errors.reshape(len(steps), dim, -1)
    moment = np.eye(dim) if second_moment is None else as_array("second_moment", second_moment, (dim, dim))
    return float(((moment @ errors) * errors).sum() / len(steps))
