"""What every back end shares: independent chains, run on threads or workers, and their warm-up."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samplers import cluster
from samplers.kernels.threads import run_jobs
from samplers.losses.energy import WORTH_A_THREAD, Term
from samplers.moves.base import TARGET_CORRELATION
from samplers.priors.base import Prior
from samplers.results.cloud import fold
from samplers.results.diagnosis import RARELY_USED
from samplers.results.draws import Run

Report = Callable[[int], None]  # told how many more draws are done

_SHORTEST_WINDOW = 8  # draws, from fewer of which nothing can be learned
_MOST_THINNER, _MOST_THICKER = 3.0, 0.25  # one window's noisy correlation changes the thinning by this much at most
_A_COORDINATE = 2e-8  # seconds that the quickest moves take for one coordinate of one transition
_SETTLED = 0.5  # a relative change in the thinning that no longer calls for another window
_DRIFT = 0.7  # in standard deviations of the energy, between a window's halves


def silent(done: int) -> None:
    """A report that goes nowhere."""


class Chains:
    """A back end. It keeps one state for each chain, which only `advance` reads, and tunes itself in `refit`."""

    name: str
    window = 100  # draws a chain between refits
    min_windows = 2
    max_windows = 10
    max_thin = 1
    target_correlation = TARGET_CORRELATION
    tuned = False  # whether the chains are on the target and thinned, and need no warm-up
    walkers = 1  # in a chain, whose draws are laid out walker after walker

    def __init__(self, prior: Prior, term: Term) -> None:
        self.prior = prior
        self.term = term
        self.thin = 1
        self.adapting = True
        self.correlation = 0.0  # between successive draws, as the warm-up last measured it
        self.states: list[Any] = []
        self.warm_up_runs: list[Run] = []

    def advance(self, state: Any, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        """Fill one chain's values (n, dim) and energy (n,), changing its state in place."""
        raise NotImplementedError

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        """Learn from a window of all chains' draws, which is worth about `effective` independent ones."""

    def switch(self, values: np.ndarray, energy: np.ndarray, effective: float) -> bool:
        """Take up another method, if this window shows the need. Returns whether it did."""
        return False

    def statistics(self) -> dict[str, np.ndarray]:
        """What the method noted of each draw of the last run, under ArviZ's names."""
        return {}

    def run(self, values: np.ndarray, threads: int, report: Report = silent, client: Any = None) -> np.ndarray:
        """Fill values (chains, n, dim), and return their energies."""
        energy = np.empty(values.shape[:2])
        if client is None:
            jobs = [partial(self.advance, *chain, report) for chain in zip(self.states, values, energy, strict=True)]
            seconds = energy.size * self.thin * self._least_cost()
            run_jobs(jobs, threads if seconds > WORTH_A_THREAD else 1)
            return energy
        cluster.ready_workers(client)
        shared = client.submit(_same, self, pure=False)
        futures = [client.submit(_advance_copy, shared, k, values.shape[1:], pure=False) for k in range(len(values))]
        for k, future in enumerate(futures):
            self.states[k], values[k], energy[k] = cluster.gather(client, [future])[0]
            report(values.shape[1])
        return energy

    def _least_cost(self) -> float:
        """Rough seconds for one transition. A loss that tells no cost counts as dear."""
        return _A_COORDINATE * self.prior.dim + (getattr(self.term.loss, "cost", None) or math.inf)

    def warm_up(self, draws: int | None, threads: int) -> None:
        """Refit after each window, and thin until successive draws are nearly independent.

        With no number of draws, go on until the thinning has settled and the energy has stopped drifting.
        """
        self.adapting = True
        self._windows = 0  # with the present method
        left = math.inf if draws is None else draws
        while left and self._windows < self.max_windows and not (self.tuned and draws is None):
            windows = self.max_windows - self._windows  # that may still come
            length = self.window
            if draws is not None:
                windows = min(windows, math.ceil(left / self.window))
                length = math.ceil(left / windows)
            values = np.empty((len(self.states), length, self.prior.dim))
            energy = self.run(values, threads)
            self.warm_up_runs.append(Run(values, energy, self.statistics()))
            left -= length
            self._windows += 1
            if length < _SHORTEST_WINDOW:
                break
            settled = self._learn_from(values, energy, early=self._windows < windows - 1, last=not left)
            if settled and draws is None and self._windows >= self.min_windows:
                break
        self.adapting = False

    def _learn_from(self, values: np.ndarray, energy: np.ndarray, *, early: bool, last: bool) -> bool:
        """Refit and thin. Returns whether the chains have settled."""
        correlation = self._correlation(values, energy)
        late = self._late(energy.shape[1])
        drifting = _drifts(energy, late)
        kept = late if drifting else slice(None)
        effective = energy[:, kept].size * (1 - correlation) / (1 + correlation)
        self.refit(values[:, kept], energy[:, kept], max(effective, 2.0))
        if not (drifting or last) and self.switch(values, energy, max(effective, 2.0)):
            self._windows = 0
            return False
        ratio = min(max(math.log(self.target_correlation) / math.log(correlation), _MOST_THICKER), _MOST_THINNER)
        if drifting and early:  # a refit is the cheaper cure, the more so once the thinning is dear
            ratio = min(ratio, 1.0 if self.thin >= self.max_thin / 8 else 2.0)
        thin = min(math.ceil(self.thin * ratio), self.max_thin)
        change = thin / self.thin
        self.thin = thin
        self.correlation = correlation**change
        return not drifting and abs(change - 1) <= _SETTLED

    def _correlation(self, values: np.ndarray, energy: np.ndarray) -> float:
        """The largest autocorrelation at lag 1, less its noise, over the coordinates, their squares and the energy.

        The squares show a chain that sticks in the tails.
        """
        values = fold(values.copy()) if self.term.symmetric else values
        used = (values != 0).mean(axis=(0, 1)) > RARELY_USED
        values = values if used.all() else values[..., used]
        series = np.dstack([values, np.abs(values - values.mean(axis=(0, 1))), energy])
        variance = series.var(axis=(0, 1))
        jumps = (np.diff(series, axis=1) ** 2).mean(axis=(0, 1))
        varies = variance > 0
        largest = float((1 - jumps[varies] / (2 * variance[varies])).max()) if varies.any() else 1.0
        largest -= (1 - largest) * math.sqrt(2 * math.log(series.shape[2]) / energy.size)
        return min(max(largest, 0.01), 0.999)  # so that its logarithm is finite and not 0

    def _late(self, length: int) -> np.ndarray:
        """Which of a chain's draws are in the second half of their walker's run."""
        steps = -(-length // self.walkers)
        return np.arange(length) % steps >= steps // 2


def _drifts(energy: np.ndarray, late: np.ndarray) -> bool:
    if late.all():
        return False
    before, after = energy[:, ~late], energy[:, late]
    return bool(abs(before.mean() - after.mean()) > _DRIFT * after.std() + 1e-3)


def _same(value: Any) -> Any:
    """As a Dask task, this keeps a value where the scheduler can rebuild it after losing a worker."""
    return value


def _advance_copy(chains: Chains, k: int, shape: tuple[int, int]) -> tuple[Any, np.ndarray, np.ndarray]:
    state = copy.deepcopy(chains.states[k])
    values, energy = np.empty(shape), np.empty(shape[0])
    chains.advance(state, values, energy, silent)
    return state, values, energy
