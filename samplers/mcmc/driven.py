"""Chains of any `Move`: one loop that answers the move's questions about the loss."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samplers._numba.jit import kernel
from samplers._numba.native import INTEGER, NONE, POINT, POINTS, Compiled, compiled, entry_point, type_of
from samplers._numba.vectorised import NOT_VECTORISED
from samplers.kernels.random import new_stream
from samplers.kernels.threads import stopping
from samplers.losses.calls import BadValue, Context, bad_loss, energies, energy_gradient
from samplers.losses.energy import Energy, Term, as_function
from samplers.losses.rows import RowLoss, at_points
from samplers.mcmc.chains import Chains, Report, silent
from samplers.mcmc.starts import Start
from samplers.mcmc.switching import better_move, gradient_is_quicker
from samplers.moves.base import DONE, GRADIENT, Chain, Move, Sample, Trace, room_like
from samplers.moves.hmc import HMC
from samplers.moves.mixture import Mixture
from samplers.moves.shape import Shape, fit_shape
from samplers.moves.student import StudentMetropolis
from samplers.moves.surrogate import Surrogate

_NO_FUNCTION = Compiled(NONE, None)  # type: ignore[arg-type]
_CALL_SECONDS = 0.1  # for one call of the loop, since Ctrl-C waits for it
_FASTEST_GROWTH = 8  # of the transitions in a call, whose first few say little about their cost
_FAR = 50.0  # times a typical squared distance from a shape's centre
_POOR = 5.0  # nats above the chains' highest energy: such a start is merely poor, and no mode


@kernel
def _drive(
    transition: Any, loss: Any, gradient: Any, context: Any, target: Any, chain: Chain, trace: Trace, calls: int
) -> None:
    """Runs compiled for a Numba loss, and as plain Python for any other."""
    for _ in range(calls):
        wanted = transition(target, chain, trace)
        if wanted == DONE:
            return
        if wanted == GRADIENT:
            energy_gradient(gradient, context, chain.asked.points[0], chain.gradient)
        elif wanted:
            energies(loss, context, chain.asked.points[:wanted], chain.asked.energy)


class DrivenChains(Chains):
    def __init__(
        self, move: Move, term: Term, start: Start, chains: int, rng: np.random.Generator, *, may_switch: bool
    ) -> None:
        super().__init__(move.prior, term)
        self.start = start
        self.shape = start.shape
        self.may_switch = may_switch
        self.stream = new_stream(rng)
        only_jumps = isinstance(move, StudentMetropolis) and start.jumps is not None and start.jumps.suffice
        self._first = np.arange(chains * move.walkers_a_chain).reshape(-1, chains).T % len(start.points)
        streams = [new_stream(rng) for _ in range(chains)]
        self._begin(move, start.points[self._first], start.energy[self._first], streams, start.fitted, only_jumps)
        if only_jumps and start.on_target:
            assert isinstance(move, StudentMetropolis) and start.jumps is not None
            for chain in self.states:
                move.set_cycle(chain.state, start.jumps.acceptance)
            self.thin = start.jumps.thin
            self.tuned = True

    def _begin(
        self, move: Move, points: np.ndarray, energy: np.ndarray, streams: list[Any], fitted: bool, only_jumps: bool
    ) -> None:
        """Take up a move, with walkers at `points` (chains, walkers, dim)."""
        loss = self.term.loss
        self.move, self.name, self.walkers = move, move.name, move.walkers_a_chain
        has_kernel = isinstance(loss, RowLoss) and loss.loss.formula is not None
        self.in_lanes = has_kernel and (only_jumps or self.walkers > 1)  # the points asked then fill them
        self.function = None if self.in_lanes else as_function(loss)
        self.window, self.thin, self.max_thin, self.min_windows, self.target_correlation = move.schedule(fitted)
        if not fitted:  # the chains must first find the target, and then fit it
            self.min_windows += 2
            self.max_windows = 16
        self._loop: Callable[..., None] | None = None
        self.states = []
        for own_points, own_energy, stream in zip(points, energy, streams, strict=True):
            walker = move.walkers(self.shape, own_points, own_energy, stream)
            state = move.new_state(fitted, batched=self.function is None and not self.in_lanes)
            asked = room_like(walker, move.most_asked)
            self.states.append(Chain(walker, asked, np.zeros(self.prior.dim), stream, state))

    def run(self, values: np.ndarray, threads: int, report: Report = silent, client: Any = None) -> np.ndarray:
        self.states = [chain._replace(state=self.move.ready_for(chain.state, values.shape[1])) for chain in self.states]
        return super().run(values, threads, report, client)

    def statistics(self) -> dict[str, np.ndarray]:
        return self.move.statistics([chain.state for chain in self.states])

    def advance(self, state: Chain, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        target = self.move.target(self.shape)
        steps = -(-len(values) // self.walkers)
        trace = Trace(values, energy, steps, self.thin, self.adapting, np.zeros(1, np.int64), np.zeros(1, np.int64))
        data = self.term.loss.batch() if self.in_lanes else self.function and self.function.data
        asks_many = self.function is not None and self.move.most_asked > 1
        vectorised = self.function.vectorised(state.walker.points[0]) if asks_many else NOT_VECTORISED  # type: ignore[union-attr]
        context = Context.of(self.term.rate, data, self.prior.dim, vectorised)
        if self._loop is None:
            self._loop = self._make_loop(context, target, state, trace)
        calls = 1
        done = 0
        try:
            # The draws do not depend on how the transitions are cut into calls, so the clock may do the cutting.
            while done < len(values) and not stopping():
                start = time.perf_counter()
                self._loop(context, target, state, trace, calls)
                affordable = int(calls * _CALL_SECONDS / (time.perf_counter() - start + 1e-9))
                calls = max(1, min(_FASTEST_GROWTH * calls, affordable))
                written = len(values) * int(trace.written[0]) // steps
                report(written - done)
                done = written
        except BadValue:
            raise bad_loss(state.asked.points[0] if self.move.most_asked == 1 else context.point) from None

    def _make_loop(self, context: Context, target: Any, chain: Chain, trace: Trace) -> Callable[..., None]:
        function, transition = self.function, self.move.transition
        loss, gradient = None, _NO_FUNCTION
        if self.in_lanes:
            loss = compiled(at_points, POINTS, type_of(context.data), POINT)
        elif function is not None and function.runs_compiled(chain.walker.points[0]):
            loss = function.native
        if self.move.needs_gradient and loss is not None and function is not None:
            gradient = function.native_gradient  # type: ignore[assignment]
        state_types = [type_of(part) for part in (target, chain, trace)]
        if loss is None or gradient is None:
            in_python = function is not None and loss is None
            evaluate = self._python_energies if in_python else Energy(self.term).evaluate_many
            return partial(_drive.py_func, entry_point(transition, *state_types), evaluate, self._gradient)
        natives: list[Any] = [compiled(transition, *state_types), loss, gradient]
        loop = entry_point(_drive, *(native.kind for native in natives), type_of(context), *state_types, INTEGER)
        return partial(loop, *(native.address for native in natives))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loop": None}  # its addresses mean nothing in another process

    def _python_energies(self, points: np.ndarray) -> list[float]:
        """In Python's own floats: a move mostly asks for one point, on which NumPy would cost more than the loss."""
        assert self.function is not None
        found = []
        for point in points:
            loss = self.function.in_python(point)
            energy = loss if loss == math.inf else self.term.rate * loss
            if not energy > -math.inf:
                raise bad_loss(point)
            found.append(energy)
        return found

    def _gradient(self, point: np.ndarray) -> np.ndarray:
        assert self.function is not None
        return self.term.rate * self.function.gradient_at(point)

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        points = np.ascontiguousarray(values).reshape(-1, self.prior.dim)
        weights = np.full(len(points), 1 / len(points))
        shape = fit_shape(self.prior, points, weights, effective, self.term.symmetric, self.shape, self.stream)
        lost = self._lost_starts(shape, energy)
        if lost.any():
            shape = self.shape
        shrinkage = float(np.median(np.abs(self.shape.factor).max(axis=0) / np.abs(shape.factor).max(axis=0)))
        self.shape = shape
        if not (lost.any() and isinstance(self.move, Mixture)):  # it would forget the mode too
            self.move.refit(Energy(self.term), Sample(points, energy.ravel(), effective), shape, self.stream)
        self.move.retune([chain.state for chain in self.states], shrinkage)
        for k, (chain, first) in enumerate(zip(self.states, self._first, strict=True)):
            if lost[k]:
                walker = self.move.walkers(shape, self.start.points[first], self.start.energy[first], chain.stream)
            else:
                walker = self.move.walkers(shape, chain.walker.points, chain.walker.energy, chain.stream)
            self.states[k] = chain._replace(walker=walker)

    def switch(self, values: np.ndarray, energy: np.ndarray, effective: float) -> bool:
        if not self.may_switch:
            return False
        sample = Sample(values.reshape(-1, self.prior.dim), energy.ravel(), effective)
        diverging = self.statistics().get("diverging", np.zeros(energy.shape, bool))
        diverged = bool(diverging[:, self._late(energy.shape[1])].any())  # the step size is settled by then
        move = better_move(
            self.move, Energy(self.term), sample, self.shape, self.stream, chains=len(values), diverged=diverged
        )
        if move is None and isinstance(self.move, Surrogate):
            step = float(np.mean([chain.state.step for chain in self.states]))
            move = HMC(self.prior) if gradient_is_quicker(step, self.term) else None
        if move is None:
            return False
        points = np.array([chain.walker.points[:1] for chain in self.states])
        energies = np.array([chain.walker.energy[:1] for chain in self.states])
        self._first = self._first[:, :1]
        self._begin(move, points, energies, [chain.stream for chain in self.states], self.start.fitted, False)
        return True

    def _lost_starts(self, shape: Shape, energy: np.ndarray) -> np.ndarray:
        """Which chains started in a mode that every chain has left.

        Chains that rarely change mode can all meet in one by chance. A shape fitted there would keep them in it, and
        no diagnosis could tell.
        """
        if not self.start.fitted:
            return np.zeros(len(self.states), bool)
        first = self._first[:, 0]
        points, values = self.start.points[first], self.start.energy[first]
        white = self.move.whitened(shape, points, self.stream.copy())
        far = (white**2).sum(axis=1) > _FAR * (self.prior.dim + 4)
        return far & (values < energy.max() + _POOR)
