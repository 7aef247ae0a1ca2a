"""Metropolis, slice and HMC chains: one loop that answers a move's questions about the loss."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from samplers.kernels.jit import kernel
from samplers.kernels.lanes import LANES
from samplers.kernels.random import new_stream
from samplers.kernels.threads import stopping
from samplers.losses.calls import (
    BadValue,
    Compiled,
    Context,
    FunctionLoss,
    bad_loss,
    compiled,
    energies,
    energy_gradient,
    entry_point,
)
from samplers.losses.energy import Energy, Term
from samplers.losses.linear import QuadraticLoss
from samplers.mcmc.chains import Chains, Report
from samplers.mcmc.starts import Start
from samplers.moves.hmc import hmc_turn
from samplers.moves.metropolis import metropolis_turn
from samplers.moves.shape import Shape, fit_shape
from samplers.moves.slice import slice_turn
from samplers.moves.state import DONE, GRADIENT, REGISTERS, Chain, Target, Trace, empty_walkers, start_walkers
from samplers.priors.geometry import SPARSE
from samplers.priors.laws import Prior

_MOST_JUMPS = 256
_FAR = 50.0  # times a typical squared distance from a shape's centre


def as_function(term: Term) -> FunctionLoss | None:
    """The loss as a function of one point, if it is one."""
    loss = term.loss._as_function() if isinstance(term.loss, QuadraticLoss) else term.loss
    return loss if isinstance(loss, FunctionLoss) else None


@kernel
def _drive(
    turn: Any, loss: Any, gradient: Any, context: Any, target: Target, chain: Chain, trace: Trace, turns: int
) -> None:
    """Runs compiled for a Numba loss, and as plain Python for any other."""
    for _ in range(turns):
        wanted = turn(target, chain, trace)
        if wanted == DONE:
            return
        if wanted == GRADIENT:
            energy_gradient(gradient, context, chain.asked.points[0], chain.vectors[0])
        elif wanted:
            energies(loss, context, chain.asked.points[:wanted], chain.asked.energy)


class MachineChains(Chains):
    def __init__(self, name: str, prior: Prior, term: Term, start: Start, rng: np.random.Generator) -> None:
        super().__init__(prior, term)
        self.name, self.target, self.stream = name, Target(prior._geometry, start.shape), new_stream(rng)
        self.function, dim, sparse = as_function(term), prior.dim, prior._geometry.kind == SPARSE
        self.start = start
        self.max_thin = {"metropolis": min(60 + 15 * dim, 2000), "slice": 2 + 300 // (dim + 20), "hmc": 8}[name]
        if name == "metropolis":
            self.window, self.thin = max(250, min(25 * dim, 1000)), 10 + dim if sparse else 1 if start.fitted else dim
        if not start.fitted:
            self.min_windows, self.max_windows = 4, 16
        room = _MOST_JUMPS if name == "metropolis" else 1
        for point, energy in zip(start.points, start.energy, strict=True):
            registers, stream = np.zeros(1, REGISTERS), new_stream(rng)
            registers["step"], registers["tries"] = 0.3, 1 if self.function else LANES
            registers["jumps"], registers["walks"] = (0, LANES) if sparse else (32, 16) if start.fitted else (2, 32)
            walker = start_walkers(self.target, point[None], np.array([energy]), stream)
            slots, vectors = np.zeros(room, np.int64), np.zeros((4, dim))
            self.states.append(Chain(walker, empty_walkers(room, dim), slots, vectors, registers, stream))

    def advance(self, state: Chain, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        state.registers["adapting"] = self.adapting
        trace, turns, done = Trace(values, energy, self.thin, np.zeros(2, np.int64)), 1, 0
        context = Context(
            self.term.rate, self.function.data if self.function else None, np.full(self.prior.dim, np.nan)
        )
        loop = self._loop(context, state, trace)
        try:
            # The draws do not depend on how the turns are cut into calls, so the clock may do the cutting.
            while done < len(values) and not stopping():
                start = time.perf_counter()
                loop(self.target, state, trace, turns)
                turns = max(1, min(8 * turns, int(turns * 0.1 / (time.perf_counter() - start + 1e-9))))
                report(trace.counts[0] - done)
                done = trace.counts[0]
        except BadValue:
            raise bad_loss(state.asked.points[0] if self.name == "hmc" else context.point) from None

    def _loop(self, context: Context, chain: Chain, trace: Trace) -> Callable[..., None]:
        turn = {"metropolis": metropolis_turn, "slice": slice_turn, "hmc": hmc_turn}[self.name]
        function = self.function
        if function is not None and function.native is not None:
            state = [numba.typeof(part) for part in (self.target, chain, trace)]
            gradient = function.native_gradient() if self.name == "hmc" else Compiled(numba.none, None)
            if gradient is not None:
                move = compiled(turn, *state)
                assert move is not None
                kinds, addresses = zip(move, function.native, gradient, strict=True)
                return partial(
                    entry_point(_drive, *kinds, function.context_type, *state, numba.int64), *addresses, context
                )
        return partial(_drive.py_func, turn, Energy(self.term).evaluate_many, self._gradient, context)

    def _gradient(self, point: np.ndarray) -> np.ndarray:
        assert self.function is not None
        return self.term.rate * self.function.gradient_at(point)

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        geometry, points = self.target.geometry, np.ascontiguousarray(values).reshape(-1, self.prior.dim)
        weights = np.full(len(points), 1 / len(points))
        shape = fit_shape(geometry, points, weights, effective, self.term.symmetric, self.target.shape, self.stream)
        if (lost := self._lost_starts(shape, energy)).any():
            shape = self.target.shape
        rescaled = float(np.median(np.abs(self.target.shape.factor).max(axis=0) / np.abs(shape.factor).max(axis=0)))
        self.target = Target(geometry, shape)
        made, taken = (sum(chain.registers[name][0] for chain in self.states) for name in ("jumps_made", "jumps_taken"))
        for k, chain in enumerate(self.states):
            registers = chain.registers
            if made:
                plans = ((0.5, _MOST_JUMPS, 2), (0.15, 64, 4), (0.03, 32, 16), (0.0, 2, 32))
                registers["jumps"], registers["walks"] = next(plan[1:] for plan in plans if taken / made >= plan[0])
            for name in ("turn", "adapted", "jumps_made", "jumps_taken"):
                registers[name] = 0
            registers["step"] = np.minimum(registers["step"] * max(rescaled, 1.0), 0.99)
            at = (
                (self.start.points[[k]], self.start.energy[[k]])
                if lost[k]
                else (chain.walker.points, chain.walker.energy)
            )
            self.states[k] = chain._replace(walker=start_walkers(self.target, *at, chain.stream))

    def _lost_starts(self, shape: Shape, energy: np.ndarray) -> np.ndarray:
        """Which chains started in a mode that every chain has left.

        Chains that rarely change mode can all meet in one by chance. A shape fitted there would keep them in it, and
        no diagnosis could tell.
        """
        start, geometry = self.start, self.target.geometry
        if not start.fitted or geometry.kind == SPARSE:
            return np.zeros(len(self.states), bool)
        white = start_walkers(Target(geometry, shape), start.points, start.energy, self.stream.copy()).white
        far = (white**2).sum(axis=1) > _FAR * (self.prior.dim + 4)
        return far & (start.energy < energy.max() + 5.0)  # a start that is merely poor is no mode
