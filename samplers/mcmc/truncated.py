"""Chains for a convex quadratic loss within a wall. Each has a walker in every lane."""

from typing import NamedTuple

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, get_lane, scratch, view
from samplers.kernels.blocks import aligned_empty
from samplers.kernels.random import new_stream
from samplers.kernels.threads import stopping
from samplers.losses.energy import Term
from samplers.mcmc.chains import Chains, Report
from samplers.moves.quadratic import TruncatedGaussian, gaussian_axes, set_gradient, sweep, truncated_gaussian
from samplers.priors.base import Prior

_MAX_FITTED_AXES = 64  # dimensions up to which a window has enough draws to fit the axes
_MAX_AXES = 1000  # and up to which the eigenvectors of A are worth finding
_WORK_A_CALL = 10_000_000  # in squared dimensions: about a tenth of a second, since Ctrl-C waits for the call
_LARGEST = 1e150  # whose square is still a float64


class Ensemble(NamedTuple):
    block: np.ndarray  # (d, LANES)
    gradient: np.ndarray
    stream: np.ndarray


@lean_kernel
def _run(
    law: TruncatedGaussian, ensemble: Ensemble, thin: int, first: int, end: int, values: np.ndarray, energy: np.ndarray
) -> None:
    """Make the steps first .. end - 1 of every walker."""
    block, gradient = ensemble.block, ensemble.gradient
    steps = -(-len(values) // LANES)
    energies = scratch(block, 1, 1)
    set_gradient(law, block, gradient)
    for step in range(first, end):
        for _ in range(thin):
            sweep(law, block, gradient, ensemble.stream)
        twice = full(block, 0.0)
        for j in range(len(block)):
            twice += view(block, 0)[j] * (view(gradient, 0)[j] - law.b[j])
        energies[0] = 0.5 * twice
        for lane in range(LANES):
            row = lane * steps + step
            if row < len(values):
                energy[row] = get_lane(energies, lane)
                for j in range(len(block)):
                    values[row, j] = block[j, lane]


class TruncatedChains(Chains):
    name = "slice"
    walkers = LANES
    window = 16 * LANES
    max_windows = 20

    def __init__(
        self, prior: Prior, term: Term, chains: int, init: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        super().__init__(prior, term)
        self.max_thin = 4 + 2000 // (prior.dim + 20)  # a sweep costs d^2, so many dimensions get few
        A, b = term.rate * term.loss.A, term.rate * term.loss.b
        if not (np.abs(A).max() < _LARGEST and np.abs(b).max() < _LARGEST):
            raise ValueError("rate * loss is too large for float64: lower the rate or rescale the loss")
        axes = gaussian_axes(A, prior.spread) if prior.dim <= _MAX_AXES else np.empty((0, prior.dim))
        self.law = truncated_gaussian(A, b, prior.wall, axes)
        for k in range(chains):  # chain k takes every chains-th point of `init`
            block = aligned_empty((prior.dim, LANES))
            block[:] = (
                prior.sample(LANES, rng=rng).T if init is None else init[(k + chains * np.arange(LANES)) % len(init)].T
            )
            self.states.append(Ensemble(block, aligned_empty(block.shape), new_stream(rng)))

    def advance(self, state: Ensemble, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        steps = -(-len(values) // LANES)
        batch = 1 + _WORK_A_CALL // (self.thin * (self.prior.dim + 10) ** 2)
        for first in range(0, steps, batch):
            if stopping():
                return
            end = min(first + batch, steps)
            _run(self.law, state, self.thin, first, end, values, energy)
            report(len(values) * end // steps - len(values) * first // steps)
        energy += self.term.rate * self.term.loss.constant

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        dim, wall = self.prior.dim, self.prior.wall
        if dim <= _MAX_FITTED_AXES and energy.size > 4 * dim:
            covariance = np.atleast_2d(np.cov(values.reshape(-1, dim) * wall, rowvar=False))
            variances, directions = np.linalg.eigh(covariance)
            lengths = np.sqrt(np.maximum(variances, 1e-14 * variances[-1]))  # rounding can leave one below 0
            self.law = truncated_gaussian(self.law.A, self.law.b, wall, directions.T * lengths[:, None] / wall)
