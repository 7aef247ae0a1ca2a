"""The poster's algorithm: projected gradient steps on the cost f_t. `PosterRule.advance` follows it line by line."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dcml_bridge.learners.base import BaseLearner, Constants, Rows, Task, as_phi
from dcml_bridge.meta.poster.cost import Cost
from dcml_bridge.meta.poster.detection import Detection, as_detector
from dcml_bridge.meta.steps import Step, task_weights, towards
from samplers.toolkit import as_positive


@dataclass(frozen=True, eq=False)
class PosterStep(Step):
    """A step that also keeps its f_t, from which `theory` measures the regret."""

    cost_function: Cost = field(repr=False)


@dataclass(frozen=True, eq=False)
class PosterRule:
    lipschitz: float
    growth: float
    diameter: float
    rho: float
    eps0: float
    gamma0: float | None  # None is the authors'
    detection: Detection
    phi: np.ndarray | None
    beta: float | None
    tasks_in_slot: int = 0

    @classmethod
    def start(
        cls,
        *,
        lipschitz: float,
        growth: float,
        diameter: float,
        rho: float,
        eps0: float,
        gamma0: float | None,
        detector: Any,
        phi: Any,
        beta: float | None,
    ) -> "PosterRule":
        """The rule before any task, from the user's arguments."""
        return cls(
            lipschitz=as_positive("lipschitz", lipschitz),
            growth=as_positive("growth", growth),
            diameter=as_positive("diameter", diameter),
            rho=as_positive("rho", rho),
            eps0=as_positive("eps0", eps0),
            gamma0=None if gamma0 is None else as_positive("gamma0", gamma0),
            detection=Detection(as_detector(detector)),
            phi=None if phi is None else as_phi(phi),
            beta=None if beta is None else as_positive("beta", beta),
        )

    def advance(self, base: BaseLearner, rows: Rows, t: int, rng: np.random.Generator) -> tuple["PosterRule", Step]:
        constants = base.constants(len(rows.X), math.prod(rows.shape), self.lipschitz, self.growth)
        f = Cost.of(constants, self.growth, self.eps0, self.diameter)
        lowest_beta, highest_beta = f.beta_range()

        # Get the meta parameter u_t = (beta_t, phi_t).
        beta = math.sqrt(lowest_beta * highest_beta) if self.beta is None else self.beta
        phi = base.first_phi(rows.shape) if self.phi is None else self.phi

        # Learn the base parameter w_t = A(u_t, S_t), and estimate f_t(u_t).
        strength = f.strength(beta)
        rate = _learners_rate(constants, strength, len(rows.X))
        w = task_weights(base, Task(rows.X, rows.y, phi, strength, rate), rng)
        squared_distance = float(((phi - w) ** 2).sum())
        cost = f.value(beta, squared_distance)

        # Adjust the learning rate: rho when a change is detected, and gamma0/sqrt(k) for a slot's k-th task.
        changed, detection = self.detection.after(t, w)
        if changed:
            k = 1
            gamma = self.rho
        else:
            k = self.tasks_in_slot + 1
            gamma = (self.gamma0 or f.authors_gamma0()) / math.sqrt(k)
        gamma = min(gamma, 1 / f.pull_on_phi(beta))  # not on the poster: it keeps phi from overshooting w_t

        # Update the meta parameter: u_{t+1} is the projection of u_t - gamma_t grad f_t(u_t).
        next_phi = towards(phi, w, share=gamma * f.pull_on_phi(beta))
        next_beta = beta - gamma * f.slope_in_beta(beta, squared_distance)
        next_beta = min(max(next_beta, lowest_beta), highest_beta)

        step = PosterStep(
            weights=w,
            cost=cost,
            hopped=changed,
            phi=phi.copy(),
            beta=beta,
            strength=strength,
            rate=rate,
            gamma=gamma,
            _predictor=base.predictor(rows),
            cost_function=f,
        )
        return replace(self, phi=next_phi, beta=next_beta, detection=detection, tasks_in_slot=k), step


def _learners_rate(constants: Constants, strength: float, rows: int) -> float:
    """The lambda of a learner that draws. One that fixes its prior's sigma has strength = lambda sigma^2."""
    if constants.rate:
        return constants.rate
    if constants.scale:
        return strength / constants.scale**2
    return rows
