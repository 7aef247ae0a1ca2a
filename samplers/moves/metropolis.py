"""The Metropolis-Hastings step, for MCMC and SMC alike. A proposal, in a file of its own, only proposes.

A proposal has two kinds. A *jump* does not depend on the state. A *walk* does, and its length is the `step`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import dispatched, inline, lean_kernel
from samplers._numba.lanes import LANES
from samplers.kernels.linalg import copy_into, dot
from samplers.kernels.random import uniform
from samplers.losses.function import FunctionLoss
from samplers.moves.base import DONE, Chain, Move, Trace, Walkers, is_full, log_ratio, move_to, record
from samplers.priors.base import place

JUMP = 1.0  # the step that asks for jumps
OUTSIDE = -1  # the slot of a proposal that left the support, or that was refused
ACCEPTANCE = 0.3  # what a walk's step is tuned to: between the best rates for one and for many dimensions
FIRST_STEP = 0.3
_SHORTEST_STEP = 1e-9
_LONGEST_WALK = 0.99
_CHAIN_GAIN = 0.05  # of the log step for one walk: it settles within some hundred walks
_POPULATION_GAIN = 2.0  # for a whole population's walks, whose acceptance rate is nearly exact


class Cycle(NamedTuple):
    """A chain repeats so many jumps, and then so many walks."""

    jumps: int
    walks: int


# The more jumps are accepted, the less the walks add. Each line gives the least acceptance rate for its cycle.
_CYCLES = {0.5: Cycle(256, 2), 0.15: Cycle(64, 4), 0.03: Cycle(32, 16), 0.0: Cycle(2, 32)}

_NUMBERS = np.dtype(
    [
        ("step", np.float64),
        ("jumps", np.int64),
        ("walks", np.int64),
        ("in_cycle", np.int64),  # proposals decided since the cycle began
        ("walks_at_once", np.int64),
        ("pending", np.int64),  # proposals that wait for their energies
        ("jumps_made", np.int64),
        ("jumps_taken", np.int64),
    ],
    align=True,
)


class MetropolisState(NamedTuple):
    numbers: np.ndarray  # one record of _NUMBERS
    slots: np.ndarray  # each proposal's row in `asked`, or OUTSIDE


@dispatched
def propose(  # type: ignore[empty-body]
    proposal: Any, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    """Make len(slots) proposals, shared evenly among the walkers.

    Those in the support are packed into `asked`, with their `log_base`, and their number is returned.
    """


@lean_kernel
def propose_all(
    proposal: Any, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    return propose(proposal, walkers, asked, slots, step, stream)


@inline
def keep_inside(geometry: Any, axis: np.ndarray, asked: Walkers, slots: np.ndarray) -> int:
    """Pack the proposed positions that lie in the support and on the axis's side, and return their number.

    Each gets its point, and the prior's log density is added to its `log_base`.
    """
    count = 0
    for k in range(len(slots)):
        log_prior = place(geometry, asked.positions[k], asked.points[count])
        if log_prior == -math.inf or dot(asked.points[count], axis) < 0.0:
            slots[k] = OUTSIDE
            continue
        if count < k:
            copy_into(asked.positions[count], asked.positions[k])
            copy_into(asked.white[count], asked.white[k])
            asked.log_hastings[count] = asked.log_hastings[k]
        asked.log_base[count] = asked.log_base[k] + log_prior
        slots[k] = count
        count += 1
    return count


@inline
def _is_below_exp(u: float, x: float) -> bool:
    """Whether u < e^x. That lies between 1 + x and 1/(1 - x), which mostly spares the logarithm."""
    return u < 1.0 + x or (u * (1.0 - x) < 1.0 and math.log(u) < x)


@inline
def _accept(walkers: Walkers, i: int, asked: Walkers, slot: int, stream: np.ndarray) -> bool:
    if slot == OUTSIDE or not _is_below_exp(uniform(stream), log_ratio(walkers, i, asked, slot)):
        return False
    move_to(walkers, i, asked, slot)
    return True


@lean_kernel
def accept_each(walkers: Walkers, asked: Walkers, slots: np.ndarray, stream: np.ndarray) -> int:
    """Decide one proposal for each walker. A refused one's slot becomes OUTSIDE. Returns the number accepted."""
    accepted = 0
    for i in range(len(slots)):
        if _accept(walkers, i, asked, slots[i], stream):
            accepted += 1
        else:
            slots[i] = OUTSIDE
    return accepted


