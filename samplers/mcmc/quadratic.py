"""Chains for a convex quadratic loss: exact draws under a Gaussian prior, and walkers in lanes on a ball."""

import numpy as np

from samplers.kernels.jit import lean_kernel
from samplers.kernels.lanes import LANES, full, view
from samplers.kernels.random import fill_normal, new_stream
from samplers.kernels.threads import stopping
from samplers.losses.energy import Term
from samplers.losses.linear import QuadraticLoss
from samplers.mcmc.chains import Chains, Report
from samplers.moves.quadratic import Bowl, make_bowl, set_gradient, sweep
from samplers.priors.laws import Prior

_MAX_ADAPTED, _MAX_AXES = 64, 1000  # dimensions up to which the axes are fitted to draws, and used at all


def is_convex_quadratic(term: Term) -> bool:
    return isinstance(term.loss, QuadraticLoss) and term.loss._is_convex()


class ExactChains(Chains):
    name, max_windows = "exact", 0

    def __init__(self, prior: Prior, term: Term, chains: int, rng: np.random.Generator) -> None:
        super().__init__(prior, term)
        _, _, roots, centre = prior._geometry
        precision = term.rate * term.loss.A + np.diag(roots**2)
        try:
            self.root = np.linalg.inv(np.linalg.cholesky(precision))
        except np.linalg.LinAlgError:
            raise ValueError("rate * A + the prior's precision is not positive definite: no such law exists") from None
        self.mean = self.root.T @ (self.root @ (term.rate * term.loss.b + roots**2 * centre))
        self.states = [new_stream(rng) for _ in range(chains)]

    def advance(self, state: np.ndarray, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        fill_normal(state, values)
        values[:] = self.mean + values @ self.root
        energy[:] = self.term.rate * self.term.loss.evaluate_many(values)
        report(len(values))


@lean_kernel
def _run_lanes(
    bowl: Bowl,
    room: np.ndarray,
    stream: np.ndarray,
    thin: int,
    span: tuple[int, int],
    values: np.ndarray,
    energy: np.ndarray,
) -> None:
    """Make the steps span[0] .. span[1] - 1 of every walker. `room` holds the walkers, their gradient and energy."""
    dim, steps = values.shape[1], -(-len(values) // LANES)
    block, gradient = room[:dim], room[dim : 2 * dim]
    set_gradient(bowl, block, gradient)
    for step in range(span[0], span[1]):
        for _ in range(thin):
            sweep(bowl, block, gradient, stream)
        twice = full(room, 0.0)
        for j in range(dim):
            twice += view(block, 0)[j] * (view(gradient, 0)[j] - bowl.b[j])
        view(room, 0)[2 * dim] = 0.5 * twice
        for lane in range(LANES):
            row = lane * steps + step
            if row < len(values):
                energy[row] = room[2 * dim, lane]
                for j in range(dim):
                    values[row, j] = block[j, lane]


class LaneChains(Chains):
    name, walkers, window, max_windows = "slice", LANES, 16 * LANES, 20

    def __init__(
        self, prior: Prior, term: Term, chains: int, init: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        super().__init__(prior, term)
        dim, (_, radius, weights, _) = prior.dim, prior._geometry
        self.A, self.b, self.max_thin = term.rate * term.loss.A, term.rate * term.loss.b, 4 + 2000 // (dim + 20)
        if not (np.abs(self.A).max() < 1e150 and np.abs(self.b).max() < 1e150):
            raise ValueError("rate * loss is too large for float64: lower the rate or rescale the loss")
        axes = np.empty((0, dim))
        if dim <= _MAX_AXES:
            spread = radius / weights * np.sqrt(2 / ((dim + 1) * (dim + 2)))
            curvatures, directions = np.linalg.eigh(spread[:, None] * self.A * spread)
            axes = directions.T * spread / np.sqrt(1 + np.maximum(curvatures, 0))[:, None]
        self._set_axes(axes)
        for k in range(chains):
            room = np.zeros((2 * dim + 1, LANES))
            room[:dim] = prior.sample(LANES, rng=rng).T if init is None else init[k][:, None]
            self.states.append((room, new_stream(rng)))

    def _set_axes(self, axes: np.ndarray) -> None:
        geometry = self.prior._geometry
        self.bowl = make_bowl(self.A, self.b, geometry.weights, geometry.radius, np.ascontiguousarray(axes))

    def advance(
        self, state: tuple[np.ndarray, np.ndarray], values: np.ndarray, energy: np.ndarray, report: Report
    ) -> None:
        steps, batch = -(-len(values) // LANES), 1 + 10_000_000 // (self.thin * (self.prior.dim + 10) ** 2)
        for first in range(0, steps, batch):
            if stopping():
                return
            last = min(first + batch, steps)
            _run_lanes(self.bowl, *state, self.thin, (first, last), values, energy)
            report(len(values) * last // steps - len(values) * first // steps)
        energy += self.term.rate * self.term.loss.constant

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        if self.prior.dim <= _MAX_ADAPTED and energy.size > 4 * self.prior.dim:
            weights = self.prior._geometry.weights
            scatter = np.atleast_2d(np.cov(values.reshape(-1, self.prior.dim) * weights, rowvar=False))
            variances, directions = np.linalg.eigh(scatter)
            self._set_axes(directions.T * np.sqrt(np.maximum(variances, 1e-14 * variances[-1]))[:, None] / weights)
