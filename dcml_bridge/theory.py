"""DCML's theory, measured on the steps of a run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.meta.poster import A, Cost
from dcml_bridge.meta.steps import Step
from samplers.toolkit import as_array, as_count

__all__ = ["average_excess_risk", "dynamic_regret"]


@dataclass(frozen=True, eq=False)
class DynamicRegret:
    """`regret` is the summed `cost` less `best_cost`, that of each slot's best (beta, phi) in hindsight.

    `bound` holds for any rates and detector, if each slot's best beta lies in the projection set, as `bound_applies`
    tells. Arrays run over the slots. `theorem_terms` are Theorem 1's three terms of the average excess risk, with the
    measured diameters and gradient norms; they assume rates tuned to those, and are for reference.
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
    best_cost: float
    bound: float
    feasible: bool
    variance: float
    diameter: float
    largest_gradient: float
    best: np.ndarray


def dynamic_regret(steps: Sequence[Step], boundaries: Iterable[int] = ()) -> DynamicRegret:
    """For the steps of `DCML.from_paper`. `boundaries` are the tasks, counted from 0, that truly open a slot."""
    if not steps or any(step._cost_function is None for step in steps):
        raise ValueError("dynamic regret is about the poster's cost: give one or more steps of DCML.from_paper")
    cuts = sorted({0, len(steps), *(as_count("a boundary", start, 0, len(steps)) for start in boundaries)})
    slots = _Slot(*map(np.array, zip(*(_slot(steps[a:b]) for a, b in pairwise(cuts)), strict=True)))  # type: ignore[arg-type]
    cost, best_cost = sum(step.cost for step in steps), float(np.sum(slots.best_cost))
    path_length = float(np.linalg.norm(np.diff(slots.best, axis=0), axis=1).sum()) + 1
    within = 1.5 * np.sum(slots.diameter * slots.largest_gradient * np.sqrt(np.diff(cuts) - 1))
    shifting = np.max(slots.diameter) * np.sqrt(2 * path_length * np.sum(slots.largest_gradient**2))
    return DynamicRegret(
        regret=cost - best_cost,
        cost=cost,
        best_cost=best_cost,
        bound=float(np.sum(slots.bound)),
        bound_applies=bool(np.all(slots.feasible)),
        variances=np.asarray(slots.variance),
        diameters=np.asarray(slots.diameter),
        path_length=path_length,
        theorem_terms=(best_cost / len(steps), float(within) / len(steps), float(shifting) / len(steps)),
    )


def _slot(steps: Sequence[Step]) -> _Slot:
    """H = 2 kappa_n sqrt(a (b V^2 + eps_n + eps0)) + sum kappa_t Delta_t, and the regret of online gradient descent:

    (D^2/2)(1/gamma_first + sum (1/gamma_t - 1/gamma_{t-1})_+) + sum gamma_t |g_t|^2/2, with D = max |u_t - u*|.
    """
    costs: list[Cost] = [step._cost_function for step in steps]
    kappa, b, eps, eps0, delta, _ = np.array(costs).T
    w, u = np.array([s.weights.ravel() for s in steps]), np.array([[s.beta, *s.phi.ravel()] for s in steps])
    shares, gammas = kappa / kappa.sum(), np.array([step.gamma for step in steps])
    variance = shares @ ((w - shares @ w) ** 2).sum(axis=1)
    beta = np.sqrt((b[0] * variance + shares @ eps + eps0[0]) / A)
    best, distances = np.append(beta, shares @ w), ((u[:, 1:] - w) ** 2).sum(axis=1)
    in_beta, in_phi = np.array([f.gradient(*at) for f, *at in zip(costs, u[:, 0], distances, strict=True)]).T
    gradients, diameter = in_beta**2 + in_phi**2 * distances, np.linalg.norm(u - best, axis=1).max()
    bound = diameter**2 / 2 * np.maximum(np.diff(1 / gammas, prepend=0), 0).sum() + gammas @ gradients / 2
    feasible = all(low <= beta <= high for low, high in map(Cost.beta_range, costs))
    return _Slot(
        2 * A * beta * kappa.sum() + kappa @ delta, bound, feasible, variance, diameter, gradients.max() ** 0.5, best
    )


def average_excess_risk(steps: Sequence[Step], truths: ArrayLike, second_moment: ArrayLike | None = None) -> float:
    """Under the squared loss, the mean of (w - w*)' E[x x'] (w - w*). By default E[x x'] is the identity."""
    weights = np.array([step.weights for step in steps])
    errors = (weights - as_array("truths", truths, weights.shape)).reshape(*weights.shape[:2], -1)
    dim = weights.shape[1]
    moment = np.eye(dim) if second_moment is None else as_array("second_moment", second_moment, (dim, dim))
    return float(((moment @ errors) * errors).sum() / len(steps))
