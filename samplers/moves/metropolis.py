"""The Metropolis-Hastings step, for MCMC and SMC alike.

Both proposals are reversible for the fitted Student-t, so both are accepted on the ratio target/t. A *jump* is an
independent draw from the t. A *walk* is a preconditioned Crank-Nicolson step, w' = sqrt(1 - step^2) w + step sqrt(Z) e,
with the t's scale Z drawn given w (Kamatani 2017); it shrinks to a random walk as the step does.
"""

import math

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.linalg import copy_into, dot
from samplers.kernels.random import fill_normal, gamma, uniform
from samplers.moves.shape import position_of
from samplers.moves.sparse import propose_sparse
from samplers.moves.state import DONE, Chain, Target, Trace, Walkers, is_full, log_student, move_to, record
from samplers.priors.geometry import SPARSE, place

JUMP = 1.0  # the step that asks for independent proposals
ACCEPTANCE = 0.3  # what a walk's step is tuned to


@lean_kernel
def propose(
    target: Target, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    """Make len(slots) proposals, shared evenly among the walkers. Those in the support are packed into `asked`."""
    geometry, shape = target
    count, tries, dim = 0, len(slots) // len(walkers.points), walkers.points.shape[1]
    if geometry.kind != SPARSE:
        fill_normal(stream, asked.white[: len(slots)])
    for k in range(len(slots)):
        if geometry.kind == SPARSE:
            copy_into(asked.points[count], walkers.points[k // tries])
            log_prior = walkers.log_prior[k // tries] + propose_sparse(asked.points[count], shape.thickness, stream)
        else:
            old, new, noise = walkers.white[k // tries], asked.white[count], asked.white[k]
            if step == JUMP:
                scale = shape.dof / gamma(stream, 0.5 * shape.dof)
            else:
                scale = (shape.dof + dot(old, old)) / gamma(stream, 0.5 * (shape.dof + dim))
            kept, scale = math.sqrt(1.0 - step**2), step * math.sqrt(0.5 * scale)
            for j in range(dim):
                new[j] = kept * old[j] + scale * noise[j]
            position_of(shape, new, asked.positions[count])
            log_prior = place(geometry, shape.thickness, asked.positions[count], asked.points[count])
            if dot(asked.positions[count], shape.axis) < 0.0:
                log_prior = -math.inf
        slots[k] = count if log_prior > -math.inf else -1
        if log_prior > -math.inf:
            asked.log_prior[count] = log_prior
            count += 1
    return count


@inline
def _accept(target: Target, walkers: Walkers, i: int, asked: Walkers, k: int, stream: np.ndarray) -> bool:
    if k < 0:
        return False
    log_ratio = (walkers.energy[i] - asked.energy[k]) + (asked.log_prior[k] - walkers.log_prior[i])
    if target.geometry.kind != SPARSE:
        log_ratio += log_student(target.shape, walkers.white[i]) - log_student(target.shape, asked.white[k])
    if not math.log(uniform(stream)) < log_ratio:
        return False
    move_to(walkers, i, asked, k)
    return True


@lean_kernel
def accept_each(target: Target, walkers: Walkers, asked: Walkers, slots: np.ndarray, stream: np.ndarray) -> int:
    """Decide one proposal for each walker. A refused one's slot becomes -1. Returns the number accepted."""
    accepted = 0
    for i in range(len(slots)):
        if _accept(target, walkers, i, asked, slots[i], stream):
            accepted += 1
        else:
            slots[i] = -1
    return accepted


@lean_kernel
def tuned_step(step: float, acceptance: float) -> float:
    """A population's next step."""
    return min(max(step * math.exp(2.0 * (acceptance - ACCEPTANCE)), 1e-9), JUMP)


@lean_kernel
def memory(first: np.ndarray, second: np.ndarray) -> float:
    """The mean over columns of the correlation between two states of a population."""
    count, dim = first.shape
    correlation, columns = 0.0, 0
    for j in range(dim):
        a = b = aa = bb = ab = 0.0
        for i in range(count):
            u, v = first[i, j] - first[0, j], second[i, j] - second[0, j]
            a, b, aa, bb, ab = a + u, b + v, aa + u * u, bb + v * v, ab + u * v
        if bb > 0.0:  # copies of one start have no correlation to measure, and count as unmixed
            correlation += (count * ab - a * b) / ((count * aa - a * a) * (count * bb - b * b)) ** 0.5 if aa else 1.0
            columns += 1
    return correlation / columns if columns else 0.0


@lean_kernel
def metropolis_turn(target: Target, chain: Chain, trace: Trace) -> int:
    """A chain repeats a cycle of `jumps` jumps and `walks` walks.

    Jumps do not depend on the state, so all are evaluated at once. So are up to `tries` walks from one state, of which
    those after the first accepted are thrown away. That fills the lanes of a vector loss.
    """
    state = chain.registers[0]
    jumping = state.turn < state.jumps
    for k in range(state.pending):
        accepted = _accept(target, chain.walker, 0, chain.asked, chain.slots[k], chain.stream)
        state.turn += 1
        record(trace, chain.walker)
        if jumping:
            state.jumps_made, state.jumps_taken = state.jumps_made + 1.0, state.jumps_taken + accepted
        elif state.adapting:
            state.step = min(max(state.step * math.exp(0.05 * (accepted - ACCEPTANCE)), 1e-9), 0.99)
        if is_full(trace) or (accepted and not jumping):
            break
    state.pending, state.turn = 0, state.turn % (state.jumps + state.walks)
    if is_full(trace):
        return DONE
    jumping = state.turn < state.jumps
    state.pending = state.jumps - state.turn if jumping else min(state.tries, state.jumps + state.walks - state.turn)
    step = JUMP if jumping else state.step
    return propose(target, chain.walker, chain.asked, chain.slots[: state.pending], step, chain.stream)