def tuned_step(step: float, acceptance: float) -> float:
    """A population's next step."""
    return min(max(step * math.exp(_POPULATION_GAIN * (acceptance - ACCEPTANCE)), _SHORTEST_STEP), JUMP)


@lean_kernel
def _transition(proposal: Any, chain: Chain, trace: Trace) -> int:
    """Jumps do not depend on the state, so all of a cycle's are evaluated at once.

    So are several walks from one state, of which those after the first accepted are thrown away. That fills the lanes
    of a vector loss.
    """
    state = chain.state.numbers[0]
    slots = chain.state.slots
    jumping = state.in_cycle < state.jumps
    for k in range(state.pending):
        accepted = _accept(chain.walker, 0, chain.asked, slots[k], chain.stream)
        state.in_cycle += 1
        record(trace, chain.walker)
        if jumping:
            state.jumps_made += 1
            state.jumps_taken += accepted
        elif trace.adapting:
            step = state.step * math.exp(_CHAIN_GAIN * (accepted - ACCEPTANCE))
            state.step = min(max(step, _SHORTEST_STEP), _LONGEST_WALK)
        if is_full(trace) or (accepted and not jumping):
            break
    state.pending = 0
    state.in_cycle %= state.jumps + state.walks
    if is_full(trace):
        return DONE
    if state.in_cycle < state.jumps:
        state.pending = state.jumps - state.in_cycle
        step = JUMP
    else:
        state.pending = min(state.walks_at_once, state.jumps + state.walks - state.in_cycle)
        step = state.step
    return propose_all(proposal, chain.walker, chain.asked, slots[: state.pending], step, chain.stream)


class Metropolis(Move):
    """A subclass writes `target`, which returns a proposal, and `first_cycle`."""

    name = "metropolis"
    weighs_points = True
    transition = staticmethod(_transition)
    most_asked = max(cycle.jumps for cycle in _CYCLES.values())

    def first_cycle(self, fitted: bool) -> Cycle:
        raise NotImplementedError

    def check(self, function: FunctionLoss | None) -> None:
        pass  # jumps cross any gap, and no gradient is needed

    def window(self) -> int:
        """25 draws for each dimension fit a covariance, within limits that keep a warm-up short and meaningful."""
        return max(250, min(25 * self.prior.dim, 1000))

    def max_thin(self) -> int:
        """A random walk needs some d/0.3 steps for one independent draw. This allows about five times that."""
        return min(60 + 15 * self.prior.dim, 2000)

    def new_state(self, fitted: bool, batched: bool) -> MetropolisState:
        numbers = np.zeros(1, _NUMBERS)
        numbers["step"] = FIRST_STEP
        numbers["jumps"], numbers["walks"] = self.first_cycle(fitted)
        numbers["walks_at_once"] = LANES if batched else 1
        return MetropolisState(numbers, np.zeros(self.most_asked, np.int64))

    def set_cycle(self, state: MetropolisState, acceptance: float) -> None:
        """For this acceptance rate of jumps."""
        cycle = next(cycle for least, cycle in _CYCLES.items() if acceptance >= least)
        state.numbers["jumps"], state.numbers["walks"] = cycle

    def retune(self, states: list[MetropolisState], shrinkage: float) -> None:
        made = sum(int(state.numbers["jumps_made"][0]) for state in states)
        taken = sum(int(state.numbers["jumps_taken"][0]) for state in states)
        for state in states:
            numbers = state.numbers
            if made:
                self.set_cycle(state, taken / made)
            numbers["in_cycle"] = numbers["jumps_made"] = numbers["jumps_taken"] = 0
            numbers["step"] = np.minimum(numbers["step"] * max(shrinkage, 1.0), _LONGEST_WALK)
