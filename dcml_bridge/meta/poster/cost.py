"""The poster's bound on one task's excess risk, which is the meta-learner's cost:

    f_t(beta, phi) = kappa (a beta + (b |phi - w_t|^2 + eps + eps0)/beta + Delta).

The poster gives no constants. docs/methods.md gives those that are used here.
"""

import math
from typing import NamedTuple

from dcml_bridge.learners.base import Constants


class Cost(NamedTuple):
    """One task's f_t, as a function of beta and of |phi - w_t|^2. `diameter` is D, which bounds |phi - w_t|."""

    kappa: float
    a: float
    b: float
    eps: float
    eps0: float
    delta: float
    diameter: float

    @classmethod
    def of(cls, learner: Constants, growth: float, eps0: float, diameter: float) -> "Cost":
        return cls(
            kappa=learner.kappa,
            a=1 / 2,
            b=growth,
            eps=2 * learner.kappa**2 + 2 * learner.floor,
            eps0=eps0,
            delta=2 * learner.kappa + learner.floor / learner.kappa,
            diameter=diameter,
        )

    def value(self, beta: float, squared_distance: float) -> float:
        return self.kappa * (self.a * beta + (self.b * squared_distance + self.eps + self.eps0) / beta + self.delta)

    def slope_in_beta(self, beta: float, squared_distance: float) -> float:
        """a kappa - kappa (b |phi - w_t|^2 + eps + eps0)/beta^2."""
        return self.kappa * (self.a - (self.b * squared_distance + self.eps + self.eps0) / beta**2)

    def pull_on_phi(self, beta: float) -> float:
        """2 b kappa/beta. The gradient in phi is this times phi - w_t."""
        return 2 * self.b * self.kappa / beta

    def strength(self, beta: float) -> float:
        """What beta means to the base learner: (beta/kappa + 2)/alpha, where the growth alpha is b."""
        return (beta / self.kappa + 2) / self.b

    def beta_range(self) -> tuple[float, float]:
        """The set on which beta is projected."""
        low = math.sqrt(self.eps0 / self.a)
        high = math.sqrt((self.b * self.diameter**2 + self.eps + self.eps0) / self.a)
        return low, high

    def authors_gamma0(self) -> float:
        """kappa gamma0 = eps0 sqrt(((1 + b/a) D^2 + eps/a)/(4 a b^2 D^2 eps0 + a^2 (b D^2 + eps)^2))."""
        a = self.a
        b = self.b
        squared_diameter = self.diameter**2
        above = (1 + b / a) * squared_diameter + self.eps / a
        below = 4 * a * b**2 * squared_diameter * self.eps0 + a**2 * (b * squared_diameter + self.eps) ** 2
        return self.eps0 * math.sqrt(above / below) / self.kappa
