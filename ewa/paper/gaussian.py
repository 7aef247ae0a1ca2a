"""Algorithm 2 under a Gaussian prior, where its posterior has a closed form."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa.kernels.chebyshev import FLOAT32_ROUNDING, RUN
from ewa.paper.additive import Additive
from ewa.paper.mix_loss import mix_losses
from ewa.paper.recursive import Recursive
from ewa.paper.representations import Representation
from ewa.paper.rules import KalmanRule, LaplaceRule
from ewa.paper.within_task import Rounding, Tasks, link_posterior
from samplers import Gaussian, GibbsPosterior
from samplers.toolkit import as_positive, as_positive_array

_FLOAT32_RANGE = 1e12  # variances and ridges within it can be multiplied three at a time
_FLOAT32_CONDITION = 300  # of zeta times the prior's variance: a covariance update then cancels under three digits


class GaussianEWA(Recursive):
    """Algorithm 2 with a Gaussian prior on the link's coefficients.

    A link is `h(z) = sum_j beta_j phi_j(z)`. Row i is predicted by the mean of h(z_i) under mu_i, where::

        mu_1 = N(0, diag(scale^2))
        mu_{i+1} is proportional to exp(-zeta loss(h(z_i), y_i)) mu_i

    For the squared loss this is exact: online ridge regression with the noise variance 1/(2 zeta). For the logistic
    loss it is an approximation, which replaces each posterior by its Laplace fit, and has no mix loss.

    Parameters
    ----------
    dictionary : Chebyshev, Fourier or your own
        The functions phi_j. Your own is a list of functions of z, or one function from (n,) to (n, size), and runs in
        Python. Set `symmetric = True` on it if z and -z are one model.
    scale : float or array_like
        The prior standard deviation of all coefficients, or an array (size,) with one for each.
    zeta : float
        The learning rate within a task.
    loss : {"squared", "logistic"} or Loss
        The logistic loss takes the labels -1 and 1, and predicts log odds.

    Attributes
    ----------
    dictionary : callable
        The dictionary, as one function of z.
    loss : Loss
        The loss.
    scale : ndarray
        Each coefficient's prior standard deviation, of shape (size,).
    zeta : float
        The learning rate within a task.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> GaussianEWA(Chebyshev(2), scale=1.0, zeta=0.5).run([0.0, 0.0, 0.0], [3.0, 3.0, 3.0])
    array([0. , 1.5, 2. ])
    """

    settings = ("scale", "zeta")

    def __init__(self, dictionary: Any, *, scale: ArrayLike, zeta: float, loss: Any = "squared") -> None:
        super().__init__(dictionary, loss)
        if self.loss.name not in ("squared", "logistic"):
            raise ValueError(f"GaussianEWA takes the squared or the logistic loss; for {self.loss!r} use BallEWA")
        assert self.loss.formula is not None
        size = self.dictionary.size
        self.scale = as_positive_array("scale", scale if np.ndim(scale) else np.full(size, scale), (size,))
        self.zeta = as_positive("zeta", zeta)
        self.has_mix_loss = self.loss.name == "squared"
        variances = self.scale**2
        self.first_state = np.concatenate([np.zeros(size), np.diag(variances).ravel()])
        self._ridge = 1 / (2 * self.zeta * variances)
        self.rule = (KalmanRule if self.has_mix_loss else LaplaceRule)(self.loss.formula, self._ridge, self.zeta)
        self.has_gradient = self.has_mix_loss and self._compiled
        self._variance = float(variances.sum())
        in_range = 1 / _FLOAT32_RANGE < self._variance < _FLOAT32_RANGE and self._ridge.max() < _FLOAT32_RANGE
        self.well_conditioned = in_range and self.zeta * self._variance < _FLOAT32_CONDITION

    def _over(self, representation: Representation) -> "GaussianEWA":
        dictionary = Additive(self.dictionary, representation)
        return GaussianEWA(dictionary, scale=self.scale[dictionary.origins], zeta=self.zeta, loss=self.loss)

    def _fill_losses(self, basis: Any, blocks: np.ndarray, tasks: Tasks, mix: bool, out: np.ndarray) -> None:
        if mix:
            mix_losses(basis, self._ridge, self.zeta, blocks, tasks, out)
        else:
            super()._fill_losses(basis, blocks, tasks, mix, out)

    def posterior_after(self, z: np.ndarray, y: np.ndarray) -> GibbsPosterior:
        """The exact law, also where the learner keeps its Laplace fit."""
        return link_posterior(Gaussian(0.0, self.scale), self.dictionary, self.loss, self.zeta, z, y)

    def rounding(self, y: np.ndarray, mix: bool) -> Rounding:
        if not self._compiled:
            return Rounding(0.0, math.inf)
        n = len(y)
        shift = float(y.sum()) / n if self.has_mix_loss else 0.0
        if not self.well_conditioned:
            return Rounding(shift, math.inf)
        # Where y is far outside the prior, the coefficients that the rounding multiplies are as large as y.
        size = float(y @ y) / n + self._variance
        if mix:
            summed = 2 * (size * math.sqrt(n * min(n, RUN)) + self._ridge[0] * shift**2)
        else:
            summed = size * n * (1 + self.zeta * self._variance / 10)
        return Rounding(shift, FLOAT32_ROUNDING * summed)

    def key(self) -> tuple[Any, ...]:
        return GaussianEWA, self.dictionary.key(), self.loss.key, self.scale.tobytes(), self.zeta
