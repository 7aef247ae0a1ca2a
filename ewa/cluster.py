"""Statistics that add up over tasks, computed where a Dask cluster keeps the tasks."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from samplers.toolkit import NoWorker, gather, ready_workers

_ATTEMPTS = 5  # each loss of a worker costs one

Cut = Callable[[int, int], Any]  # the tasks first .. end - 1, as an object with `statistics(points, ...)`


class _Piece(NamedTuple):
    first: int
    end: int
    future: Any = None


def _statistics(piece: Any, *arguments: Any) -> np.ndarray:
    return piece.statistics(*arguments)


class Spread:
    """Runs of tasks that were sent to the workers, each once."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._pieces: list[_Piece] = []

    def total(self, cut: Cut, rows: np.ndarray, *arguments: Any) -> np.ndarray:
        """The sum over tasks with these row counts."""
        from distributed import KilledWorker

        attempts = 0
        while True:
            workers = ready_workers(self.client)
            try:
                return self._try_total(workers, cut, rows, arguments)
            except NoWorker:
                raise
            except (CancelledError, KilledWorker, OSError, KeyError):  # the last from `scatter` to a lost worker
                attempts += 1
                if attempts == _ATTEMPTS:
                    raise

    def _try_total(self, workers: list[str], cut: Cut, rows: np.ndarray, arguments: tuple[Any, ...]) -> np.ndarray:
        self._share_out(rows, len(workers))
        used = [k for k, piece in enumerate(self._pieces) if piece.end <= len(rows)]
        for k in used:
            piece = self._pieces[k]
            if piece.future is None or piece.future.status != "finished":  # new, or lost with its worker
                place = [workers[k % len(workers)]]
                (future,) = self.client.scatter([cut(piece.first, piece.end)], workers=place, hash=False)
                self._pieces[k] = piece._replace(future=future)
        futures = [self.client.submit(_statistics, self._pieces[k].future, *arguments, pure=False) for k in used]
        parts = gather(self.client, futures)
        reached = self._pieces[used[-1]].end if used else 0
        if reached < len(rows):  # an earlier version of the history ends inside a piece
            parts.append(cut(reached, len(rows)).statistics(*arguments))
        return np.sum(parts, axis=0)

    def _share_out(self, rows: np.ndarray, workers: int) -> None:
        """Cut the tasks that are in no piece yet into one piece for each worker, with about equal rows."""
        sent = self._pieces[-1].end if self._pieces else 0
        if sent < len(rows):
            reached = np.cumsum(rows[sent:])
            ends = sent + 1 + np.searchsorted(reached, reached[-1] * np.arange(1, workers + 1) / workers)
            bounds = np.unique([sent, *np.minimum(ends, len(rows))]).tolist()
            self._pieces += [_Piece(first, end) for first, end in pairwise(bounds)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of its owner, as on a worker, computes in its own process
