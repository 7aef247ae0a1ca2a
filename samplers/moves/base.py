"""What a move is. The same one serves MCMC chains and SMC particles.

A move carries a population of *walkers*, all in step, and each of its steps leaves the target exactly invariant. A new
move has a `name`, and subclasses one of these:

- `ProposingMove`, and writes `propose`, just as a user's own move does.
- `FreeMove`, in `free.py`, to work in the prior's free coordinates, where there is no boundary. It writes `step`, and
  hands its proposals to `decide`. `hmc.py` shows how to get gradients there.
- `Move` itself, and writes `step`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from samplers.moves.fit import Preconditioner, StudentFit, fit_student, tuned_frame
from samplers.moves.target import Frame, Target, Walkers


class Trace(NamedTuple):
    """Where a move writes its walkers' states. Each array begins with the axes (walkers, steps)."""

    values: np.ndarray
    energy: np.ndarray
    statistics: dict[str, np.ndarray]  # the move's own, under ArviZ's names


class Sample:
    """Equally weighted points that follow the target, or nearly, and are worth `effective` independent draws."""

    def __init__(
        self,
        target: Target,
        points: np.ndarray,
        energy: np.ndarray,
        effective: float,
        previous: Preconditioner,
        rng: np.random.Generator,
    ) -> None:
        self.target = target
        self.points = points
        self.energy = energy
        self.effective = effective
        self._previous = previous
        self._rng = rng

    @cached_property
    def fit(self) -> StudentFit:
        return fit_student(self.target, self.points, None, self.effective, self._previous, self._rng)

    @cached_property
    def frame(self) -> Frame:
        """Free coordinates that suit the points, for a move that needs no more of a fit."""
        if "fit" in vars(self):
            return self.fit.frame
        return tuned_frame(self.target, self.points, np.ones(len(self.points)), self._previous, self._rng)[0]

    @property
    def preconditioner(self) -> Preconditioner:
        """For the next sample's fit: this one's, if any move has asked for it."""
        return self.fit.preconditioner if "fit" in vars(self) else self._previous

    def moved_to(self, points: np.ndarray, energy: np.ndarray) -> "Sample":
        return Sample(self.target, points, energy, self.effective, self.preconditioner, self._rng)


class Move:
    """`points` (walkers, dim) and `energy` are the walkers' state. A step replaces arrays and writes into none, so a
    shallow copy of a move can go on by itself.
    """

    name: ClassVar[str]  # in a plan
    method: ClassVar[str | None] = None  # the `method=` that it counts as, if that is not its name
    walkers_a_chain = 16  # one vector of lanes. More would make runs so short that the diagnosis misses a stuck walker
    window = 16  # steps of a warm-up between two fits, or 0 for a move that has nothing to tune
    min_windows = 2
    thin = 1  # steps between two draws, as a first guess
    draw_correlation = 0.3  # between successive draws, which thinning aims at: 4 x 1,000 such draws pass the diagnosis
    particle_correlation = 0.05  # with their starts, at which particles have moved enough
    adapting = True  # whether a step may tune the next, which chains allow in the warm-up only
    rescaled: tuple[int, ...] = ()  # the scales that it moves together with their effects, and so into their necks
    acceptance = 1.0  # of the last step
    points: np.ndarray
    energy: np.ndarray

    def __init__(self, target: Target) -> None:
        """Raises a ValueError if the move does not suit the prior or the loss."""
        self.target = target
        self.max_thin = _most_walk_steps(target.prior.dim)  # unless a step does more than one of a random walk

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        """Learn from points of the target. `start` follows."""

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        self.points = points
        self.energy = energy

    @property
    def walkers(self) -> Walkers:
        return Walkers(self.points, self.energy)

    def step(self, rng: np.random.Generator) -> None:
        raise NotImplementedError

    def advance(self, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Make several steps. Returns the move's own statistics of each walker, if it has any, under ArviZ's names."""
        for _ in range(steps):
            self.step(rng)
        return {}

    def fill(self, trace: Trace, thin: int, rng: np.random.Generator) -> Iterator[int]:
        """Write every `thin`-th state. It yields how many it has written, often enough for a progress bar."""
        for column in range(trace.energy.shape[1]):
            for name, values in self.advance(thin, rng).items():
                trace.statistics.setdefault(name, np.empty(trace.energy.shape, values.dtype))[:, column] = values
            trace.values[:, column] = self.points
            trace.energy[:, column] = self.energy
            yield column + 1

    def correlation(self, before: np.ndarray, now: np.ndarray) -> float:
        """Of the walkers with earlier points of theirs."""
        return mean_correlation(before, now)


class ProposingMove(Move):
    """Metropolis-Hastings on the points themselves. The prior, its support and the loss are dealt with here."""

    def propose(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | float]:
        """A new point for each of these, and log q(back)/q(forth)."""
        raise NotImplementedError

    def step(self, rng: np.random.Generator) -> None:
        self.decide(*self.propose(self.points, rng), rng)

    def decide(self, proposals: np.ndarray, log_hastings: np.ndarray | float, rng: np.random.Generator) -> None:
        prior = self.target.prior
        is_possible = prior.holds(proposals) & (log_hastings > -np.inf)
        proposals = chosen(is_possible, proposals, self.points)
        energy = self.target.evaluate(proposals, is_possible, self.walkers)
        log_prior_ratio = prior.log_density(proposals) - prior.log_density(self.points)
        accepted = accepts((self.energy - energy) + log_prior_ratio + log_hastings, rng)
        self.points = chosen(accepted, proposals, self.points)
        self.energy = chosen(accepted, energy, self.energy)
        self.acceptance = np.count_nonzero(accepted) / len(accepted)


def _most_walk_steps(dim: int) -> int:
    """Between two draws: five times the d/0.3 steps that a random walk needs, within what a run can afford."""
    return min(60 + 15 * dim, 2000)


def accepts(log_ratio: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return log_ratio > -rng.standard_exponential(len(log_ratio))


def chosen(accepted: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.where(accepted if new.ndim == 1 else accepted[:, None], new, old)


def mean_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Over the columns that vary in `second`. Where `first` holds copies of one value, it counts as 1."""
    first = first - first[0]
    second = second - second[0]
    weights = np.full(len(first), 1 / len(first))
    first = first - weights @ first
    second = second - weights @ second
    products: Any = [np.einsum("ij,ij->j", a, b) for a, b in ((first, second), (first, first), (second, second))]
    spreads = np.sqrt(products[1]) * np.sqrt(products[2])
    varies = products[2] > 0
    found = np.divide(products[0], spreads, out=np.ones(len(spreads)), where=spreads > 0)
    return float(found[varies].sum() / max(varies.sum(), 1))


def check_connected(name: str, target: Target) -> None:
    if not target.prior.connected:
        raise ValueError(f"method={name!r} cannot move between the faces of {target.prior!r}: use 'metropolis'")
