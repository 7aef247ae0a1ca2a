"""The built-in losses of a parameter: a quadratic form, and the empirical risk of a linear model."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_array
from samplers.kernels.jit import inline, kernel, lean_kernel
from samplers.kernels.lanes import LANES, Lanes, full, total, view
from samplers.kernels.linalg import dot
from samplers.losses.calls import FunctionLoss
from samplers.losses.pointwise import Formula, as_loss, loss_slope, loss_value

_MAX_GRAM = 4096  # columns up to which a squared risk is kept as its Gram matrix


class Rows(NamedTuple):
    """A data set in blocks of LANES rows. The padding has no weight."""

    formula: Formula
    X: np.ndarray  # (blocks, d, LANES)
    y: np.ndarray  # (blocks * LANES,)
    weights: np.ndarray  # (blocks * LANES,)


def in_blocks(rows: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """(n, d) as (blocks, d, LANES), padded with zeros, so that each row has a lane."""
    blocks = np.zeros((-(-len(rows) // LANES), rows.shape[1], LANES), dtype)
    _into_lanes(np.ascontiguousarray(rows, np.float64), blocks)
    return blocks


@lean_kernel
def _into_lanes(rows: np.ndarray, blocks: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            blocks[i // LANES, j, i % LANES] = rows[i, j]


@inline
def combine(block: np.ndarray, x: np.ndarray) -> Lanes:
    """sum_j x[j] * block[j], for a (d, LANES) block."""
    columns = view(block, 0)
    even, odd = full(block, 0.0), full(block, 0.0)
    for j in range(0, len(x) - 1, 2):
        even += x[j] * columns[j]
        odd += x[j + 1] * columns[j + 1]
    if len(x) % 2:
        even += x[len(x) - 1] * columns[len(x) - 1]
    return even + odd


@lean_kernel
def risk(x: np.ndarray, rows: Rows) -> float:
    """sum_i weights_i loss(X_i . x, y_i)."""
    sums, y, weights = full(x, 0.0), view(rows.y, 0), view(rows.weights, 0)
    for k in range(len(rows.X)):
        sums += weights[k] * loss_value(rows.formula, combine(rows.X[k], x), y[k])
    return total(sums)


@kernel
def _risk_gradient(x: np.ndarray, rows: Rows) -> np.ndarray:
    room, gradient = np.zeros((len(x), LANES)), np.empty(len(x))
    sums, y, weights = view(room, 0), view(rows.y, 0), view(rows.weights, 0)
    for k in range(len(rows.X)):
        slope, columns = weights[k] * loss_slope(rows.formula, combine(rows.X[k], x), y[k]), view(rows.X[k], 0)
        for j in range(len(x)):
            sums[j] = sums[j] + slope * columns[j]
    for j in range(len(x)):
        gradient[j] = total(view(room, 0)[j])  # through `room`, which Numba frees after its last use
    return gradient


@lean_kernel
def _quadratic(x: np.ndarray, form: tuple[np.ndarray, np.ndarray, float]) -> float:
    A, b, value = form
    for j in range(len(x)):
        value += x[j] * (0.5 * dot(x, A[j]) - b[j])
    return value


@kernel
def _quadratic_gradient(x: np.ndarray, form: tuple[np.ndarray, np.ndarray, float]) -> np.ndarray:
    gradient = np.empty(len(x))
    for j in range(len(x)):
        gradient[j] = dot(x, form[0][j]) - form[1][j]
    return gradient


@lean_kernel
def _quadratic_many(points: np.ndarray, form: tuple[np.ndarray, np.ndarray, float], out: np.ndarray) -> None:
    for i in range(len(points)):
        out[i] = _quadratic(points[i], form)


class QuadraticLoss:
    """x'Ax/2 - b'x + constant. Only the symmetric part of A counts.

    >>> QuadraticLoss([[2.0, 0.0], [0.0, 2.0]], [1.0, 0.0])([1.0, 1.0])
    1.0
    """

    def __init__(self, A: ArrayLike, b: ArrayLike, constant: float = 0.0) -> None:
        self.b = as_array("b", b, (None,))
        self.dim = len(self.b)
        A = as_array("A", A, (self.dim, self.dim))
        self.A, self.constant = (A + A.T) / 2, float(as_array("constant", constant, ()))
        self.cost = 1e-8 * self.dim + 1e-10 * self.dim**2

    def __call__(self, x: ArrayLike) -> float:
        return float(self.evaluate_many(as_array("x", x, (self.dim,))[None])[0])

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        out = np.empty(len(points))
        _quadratic_many(points, (self.A, self.b, self.constant), out)
        return out

    def merge(self, rate: float, other: Any, other_rate: float) -> "QuadraticLoss | None":
        """rate * self + other_rate * other as one loss, if `other` is quadratic too."""
        if not isinstance(other, QuadraticLoss):
            return None
        parts = ((self.A, other.A), (self.b, other.b), (self.constant, other.constant))
        return QuadraticLoss(*(rate * mine + other_rate * theirs for mine, theirs in parts))  # type: ignore[arg-type]

    def _is_convex(self) -> bool:
        try:
            np.linalg.cholesky(self.A + np.diag(1e-10 * np.abs(np.diag(self.A)) + 1e-300))
        except np.linalg.LinAlgError:
            return False
        return True

    def _as_function(self) -> FunctionLoss:
        return FunctionLoss(_quadratic, (self.A, self.b, self.constant), _quadratic_gradient)


class EmpiricalRisk:
    """The mean loss of the predictions X @ x against y. `loss` is a name, a `Loss` or a function of two arrays.

    >>> EmpiricalRisk([[1.0, 0.0], [0.0, 1.0]], [1.0, 3.0], loss="absolute")([1.0, 1.0])
    1.0
    """

    def __init__(self, X: ArrayLike, y: ArrayLike, loss: Any = "squared") -> None:
        self.X = as_array("X", X, (None, None))
        self.y, self.loss = as_array("y", y, (len(self.X),)), as_loss(loss)
        self.loss.check_labels(self.y)
        self.dim = self.X.shape[1]

    def __call__(self, x: ArrayLike) -> float:
        return float(self.loss(self.X @ as_array("x", x, (self.dim,)), self.y).mean())

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        return self.loss.derivative(self.X @ x, self.y) @ self.X / len(self.y)

    def _simplified(self) -> "QuadraticLoss | FunctionLoss":
        X, y, n = self.X, self.y, len(self.y)
        if self.loss.name == "squared" and self.dim <= _MAX_GRAM:
            return QuadraticLoss(2 / n * (X.T @ X), 2 / n * (y @ X), float(y @ y) / n)
        if self.loss.formula is None:
            return _ArrayRisk(self)
        columns = (in_blocks(column[:, None]).ravel() for column in (y, np.full(n, 1 / n)))
        return FunctionLoss(risk, Rows(self.loss.formula, in_blocks(X), *columns), _risk_gradient)


class _ArrayRisk(FunctionLoss):
    """An empirical risk under the user's own loss, which is called on many points' predictions at once."""

    def __init__(self, whole: EmpiricalRisk) -> None:
        super().__init__(whole, None, whole._gradient)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ArrayRisk, (self.function,)

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        X, y, loss = self.function.X, self.function.y, self.function.loss
        pieces = np.array_split(points, 1 + len(points) * len(y) // 2**20)
        return np.concatenate([loss(piece @ X.T, y).mean(axis=1) for piece in pieces])
