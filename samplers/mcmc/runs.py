"""Running the chains of a tuned move, here or on Dask workers.

A chain is a group of walkers, whose draws are laid out one after another.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samplers import cluster
from samplers.moves.base import Move, Trace

Report = Callable[[int], None]  # told how many more draws are done


class Run(NamedTuple):
    """A stretch of all chains. Each array begins with the axes (chains, draws)."""

    values: np.ndarray
    energy: np.ndarray
    statistics: dict[str, np.ndarray]  # the move's own, under ArviZ's names


def joined(runs: list[Run], axis: int = 1) -> Run:
    """One after another, or side by side for the axis 0. Only the statistics that all of them have are kept."""
    shared = [name for name in runs[0].statistics if all(name in run.statistics for run in runs)]
    return Run(
        np.concatenate([run.values for run in runs], axis),
        np.concatenate([run.energy for run in runs], axis),
        {name: np.concatenate([run.statistics[name] for run in runs], axis) for name in shared},
    )


def silent(done: int) -> None:
    """A report that goes nowhere."""


def run_here(move: Move, thin: int, values: np.ndarray, rng: np.random.Generator, report: Report) -> Run:
    """The last walker of a chain makes a few draws too many, unless the walkers divide the chain's length."""
    chains, draws, dim = values.shape
    walkers = move.walkers_a_chain
    steps = -(-draws // walkers)
    whole = values if steps * walkers == draws else np.empty((chains, steps * walkers, dim))
    trace = Trace(whole.reshape(-1, steps, dim), np.empty((chains * walkers, steps)), {})
    reported = 0
    for written in move.fill(trace, thin, rng):
        report(chains * draws * written // steps - reported)
        reported = chains * draws * written // steps
    if whole is not values:
        values[:] = whole[:, :draws]

    def by_chain(series: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(series.reshape(chains, -1)[:, :draws])

    return Run(values, by_chain(trace.energy), {name: by_chain(series) for name, series in trace.statistics.items()})


def run_on_workers(
    move: Move, thin: int, values: np.ndarray, rng: np.random.Generator, report: Report, client: Any
) -> Run:
    """As `run_here`, with a task for each chain."""
    cluster.ready_workers(client)
    shared = client.submit(_same, move, pure=False)
    jobs = [(shared, thin, k, values.shape[1:], own_rng) for k, own_rng in enumerate(rng.spawn(len(values)))]
    results = []
    for future in [client.submit(_run_one_chain, *job, pure=False) for job in jobs]:
        results += cluster.gather(client, [future])
        report(values.shape[1])
    runs, points, energy = zip(*results, strict=True)
    move.start(np.concatenate(points), np.concatenate(energy), rng)
    whole = joined(list(runs), axis=0)
    values[:] = whole.values
    return whole._replace(values=values)


def _same(value: Any) -> Any:
    """As a Dask task, this keeps a value where the scheduler can rebuild it after losing a worker."""
    return value


def _run_one_chain(
    move: Move, thin: int, k: int, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Run, Any, Any]:
    """On a worker. Returns the run, and its walkers' last points and energies."""
    move = copy.copy(move)
    own = slice(k * move.walkers_a_chain, (k + 1) * move.walkers_a_chain)
    move.start(move.points[own], move.energy[own], rng)
    return run_here(move, thin, np.empty((1, *shape)), rng, silent), move.points, move.energy
