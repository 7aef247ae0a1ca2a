"""Proposals by slice updates on a quadratic surrogate of the energy, times the prior itself (Liu 2001, section 9.4.3).

The updates know the boundary and cost no evaluation of the loss. A run of them from a random place, forwards or
backwards, is reversible for the surrogate, so only the surrogate's error decides whether its end is accepted.
"""

import math

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, store_first, view
from samplers.kernels.blocks import aligned_empty, in_blocks, out_of_blocks
from samplers.kernels.random import below, new_stream, uniform
from samplers.moves.approximation import Approximation, approximate
from samplers.moves.base import ProposingMove, Sample
from samplers.moves.quadratic import TruncatedGaussian, gaussian_axes, run_updates, set_gradient, truncated_gaussian
from samplers.moves.target import Target

_LONGEST_RUN = 3  # sweeps, after which a walker is mostly decorrelated from its start, even on the boundary
_SHORTEST_SHARE = 0.3  # a run's length is random down to this share, since a short one frees a walker in the tails
_ACCEPTANCE = 0.5  # what the length is tuned to: a rejection wastes the whole run as well as the evaluation
_WIDER = 10.0  # than the points, so that the limit does not bind
_GAIN = 1.0  # of the log length


@lean_kernel
def _run(
    law: TruncatedGaussian,
    longest: float,
    blocks: np.ndarray,
    workspace: np.ndarray,
    stream: np.ndarray,
    rises: np.ndarray,
) -> None:
    """Move each block in place, and write how far each walker's surrogate energy has risen."""
    start = view(workspace[0], 0)
    start_gradient = view(workspace[1], 0)
    gradient = workspace[2]
    for k in range(len(blocks)):
        x = view(blocks[k], 0)
        set_gradient(law, blocks[k], gradient)
        for j in range(len(gradient)):
            start[j] = x[j]
            start_gradient[j] = view(gradient, 0)[j]
        count = 1 + int(longest * (_SHORTEST_SHARE + (1.0 - _SHORTEST_SHARE) * uniform(stream)))
        run_updates(law, blocks[k], gradient, below(stream, law.updates), count, 2 * below(stream, 2) - 1, stream)
        twice = full(gradient, 0.0)
        for j in range(len(gradient)):
            twice += (x[j] - start[j]) * (view(gradient, 0)[j] + start_gradient[j])
        store_first(view(rises, k * LANES), len(rises) - k * LANES, 0.5 * twice)


class Surrogate(ProposingMove):
    name = "surrogate"
    run_share = 1.0  # of the longest run

    def __init__(self, target: Target) -> None:
        if not target.prior.truncates_gaussians:
            raise ValueError(f"method='surrogate' needs an l1 ball or a Gaussian prior, or a Box, not {target.prior!r}")
        super().__init__(target)
        self.approximation = Approximation.flat(target.prior)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        """Where no approximation can be made, the last one stays. At first that is 0, so the prior alone proposes."""
        prior = self.target.prior
        found = approximate(sample)
        if found is not None and self.approximation.residual_variance == np.inf:
            # The surrogate's error grows along a run as a random walk does, and one nat of it is affordable.
            self.run_share = 1 / max(found.residual_variance, 1.0)
        self.approximation = found or self.approximation
        centre, slope, A, *_ = self.approximation
        # An unbounded box has no spread of its own to limit the axes by.
        spread = prior.spread if prior.proper else np.maximum(prior.spread, _WIDER * sample.points.std(axis=0))
        b = A @ centre - slope
        axes = gaussian_axes(A, spread)
        if prior.precision is not None:
            A = A + np.diag(prior.precision)
            b = b + prior.precision * prior.centre
        self._law = truncated_gaussian(prior, A, b, axes)

    def propose(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        count, dim = points.shape
        blocks = in_blocks(points)
        rises = np.empty(count)
        longest = _LONGEST_RUN * self._law.updates
        _run(self._law, self.run_share * longest, blocks, aligned_empty((3, dim, LANES)), new_stream(rng), rises)
        return out_of_blocks(blocks, count), rises

    def step(self, rng: np.random.Generator) -> None:
        super().step(rng)
        if self.adapting:
            tuned = self.run_share * math.exp(_GAIN * (self.acceptance - _ACCEPTANCE))
            self.run_share = min(max(tuned, 1 / (_LONGEST_RUN * self._law.updates)), 1.0)
