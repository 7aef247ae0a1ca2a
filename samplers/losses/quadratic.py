"""The quadratic loss, x'Ax/2 - b'x + constant."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.kernels.jit import array_function, lean_kernel
from samplers.kernels.linalg import dot
from samplers.losses.function import FunctionLoss

_CONVEX_SLACK = 1e-10  # of the diagonal: rounding leaves a singular A with eigenvalues about this far below 0


class QuadraticForm(NamedTuple):
    A: np.ndarray
    b: np.ndarray
    constant: float


@lean_kernel
def _value(x: np.ndarray, form: QuadraticForm) -> float:
    value = form.constant
    for j in range(len(x)):
        value += x[j] * (0.5 * dot(x, form.A[j]) - form.b[j])
    return value


@array_function
def _gradient(x: np.ndarray, form: QuadraticForm) -> np.ndarray:
    gradient = np.empty(len(x))
    for j in range(len(x)):
        gradient[j] = dot(x, form.A[j]) - form.b[j]
    return gradient


@lean_kernel
def _values(points: np.ndarray, form: QuadraticForm, out: np.ndarray) -> None:
    for i in range(len(points)):
        out[i] = _value(points[i], form)


class QuadraticLoss:
    """x'Ax/2 - b'x + constant. Only the symmetric part of A counts.

    >>> QuadraticLoss([[2.0, 0.0], [0.0, 2.0]], [1.0, 0.0])([1.0, 1.0])
    1.0
    """

    def __init__(self, A: ArrayLike, b: ArrayLike, constant: float = 0.0) -> None:
        self.b = as_array("b", b, (None,))
        self.dim = len(self.b)
        A = as_array("A", A, (self.dim, self.dim))
        self.A = (A + A.T) / 2
        self.constant = float(as_array("constant", constant, ()))
        self.cost = 1e-8 * self.dim + 1e-10 * self.dim**2  # seconds: a product for each row of A, and its terms

    def __call__(self, x: ArrayLike) -> float:
        return float(self.evaluate_many(as_array("x", x, (self.dim,))[None])[0])

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        out = np.empty(len(points))
        _values(points, QuadraticForm(self.A, self.b, self.constant), out)
        return out

    def merge(self, rate: float, other: Any, other_rate: float) -> "QuadraticLoss | None":
        """rate * self + other_rate * other as one loss, if `other` is quadratic too."""
        if not isinstance(other, QuadraticLoss):
            return None
        return QuadraticLoss(
            rate * self.A + other_rate * other.A,
            rate * self.b + other_rate * other.b,
            rate * self.constant + other_rate * other.constant,
        )

    def is_convex(self) -> bool:
        try:
            np.linalg.cholesky(self.A + np.diag(_CONVEX_SLACK * np.abs(np.diag(self.A)) + 1e-300))
        except np.linalg.LinAlgError:
            return False
        return True

    def as_function(self) -> FunctionLoss:
        return FunctionLoss(_value, QuadraticForm(self.A, self.b, self.constant), _gradient, trusted=True)
