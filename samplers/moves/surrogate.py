"""Proposals by slice updates on a quadratic surrogate of the energy, times the prior itself (Liu 2001, section 9.4.3).

The updates know the wall and cost no evaluation of the loss. A run of them from a random place, forwards or backwards,
is reversible for the surrogate, so only the surrogate's error decides whether its end is accepted. The `step` is the
length of the run.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, lean_kernel
from samplers._numba.lanes import LANES, full, get_lane, scratch, view
from samplers.kernels.blocks import aligned_empty, fill_block
from samplers.kernels.random import below, uniform
from samplers.losses.energy import Energy
from samplers.losses.function import FunctionLoss
from samplers.moves.approximation import Approximation, approximate
from samplers.moves.base import DONE, Chain, Move, Sample, Schedule, Trace, Walkers, is_full, record
from samplers.moves.metropolis import JUMP, OUTSIDE, accept_each, propose, propose_all
from samplers.moves.quadratic import (
    TruncatedGaussian,
    gaussian_axes,
    run_updates,
    set_gradient,
    sweep_length,
    truncated_gaussian,
)
from samplers.moves.shape import Shape, square_factor, whitened
from samplers.priors.base import Prior, place

_LONGEST_RUN = 3  # sweeps, after which a walker has mostly forgotten its start, even on the wall
_SHORTEST_SHARE = 0.3  # a run's length is random down to this share, since a short one frees a walker in the tails
_ACCEPTANCE = 0.5  # what the length is tuned to: a rejection wastes the whole run as well as the evaluation
_NEARLY_EXACT = 0.25  # a variance of the error in nats, at which three quarters of the full runs are accepted
_FAR_WALL = 2.0  # standard deviations, that every coordinate may add at once and stay inside
_WINDOW_STEPS = 16  # of each walker between two refits
_GAIN = 0.3  # of the log length for one step of a chain's walkers


class SurrogateProposal(NamedTuple):
    geometry: Any
    law: TruncatedGaussian
    centre: np.ndarray
    slope: np.ndarray  # the law's gradient there
    longest: int  # updates
    block: np.ndarray  # working room, (d, LANES)
    gradient: np.ndarray


class SurrogateState(NamedTuple):
    step: np.ndarray  # (1,)
    pending: np.ndarray  # (1,): whether proposals wait for their energies
    slots: np.ndarray


@implements(propose, SurrogateProposal)
def _propose(
    proposal: SurrogateProposal, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    """One proposal for each walker."""
    law, block, gradient = proposal.law, proposal.block, proposal.gradient
    dim = len(law.b)
    surrogate = scratch(block, 1, 1)
    count = 0
    for start in range(0, len(slots), LANES):
        fill_block(walkers.points, start, block)
        set_gradient(law, block, gradient)
        share = _SHORTEST_SHARE + (1.0 - _SHORTEST_SHARE) * uniform(stream)
        first = below(stream, 2 * len(law.wall) + len(law.axes))
        direction = 2 * below(stream, 2) - 1
        run_updates(law, block, gradient, first, 1 + int(step * share * proposal.longest), direction, stream)
        twice = full(block, 0.0)
        for j in range(dim):
            twice += (view(block, 0)[j] - proposal.centre[j]) * (view(gradient, 0)[j] + proposal.slope[j])
        surrogate[0] = 0.5 * twice
        for lane in range(min(LANES, len(slots) - start)):
            for j in range(dim):
                asked.white[count, j] = asked.positions[count, j] = block[j, lane]
            log_prior = place(proposal.geometry, asked.positions[count], asked.points[count])
            slots[start + lane] = OUTSIDE if log_prior == -math.inf else count
            if log_prior > -math.inf:
                asked.log_base[count] = log_prior + get_lane(surrogate, lane)
                count += 1
    return count


@lean_kernel
def _transition(proposal: SurrogateProposal, chain: Chain, trace: Trace) -> int:
    state = chain.state
    if state.pending[0]:
        acceptance = accept_each(chain.walker, chain.asked, state.slots, chain.stream) / len(state.slots)
        record(trace, chain.walker)
        if trace.adapting:
            step = state.step[0] * math.exp(_GAIN * (acceptance - _ACCEPTANCE))
            state.step[0] = min(max(step, 1.0 / proposal.longest), JUMP)
    state.pending[0] = not is_full(trace)
    if is_full(trace):
        return DONE
    return propose_all(proposal, chain.walker, chain.asked, state.slots, state.step[0], chain.stream)


def surrogate_law(prior: Prior, approximation: Approximation) -> TruncatedGaussian:
    """exp(-the approximation) times the prior."""
    A = approximation.hessian
    b = A @ approximation.centre - approximation.slope
    axes = gaussian_axes(A, prior.spread)
    if prior.precision is not None:
        A, b = A + np.diag(prior.precision), b + prior.precision * prior.centre
    return truncated_gaussian(A, b, prior.wall, axes)


def _without_far_wall(law: TruncatedGaussian) -> TruncatedGaussian:
    """A wall that is out of reach triples a sweep for nothing. The prior itself still refuses what passes it."""
    if not len(law.wall):
        return law
    with np.errstate(over="ignore", invalid="ignore"):  # a flat direction has no mean
        mean = (law.axes @ law.b / law.curvatures) @ law.axes
        spreads = np.sqrt(1 / law.curvatures @ law.axes**2)
        is_far = law.wall @ (np.abs(mean) + _FAR_WALL * spreads) < 1
    return law._replace(wall=np.empty(0)) if is_far else law


class Surrogate(Move):
    """It needs a `refit` before its first step."""

    name = "surrogate"
    weighs_points = True
    transition = staticmethod(_transition)
    most_asked = walkers_a_chain = LANES

    approximation: Approximation | None = None

    @property
    def is_close(self) -> bool:
        return self.approximation is not None and self.approximation.is_close

    @property
    def is_nearly_exact(self) -> bool:
        """Then even the Student-t's heavier tails are no reason to prefer jumps."""
        return self.approximation is not None and self.approximation.residual_variance < _NEARLY_EXACT

    def check(self, function: FunctionLoss | None) -> None:
        if not self.prior.sweepable:
            raise ValueError(f"method='surrogate' needs an l1 ball or a Gaussian prior, not {self.prior!r}")

    def refit(self, energy: Energy, sample: Sample, shape: Shape, stream: np.ndarray) -> None:
        """Where no approximation can be made, the last one stays. At first that is 0, so the prior alone proposes."""
        found = approximate(self.prior, energy, sample.points, sample.energy, square_factor(shape))
        self.approximation = found or self.approximation or Approximation.flat(self.prior)
        self._law = _without_far_wall(surrogate_law(self.prior, self.approximation))

    def first_step(self) -> float:
        """The surrogate's error grows along a run as a random walk does, and one nat of it is affordable."""
        assert self.approximation is not None
        return JUMP / max(self.approximation.residual_variance, 1.0)

    def schedule(self, fitted: bool) -> Schedule:
        return Schedule(_WINDOW_STEPS * LANES, 1, min(60 + 15 * self.prior.dim, 2000))

    def new_state(self, fitted: bool, batched: bool) -> SurrogateState:
        return SurrogateState(np.full(1, self.first_step()), np.zeros(1, np.bool_), np.zeros(LANES, np.int64))

    def target(self, shape: Shape) -> SurrogateProposal:
        assert self.approximation is not None
        law, centre = self._law, self.approximation.centre
        room = aligned_empty((2, self.prior.dim, LANES))
        longest = _LONGEST_RUN * sweep_length(law)
        return SurrogateProposal(self.prior.geometry, law, centre, law.A @ centre - law.b, longest, room[0], room[1])

    def walkers(self, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
        """Their `white` coordinates are the points themselves."""
        walkers = super().walkers(shape, points, energy, stream)
        target = self.target(shape)
        offsets = walkers.points - target.centre
        surrogate = offsets @ target.slope + 0.5 * np.einsum("ij,ij->i", offsets @ target.law.A, offsets)
        return walkers._replace(white=walkers.points.copy(), log_base=walkers.log_base + surrogate)

    def whitened(self, shape: Shape, points: np.ndarray, stream: np.ndarray) -> np.ndarray:
        return whitened(shape.factor, points - shape.mean)
