"""Statistics that add up over tasks, computed where a Dask cluster keeps the tasks."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import Any

import numpy as np

_ATTEMPTS = 5


def _statistics(piece: Any, points: np.ndarray) -> np.ndarray:
    return piece.statistics(points)


class Spread:
    """Runs of tasks that were sent to the workers, each once. A piece has `statistics(points)`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._pieces: list[tuple[int, int, Any]] = []  # first task, end, and the future of its piece

    def total(self, cut: Callable[[int, int], Any], rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The sum over tasks with these row counts. `cut(first, end)` makes the piece for a run of them."""
        from distributed import KilledWorker

        for attempt in range(_ATTEMPTS):
            try:
                return self._try_total(cut, rows, points)
            except (CancelledError, KilledWorker, OSError):
                if attempt == _ATTEMPTS - 1:
                    raise
        raise AssertionError("unreachable")

    def _try_total(self, cut: Callable[[int, int], Any], rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        workers = sorted(self._client.nthreads())
        if not workers:
            raise ConnectionError("the Dask cluster has no workers")
        sent = self._pieces[-1][1] if self._pieces else 0
        if sent < len(rows):
            reached = np.cumsum(rows[sent:])
            ends = sent + 1 + np.searchsorted(reached, reached[-1] * np.arange(1, len(workers) + 1) / len(workers))
            bounds = np.unique([sent, *np.minimum(ends, len(rows))]).tolist()
            self._pieces += [(first, end, None) for first, end in pairwise(bounds)]
        for k, (first, end, future) in enumerate(self._pieces):
            if end <= len(rows) and (future is None or future.status != "finished"):  # new, or lost with its worker
                place = [workers[k % len(workers)]]
                self._pieces[k] = first, end, self._client.scatter([cut(first, end)], workers=place, hash=False)[0]
        used = [piece for piece in self._pieces if piece[1] <= len(rows)]
        futures = [self._client.submit(_statistics, future, points, pure=False) for _, _, future in used]
        parts, reached_task = self._client.gather(futures), used[-1][1] if used else 0
        if reached_task < len(rows):  # an earlier version of the history ends inside a piece
            parts.append(cut(reached_task, len(rows)).statistics(points))
        return np.sum(parts, axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of its owner, as on a worker, computes in its own process
