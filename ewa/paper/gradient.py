"""Projected online gradient descent, as a within-task learner."""

from typing import Any

import numpy as np

from ewa.paper.additive import Additive
from ewa.paper.recursive import Recursive
from ewa.paper.representations import Representation
from ewa.paper.rules import GradientRule
from samplers.toolkit import Formula, as_positive

_UNUSED = Formula(0, 0.0)  # where Python computes the slopes of the user's own loss


class OnlineGradient(Recursive):
    """Projected online gradient descent on a link's coefficients (Zinkevich 2003).

    A link is `h(z) = sum_j beta_j phi_j(z)`. beta starts at 0, and after each row::

        beta = the projection of (beta - step * gradient of loss(h(z), y)) on {sum_j j |beta_j| <= radius}

    Parameters
    ----------
    dictionary : Chebyshev, Fourier or your own
        The functions phi_j. Your own is a list of functions of z, or one function from (n,) to (n, size), and runs in
        Python. Set `symmetric = True` on it if z and -z are one model.
    radius : float
        The ball's radius.
    step : float
        The fixed step size.
    loss : str, Loss or callable
        A name that `samplers.Loss` takes, or your own function of `(prediction, y)`. It must have a slope.

    Attributes
    ----------
    dictionary : callable
        The dictionary, as one function of z.
    loss : Loss
        The loss.
    radius : float
        The ball's radius.
    step : float
        The step size.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> OnlineGradient(Chebyshev(1), radius=1.5, step=0.25).run([0.0, 0.0, 0.0], [2.0, 2.0, 2.0])
    array([0. , 1. , 1.5])
    """

    settings = ("radius", "step")

    def __init__(self, dictionary: Any, *, radius: float, step: float, loss: Any = "squared") -> None:
        super().__init__(dictionary, loss)
        self.loss.check_slope("OnlineGradient")
        self.radius = as_positive("radius", radius)
        self.step = as_positive("step", step)
        weights = 1.0 + self.dictionary.origins
        self.rule = GradientRule(self.loss.formula or _UNUSED, self.radius, weights, self.step, np.empty(0))
        self.first_state = np.zeros(self.dictionary.size)

    def _over(self, representation: Representation) -> "OnlineGradient":
        return OnlineGradient(
            Additive(self.dictionary, representation), radius=self.radius, step=self.step, loss=self.loss
        )

    def key(self) -> tuple[Any, ...]:
        return OnlineGradient, self.dictionary.key(), self.loss.key, self.radius, self.step
