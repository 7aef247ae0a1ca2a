"""What the moves share that run wholly in a kernel, on blocks of walkers that each have a random stream."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from samplers._numba.lanes import LANES
from samplers.kernels.random import new_streams
from samplers.kernels.threads import run_jobs
from samplers.moves.base import Move, Trace

_LONGEST_CALL = 0.1  # seconds, since Ctrl-C waits for it
_WORTH_A_THREAD = 1e-3  # seconds


class Stretch(NamedTuple):
    """One call of a kernel: from `points`, write every `thin`-th state as the draws first .. end - 1."""

    points: np.ndarray  # (walkers, dim)
    streams: np.ndarray  # a random stream for each block of walkers
    thin: int
    first: int
    end: int
    values: np.ndarray  # (walkers, draws, dim)
    energy: np.ndarray  # (walkers, draws)


class CompiledMove(Move):
    cost: float  # rough seconds for one step of a block

    def run_kernel(self, stretch: Stretch) -> None:
        """Several threads call it at once, each for its own walkers."""
        raise NotImplementedError

    def step(self, rng: np.random.Generator) -> None:
        count, dim = self.points.shape
        next(self.fill(Trace(np.empty((count, 1, dim)), np.empty((count, 1)), {}), 1, rng))

    def fill(self, trace: Trace, thin: int, rng: np.random.Generator) -> Iterator[int]:
        count, draws = trace.energy.shape
        streams = new_streams(rng, -(-count // LANES))
        steps_a_call = 1 + int(_LONGEST_CALL / (self.cost * len(streams)))
        draws_a_call = min(max(steps_a_call // thin, 1), draws)
        seconds = self.cost * len(streams) * min(thin * draws_a_call, steps_a_call)
        threads = min(self.target.threads, len(streams), 1 + int(seconds / _WORTH_A_THREAD))
        edges = (LANES * (np.arange(threads + 1) * len(streams) // threads)).tolist()

        def job(k: int, steps: int, first: int, end: int) -> None:
            own = slice(edges[k], edges[k + 1])
            own_streams = streams[edges[k] // LANES :]
            stretch = Stretch(self.points[own], own_streams, steps, first, end, trace.values[own], trace.energy[own])
            self.run_kernel(stretch)

        for first in range(0, draws, draws_a_call):
            end = min(first + draws_a_call, draws)
            for done in range(0, thin, steps_a_call):  # more than once only for a single draw, which is written again
                run_jobs([partial(job, k, min(steps_a_call, thin - done), first, end) for k in range(threads)], threads)
                self.points = trace.values[:, end - 1].copy()
                self.energy = trace.energy[:, end - 1].copy()
            yield end
