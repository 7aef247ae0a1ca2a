"""The stream's learner in array code: its mix loss and its averaged predictions, for many indices at once.

T_j T_k = (T_{j+k} + T_{|j-k|})/2 gives a task's Gram matrix from 2S - 1 sums. Rows are float32 and go in pieces that
stay in the cache; the small matrices, and the sum over tasks, are float64.
"""

import numpy as np

from benchmarks.stream import PARTICLES, SCALE, SIZE, ZETA, Stream
from samplers import SMC, L1Sphere

_J, _K = np.indices((SIZE, SIZE))
_RIDGE = np.diag(1 / (2 * ZETA * SCALE**2))
_ROWS_A_PIECE, _MATRICES_A_BLOCK = 2**16, 2**11


def chebyshev(z, size: int):
    """T_0(z), ..., T_{size-1}(z), one after another, in NumPy or JAX."""
    twice, before, now = 2 * z, z * 0 + 1, z
    yield before
    yield now
    for _ in range(size - 2):
        following = twice * now
        following -= before
        before, now = now, following
        yield now


def task_energies(xp, moments, products):
    """zeta n L_t up to a constant, from sum T_k (2S - 1, tasks, points) and sum y T_k (S, tasks, points).

    It is log det(M)/2 - zeta b' M^-1 b, where M is the Gram matrix plus the ridge, by elimination across the batch.
    """
    matrix = (moments[_J + _K] + moments[abs(_J - _K)]) / 2 + xp.asarray(_RIDGE, moments.dtype)[:, :, None, None]
    energy = 0.0
    for _ in range(SIZE):
        pivot, first = matrix[0, 0], products[0]
        energy += xp.log(pivot) / 2 - ZETA * first**2 / pivot
        column = matrix[0, 1:] / pivot
        matrix, products = matrix[1:, 1:] - column[:, None] * matrix[0, 1:], products[1:] - column * first
    return energy


class MixLoss:
    """The summed energies of the tasks first .. end - 1, as a batch loss for `samplers`."""

    symmetric = True

    def __init__(self, X: np.ndarray, ones_and_y: np.ndarray, first: int, end: int) -> None:
        self.X, self.ones_and_y, self.first, self.end = X, ones_and_y, first, end

    @classmethod
    def of(cls, stream: Stream) -> "MixLoss":
        X, y = (array.astype(np.float32) for array in stream.arrays())
        return cls(X, np.stack([np.ones_like(y), y], axis=1), 0, len(y))

    def between(self, first: int, end: int) -> "MixLoss":
        return MixLoss(self.X, self.ones_and_y, first, end)

    def merge(self, rate: float, other: "MixLoss", other_rate: float) -> "MixLoss | None":
        return self.between(self.first, other.end) if rate == other_rate == 1 and self.end == other.first else None

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        thetas, total = np.ascontiguousarray(points.T, np.float32), np.zeros(len(points))
        block = max(1, _MATRICES_A_BLOCK // len(points))
        for first in range(self.first, self.end, block):
            tasks = slice(first, min(first + block, self.end))
            sums = _sums(self.X[tasks], self.ones_and_y[tasks], thetas).astype(np.float64)
            total += task_energies(np, sums[:, :, 0], sums[:SIZE, :, 1]).sum(axis=0)
        return total


def _sums(X: np.ndarray, ones_and_y: np.ndarray, thetas: np.ndarray) -> np.ndarray:
    sums = np.empty((2 * SIZE - 1, len(X), 2, thetas.shape[1]), np.float32)
    piece = max(1, _ROWS_A_PIECE // (X.shape[1] * thetas.shape[1]))
    for first in range(0, len(X), piece):
        tasks = slice(first, first + piece)
        for k, values in enumerate(chebyshev(X[tasks] @ thetas, len(sums))):
            np.matmul(ones_and_y[tasks], values, out=sums[k, tasks])
    return sums


def predictions(X: np.ndarray, y: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each index's prediction of each row from the rows before it, (rows, points), by the Kalman recursion."""
    features = np.stack(list(chebyshev(X @ points.T.astype(np.float32), SIZE)), axis=1)
    mean, out = np.zeros((SIZE, len(points)), np.float32), np.empty((len(y), len(points)), np.float32)
    covariance = np.repeat(np.diag(SCALE**2).astype(np.float32)[:, :, None], len(points), axis=2)
    for row, target, prediction in zip(features, y, out, strict=True):
        np.einsum("jp,jp->p", mean, row, out=prediction)
        direction = np.einsum("jkp,kp->jp", covariance, row)
        gain = direction / (np.einsum("jp,jp->p", direction, row) + 1 / (2 * ZETA))
        mean += gain * (target - prediction)
        covariance -= gain[:, None] * direction
    return out


def learn(stream: Stream, seed: int):
    """EWALL's job, by the same SMC: the last cloud, and the mean loss of the averaged predictions."""
    loss, losses = MixLoss.of(stream), []
    smc = SMC(L1Sphere(len(stream.theta)), PARTICLES, rng=seed, threads=1)
    for t, (X, (_, y)) in enumerate(zip(loss.X, loss.ones_and_y, strict=True)):
        cloud = smc.cloud
        losses.append(np.mean((predictions(X, y, cloud.values) @ cloud.weights - y) ** 2))
        smc.update(loss.between(t, t + 1))
    return smc.cloud, float(np.mean(losses))
