"""The poster's rule: projected gradient steps on

    f_t(beta, phi) = kappa (a beta + (b |phi - w_t|^2 + eps + eps0)/beta + Delta),

at the rate gamma0/sqrt(k) for a slot's k-th task, and rho at a detected change.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge.learners.base import BaseLearner
from dcml_bridge.meta.steps import Learn, Step, towards

A = 0.5


class Cost(NamedTuple):
    """One task's f_t, as a function of beta and of |phi - w_t|^2."""

    kappa: float
    b: float
    eps: float
    eps0: float
    delta: float
    diameter: float

    def value(self, beta: float, squared_distance: float) -> float:
        return self.kappa * (A * beta + (self.b * squared_distance + self.eps + self.eps0) / beta + self.delta)

    def gradient(self, beta: float, squared_distance: float) -> tuple[float, float]:
        """The derivative in beta, and the factor of phi - w_t that is the gradient in phi."""
        in_beta = self.kappa * (A - (self.b * squared_distance + self.eps + self.eps0) / beta**2)
        return in_beta, 2 * self.b * self.kappa / beta

    def beta_range(self) -> tuple[float, float]:
        return math.sqrt(self.eps0 / A), math.sqrt((self.b * self.diameter**2 + self.eps + self.eps0) / A)

    def authors_gamma0(self) -> float:
        kappa, b, eps, eps0, _, diameter = self
        squared = diameter**2
        below = 4 * A * b**2 * squared * eps0 + A**2 * (b * squared + eps) ** 2
        return eps0 * math.sqrt(((1 + b / A) * squared + eps / A) / below) / kappa


@dataclass(frozen=True, eq=False)
class PosterRule:
    lipschitz: float
    growth: float
    diameter: float
    rho: float
    eps0: float
    gamma0: float | None
    detector: Any
    phi: np.ndarray | None
    beta: float | None
    detector_state: Any = None
    tasks: int = 0
    in_slot: int = 0

    def advance(
        self, base: BaseLearner, learn: Learn, X: np.ndarray, y: np.ndarray, shape: tuple[int, ...]
    ) -> tuple["PosterRule", Step]:
        kappa, floor, scale, rate = base.constants(len(X), math.prod(shape), self.lipschitz, self.growth)
        cost = Cost(kappa, self.growth, 2 * kappa**2 + 2 * floor, self.eps0, 2 * kappa + floor / kappa, self.diameter)
        low, high = cost.beta_range()
        phi, beta = np.zeros(shape) if self.phi is None else self.phi, self.beta or math.sqrt(low * high)

        strength = (beta / kappa + 2) / self.growth
        rate = rate or (strength / scale**2 if scale else len(X))
        w = learn(phi, strength, rate)
        squared_distance = float(((phi - w) ** 2).sum())

        hopped, state = (
            (False, None) if self.detector is None else self.detector.detect(self.detector_state, self.tasks, w)
        )
        k = 1 if hopped else self.in_slot + 1
        gamma = self.rho if hopped else (self.gamma0 or cost.authors_gamma0()) / math.sqrt(k)

        in_beta, in_phi = cost.gradient(beta, squared_distance)
        gamma = min(gamma, 1 / in_phi)  # so that phi never overshoots w
        moved = {"phi": towards(phi, w, gamma * in_phi), "beta": min(max(beta - gamma * in_beta, low), high)}
        step = Step(w, cost.value(beta, squared_distance), bool(hopped), phi.copy(), beta, strength, rate, gamma, cost)
        return replace(self, detector_state=state, tasks=self.tasks + 1, in_slot=k, **moved), step  # type: ignore[arg-type]
