"""What every back end shares: independent chains, run on threads or workers, and their warm-up."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from samplers.kernels.threads import run_jobs
from samplers.losses.energy import Term
from samplers.priors.laws import Prior
from samplers.results.cloud import fold

Report = Callable[[int], None]  # told how many more draws are done
_TARGET_CORRELATION = 0.4  # between successive draws: 4 x 1,000 of them then pass the diagnosis


class Chains:
    """A back end. It keeps one state for each chain, which only `advance` reads, and tunes itself in `refit`."""

    name: str
    window = 100  # draws a chain between refits
    min_windows, max_windows = 2, 10
    max_thin = 1
    walkers = 1  # in a chain, whose draws are laid out walker after walker

    def __init__(self, prior: Prior, term: Term) -> None:
        self.prior, self.term, self.thin = prior, term, 1
        self.adapting, self.correlation = True, 0.0
        self.states: list[Any] = []

    def advance(self, state: Any, values: np.ndarray, energy: np.ndarray, report: Report) -> None:
        """Fill one chain's values (n, dim) and energy (n,), changing its state in place."""
        raise NotImplementedError

    def refit(self, values: np.ndarray, energy: np.ndarray, effective: float) -> None:
        """Learn from a window of all chains' draws, which is worth about `effective` independent ones."""

    def run(self, values: np.ndarray, threads: int, report: Report, client: Any = None) -> np.ndarray:
        """Fill values (chains, n, dim), and return their energies."""
        energy = np.empty(values.shape[:2])
        if client is None:
            run_jobs(
                [partial(self.advance, *job, report) for job in zip(self.states, values, energy, strict=True)], threads
            )
            return energy
        shared = client.submit(_same, self, pure=False)
        futures = [client.submit(_advance_copy, shared, k, values.shape[1:], pure=False) for k in range(len(values))]
        for k, future in enumerate(futures):
            self.states[k], values[k], energy[k] = future.result()
            report(values.shape[1])
        return energy

    def warm_up(self, draws: int | None, threads: int) -> None:
        """Refit after each window, and thin until successive draws are nearly independent.

        With no number of draws, go on until the thinning has settled and the energy has stopped drifting.
        """
        windows = self.max_windows if draws is None else min(self.max_windows, -(-draws // self.window))
        for count in range(1, windows + 1):
            values = np.empty(
                (len(self.states), self.window if draws is None else -(-draws // windows), self.prior.dim)
            )
            energy = self.run(values, threads, lambda done: None)
            if values.shape[1] < 8:
                break
            correlation, drifting = self._progress(values, energy)
            kept = self._late(values.shape[1]) if drifting else slice(None)
            effective = max(energy[:, kept].size * (1 - correlation) / (1 + correlation), 2.0)
            self.refit(values[:, kept], energy[:, kept], effective)
            ratio = min(max(math.log(_TARGET_CORRELATION) / math.log(correlation), 0.25), 3.0)
            if drifting and count < windows / 2:
                ratio = min(ratio, 1.0 if self.thin >= self.max_thin / 8 else 2.0)  # a refit is the cheaper cure
            thin, self.thin = self.thin, min(math.ceil(self.thin * ratio), self.max_thin)
            self.correlation = correlation ** (self.thin / thin)
            if draws is None and count >= self.min_windows and not drifting and 0.5 <= self.thin / thin <= 1.5:
                break
        self.adapting = False

    def _progress(self, values: np.ndarray, energy: np.ndarray) -> tuple[float, bool]:
        """The largest correlation between successive draws, less its noise, and whether the energy drifts."""
        series = np.dstack([fold(values.copy()) if self.term.symmetric else values, energy])
        variance, jumps = series.var(axis=(0, 1)), (np.diff(series, axis=1) ** 2).mean(axis=(0, 1))
        used = (variance > 0) & ((series != 0).mean(axis=(0, 1)) > 0.05)
        largest = float((1 - jumps[used] / (2 * variance[used])).max()) if used.any() else 1.0
        largest -= (1 - largest) * math.sqrt(2 * math.log(series.shape[2]) / energy.size)
        is_late = self._late(energy.shape[1])
        early, late = energy[:, ~is_late if not is_late.all() else is_late], energy[:, is_late]
        return min(max(largest, 0.01), 0.999), bool(abs(early.mean() - late.mean()) > 0.7 * late.std() + 1e-3)

    def _late(self, length: int) -> np.ndarray:
        """Which of a chain's draws are in the second half of their walker's run."""
        steps = -(-length // self.walkers)
        return np.arange(length) % steps >= steps // 2


def _same(value: Any) -> Any:
    """As a Dask task, this keeps a value where the scheduler can rebuild it after losing a worker."""
    return value


def _advance_copy(chains: Chains, k: int, shape: tuple[int, int]) -> tuple[Any, np.ndarray, np.ndarray]:
    state, values, energy = copy.deepcopy(chains.states[k]), np.empty(shape), np.empty(shape[0])
    chains.advance(state, values, energy, lambda done: None)
    return state, values, energy
