"""What a move must provide, and what it works on.

A move never calls the loss. Its kernel, `transition`, writes the points that it wants into `chain.asked` and returns
how many, and finds their energies there when it is next called. One loop then serves every move and every loss.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from samplers._numba.jit import inline
from samplers.kernels.linalg import copy_into
from samplers.losses.energy import Energy
from samplers.losses.function import FunctionLoss
from samplers.moves.shape import Shape, folded, whitened
from samplers.priors.base import Prior, place_all

# A transition's other answers.
DONE = -1  # the trace is full
GRADIENT = -2  # the gradient at asked.points[0] is wanted in chain.gradient

TARGET_CORRELATION = 0.3  # 4 x 1,000 such draws pass the diagnosis, also in the tails
_SHORT = 0.4  # every other walk of a population is this much shorter


class Target(NamedTuple):
    """The prior, and the shape that a move steers by."""

    geometry: Any
    wall: np.ndarray
    shape: Shape


class Walkers(NamedTuple):
    """The target's density is exp(log_base - energy), against a measure for which the move is reversible."""

    points: np.ndarray  # (n, d)
    positions: np.ndarray  # (n, d)
    white: np.ndarray  # (n, d): positions in the shape's standard coordinates
    energy: np.ndarray  # (n,)
    log_base: np.ndarray  # (n,)
    log_hastings: np.ndarray  # (n,): of a proposal that is not reversible for that measure; otherwise 0


class Chain(NamedTuple):
    walker: Walkers
    asked: Walkers
    gradient: np.ndarray
    stream: np.ndarray
    state: Any  # the move's own named tuple


class Trace(NamedTuple):
    """Where a chain writes every `thin`-th state. Several walkers' states are laid out walker after walker."""

    values: np.ndarray
    energy: np.ndarray
    steps: int  # states of each walker
    thin: int
    adapting: bool  # whether the move may tune itself
    written: np.ndarray  # (1,): steps so far
    skipped: np.ndarray  # (1,): transitions since the last of them


class Schedule(NamedTuple):
    """How a warm-up begins."""

    window: int  # draws a chain between two fits of the shape
    thin: int
    max_thin: int
    min_windows: int = 2
    correlation: float = TARGET_CORRELATION  # between successive draws, which the thinning aims at


class Sample(NamedTuple):
    """Equally weighted points that follow the target, or nearly."""

    points: np.ndarray
    energy: np.ndarray
    effective: float  # how many independent draws they are worth


class Move:
    """A move under one prior. A subclass sets `name` and `transition`, and writes `schedule` and `new_state`."""

    name: ClassVar[str]
    transition: ClassVar[Any]  # a kernel of (target, chain, trace)
    needs_gradient: ClassVar[bool] = False
    most_asked: ClassVar[int] = 1  # points at a time
    walkers_a_chain: ClassVar[int] = 1
    weighs_points: ClassVar[bool] = False  # whether log_base - energy is the log of the target over a proposal

    def __init__(self, prior: Prior) -> None:
        self.prior = prior

    def check(self, function: FunctionLoss | None) -> None:
        """Refuse a prior or a loss that does not suit. `function` is None for a loss of many points at once."""
        check_connected(self.name, self.prior)
        if self.needs_gradient and (function is None or function.gradient is None):
            raise ValueError(f"method={self.name!r} needs a gradient: pass gradient=, or use 'metropolis' or 'slice'")
        if self.needs_gradient and not self.prior.differentiable:
            raise ValueError(f"method={self.name!r} needs the prior's gradient too: give it one, or use 'slice'")

    def schedule(self, fitted: bool) -> Schedule:
        """`fitted` says that the chains start on the target, with a shape that fits it."""
        raise NotImplementedError

    def new_state(self, fitted: bool, batched: bool) -> Any:
        """One chain's state. `batched` says that the loss is much cheaper on LANES points at once."""
        raise NotImplementedError

    def refit(self, energy: Energy, sample: Sample, shape: Shape, stream: np.ndarray) -> None:
        """Learn more than the shape."""

    def retune(self, states: list[Any], shrinkage: float) -> None:
        """Change the chains' states after a new fit, which made the shape `shrinkage` times smaller."""

    def ready_for(self, state: Any, draws: int) -> Any:
        """The state in which a chain begins a run of so many draws."""
        return state

    def statistics(self, states: list[Any]) -> dict[str, np.ndarray]:
        """What the move noted of each draw of the last run, (chains, draws), under ArviZ's names."""
        return {}

    def population_step(self, step: float, moves: int) -> float:
        """For a population's move with this number, where the tuned step is `step`.

        In a corner of the support, a step that suits most particles strands those nearest the corner.
        """
        return _SHORT * step if step < 1.0 and moves % 2 == 0 else step

    def target(self, shape: Shape) -> Any:
        """The first argument of `transition`."""
        return Target(self.prior.with_thickness(shape.thickness), self.prior.wall, shape)

    def walkers(self, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
        """Walkers at these points, or at their mirror images where the shape is folded."""
        return start_walkers(self.prior, shape, points, energy, stream)

    def whitened(self, shape: Shape, points: np.ndarray, stream: np.ndarray) -> np.ndarray:
        """The points in the shape's standard coordinates."""
        return self.walkers(shape, points, np.zeros(len(points)), stream).white


def check_connected(method: str, prior: Prior) -> None:
    if not prior.connected:
        raise ValueError(f"method={method!r} cannot move between the faces of {prior!r}: use 'metropolis'")


def start_walkers(prior: Prior, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
    """Walkers whose `log_base` is the prior's log density."""
    positions = prior.lift(folded(points, shape.axis), shape.thickness, stream)
    placed = np.empty(points.shape)
    log_prior = np.empty(len(points))
    place_all(prior.with_thickness(shape.thickness), positions, placed, log_prior)
    log_prior[log_prior == -np.inf] = 0.0  # a start on the wall may be outside by rounding
    white = whitened(shape.factor, positions - shape.mean)
    return Walkers(placed, positions, white, energy.copy(), log_prior, np.zeros(len(points)))


def room_like(walkers: Walkers, count: int) -> Walkers:
    return Walkers(*(np.zeros((count, *part.shape[1:])) for part in walkers))


@inline
def move_to(walkers: Walkers, i: int, asked: Walkers, k: int) -> None:
    copy_into(walkers.points[i], asked.points[k])
    copy_into(walkers.positions[i], asked.positions[k])
    copy_into(walkers.white[i], asked.white[k])
    walkers.energy[i] = asked.energy[k]
    walkers.log_base[i] = asked.log_base[k]


@inline
def log_ratio(walkers: Walkers, i: int, asked: Walkers, k: int) -> float:
    """The log acceptance ratio from walkers[i] to asked[k]. Like terms cancel first, since they may be huge."""
    return (walkers.energy[i] - asked.energy[k]) + (asked.log_base[k] - walkers.log_base[i]) + asked.log_hastings[k]


@inline
def is_full(trace: Trace) -> bool:
    return trace.written[0] == trace.steps


@inline
def record(trace: Trace, walker: Walkers) -> None:
    """Count one transition."""
    trace.skipped[0] += 1
    if trace.skipped[0] >= trace.thin and not is_full(trace):
        for k in range(len(walker.points)):
            row = k * trace.steps + trace.written[0]
            if row < len(trace.values):
                copy_into(trace.values[row], walker.points[k])
                trace.energy[row] = walker.energy[k]
        trace.written[0] += 1
        trace.skipped[0] = 0
