"""The quadratic loss, x'Ax/2 - b'x + constant."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, store_first, view
from samplers.checks import as_array
from samplers.kernels.blocks import combine, fill_block

_CONVEX_SLACK = 1e-10  # of the diagonal: rounding leaves a singular A with eigenvalues about this far below 0


class QuadraticForm(NamedTuple):
    A: np.ndarray
    b: np.ndarray
    constant: float


@lean_kernel
def _values(points: np.ndarray, form: QuadraticForm, block: np.ndarray, out: np.ndarray) -> None:
    """The points go through `block`, and A's lower triangle serves for the whole."""
    x = view(block, 0)
    for start in range(0, len(points), LANES):
        fill_block(points, start, block)
        values = full(block, form.constant)
        for j in range(len(block)):
            values += x[j] * (combine(block, form.A[j, :j]) + 0.5 * form.A[j, j] * x[j] - form.b[j])
        store_first(view(out, start), len(points) - start, values)


class QuadraticLoss:
    """A quadratic loss, whose posterior has exact draws under a `Gaussian` or `Flat` prior.

    Called with x (dim,), it returns::

        x'Ax/2 - b'x + constant

    Parameters
    ----------
    A : array_like
        Shape (dim, dim). The Hessian. Only its symmetric part counts.
    b : array_like
        Shape (dim,). Minus the gradient at 0.
    constant : float, default 0.0
        The loss at 0. It changes the evidence, but not the posterior.

    Attributes
    ----------
    A : ndarray
        Shape (dim, dim). The symmetric part of the given matrix.
    b : ndarray
        Shape (dim,). Minus the gradient at 0.
    constant : float
        The loss at 0.
    dim : int
        The number of coordinates.

    Examples
    --------
    >>> QuadraticLoss([[2.0, 0.0], [0.0, 2.0]], [1.0, 0.0])([1.0, 1.0])
    1.0
    """

    def __init__(self, A: ArrayLike, b: ArrayLike, constant: float = 0.0) -> None:
        b = as_array("b", b, (None,))
        A = as_array("A", A, (len(b), len(b)))
        self._set(0.5 * (A + A.T), b, float(as_array("constant", constant, ())))

    @staticmethod
    def unchecked(A: np.ndarray, b: np.ndarray, constant: float) -> "QuadraticLoss":
        """From our own float64 arrays, of which A must be symmetric."""
        loss = object.__new__(QuadraticLoss)
        loss._set(A, b, constant)
        return loss

    def _set(self, A: np.ndarray, b: np.ndarray, constant: float) -> None:
        self.A = A
        self.b = b
        self.constant = constant
        self.dim = len(b)
        self.cost = 1e-9 * self.dim + 3e-11 * self.dim**2  # seconds: a pass over the point, and one over A

    @property
    def trusted(self) -> bool:
        return type(self).evaluate_many is QuadraticLoss.evaluate_many

    def __call__(self, x: ArrayLike) -> float:
        return float(self.evaluate_many(as_array("x", x, (self.dim,))[None])[0])

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        out = np.empty(len(points))
        _values(points, QuadraticForm(self.A, self.b, self.constant), np.empty((self.dim, LANES)), out)
        return out

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.evaluate_many(points), points @ self.A - self.b

    def merge(self, rate: float, other: Any, other_rate: float) -> "QuadraticLoss | None":
        """rate * self + other_rate * other as one loss, if `other` is quadratic too."""
        if not isinstance(other, QuadraticLoss):
            return None
        return QuadraticLoss.unchecked(
            rate * self.A + other_rate * other.A,
            rate * self.b + other_rate * other.b,
            rate * self.constant + other_rate * other.constant,
        )

    def is_convex(self) -> bool:
        lifted = self.A.copy()
        lifted.flat[:: self.dim + 1] = (1 + _CONVEX_SLACK) * self.A.diagonal() + 1e-300
        try:
            np.linalg.cholesky(lifted)
        except np.linalg.LinAlgError:
            return False
        return True
