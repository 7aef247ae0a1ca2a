"""Slice sampling of a convex quadratic loss within a ball or a box, by the updates of `quadratic.py`."""

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, get_lane, scratch, view
from samplers.kernels.blocks import aligned_empty, copy_lane, fill_block
from samplers.moves.base import Sample
from samplers.moves.compiled import CompiledMove, Stretch
from samplers.moves.quadratic import TruncatedGaussian, gaussian_axes, run_updates, set_gradient, truncated_gaussian
from samplers.moves.target import Target

_MAX_FITTED_AXES = 64  # dimensions up to which a sample has enough points to fit the axes
_MAX_AXES = 1000  # and up to which the eigenvectors of A are worth finding
_A_SQUARED_DIMENSION = 1e-8  # seconds, in a sweep of a block
_LARGEST = 1e150  # whose square is still a float64


@lean_kernel
def _run(law: TruncatedGaussian, stretch: Stretch, workspace: np.ndarray) -> None:
    """Write the draws first .. end - 1 of these walkers, a block of them at a time, each with its own stream."""
    points, streams, thin, first, end, values, energy = stretch
    block = workspace[0]
    gradient = workspace[1]
    energies = scratch(workspace, 1, 1)
    for start in range(0, len(points), LANES):
        fill_block(points, start, block)
        set_gradient(law, block, gradient)
        for column in range(first, end):
            run_updates(law, block, gradient, np.int64(0), thin * law.updates, np.int64(1), streams[start // LANES])
            twice = full(block, 0.0)
            for j in range(len(block)):
                twice += view(block, 0)[j] * (view(gradient, 0)[j] - law.b[j])
            energies[0] = 0.5 * twice
            for lane in range(min(LANES, len(points) - start)):
                energy[start + lane, column] = get_lane(energies, lane)
                copy_lane(block, lane, values[start + lane, column])


class TruncatedSlice(CompiledMove):
    name = "slice"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        prior = target.prior
        loss = target.cut_quadratic
        assert loss is not None
        self._constant = loss.constant
        if not (np.abs(loss.A).max() < _LARGEST and np.abs(loss.b).max() < _LARGEST):
            raise ValueError("rate * loss is too large for float64: lower the rate or rescale the loss")
        self.max_thin = 4 + 2000 // (prior.dim + 20)  # a sweep costs d^2, so many dimensions get few
        self.cost = _A_SQUARED_DIMENSION * (prior.dim + 10) ** 2
        axes = gaussian_axes(loss.A, prior.spread) if prior.dim <= _MAX_AXES else np.empty((0, prior.dim))
        self._law = truncated_gaussian(prior, loss.A, loss.b, axes)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        prior = self.target.prior
        points = sample.points
        if prior.dim <= _MAX_FITTED_AXES and min(len(points), 8 * sample.effective) > 4 * prior.dim:
            variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(points / prior.spread, rowvar=False)))
            lengths = np.sqrt(np.maximum(variances, 1e-14 * variances[-1]))  # rounding can leave one below 0
            self._law = truncated_gaussian(
                prior, self._law.A, self._law.b, directions.T * lengths[:, None] * prior.spread
            )

    def run_kernel(self, stretch: Stretch) -> None:
        _run(self._law, stretch, aligned_empty((2, stretch.points.shape[1], LANES)))
        stretch.energy[:, stretch.first : stretch.end] += self._constant

    def step(self, rng: np.random.Generator) -> None:
        super().step(rng)
        self.energy = self.target.evaluate(self.points)  # by residuals, which a large y does not cancel
