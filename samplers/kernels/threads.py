"""One pool of threads for kernels that release the GIL.

Under Numba's `prange` an exception vanishes and a forked child is killed. `concurrent.futures` takes locks in Python
code, where Ctrl-C can leave one held for ever. This pool uses only a queue and locks that are written in C.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any

_errors: ContextVar[list[BaseException] | None] = ContextVar("errors of the running batch", default=None)


class _Pool:
    def __init__(self) -> None:
        self.requests: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.size = 0

    def grow_to(self, size: int) -> None:
        while self.size < size:
            threading.Thread(target=self._serve, name="samplers", daemon=True).start()
            self.size += 1

    def _serve(self) -> None:
        while True:
            self.requests.get()()


class _Batch:
    """Jobs that several threads take in turn."""

    def __init__(self, jobs: Sequence[Callable[[], Any]]) -> None:
        self.waiting = enumerate(jobs)
        self.results: list[Any] = [None] * len(jobs)
        self.errors: list[BaseException] = []

    def work(self) -> None:
        copy_context().run(self._take_jobs)

    def help(self, busy: threading.Lock) -> None:
        with busy:
            self.work()

    def _take_jobs(self) -> None:
        _errors.set(self.errors)
        try:
            for position, job in self.waiting:
                if self.errors:
                    return
                self.results[position] = job()
        except BaseException as error:
            self.errors.append(error)


def _new_pool() -> None:
    global _pool
    _pool = _Pool()


_pool: _Pool
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_jobs(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """The jobs' results, in order. The first exception reaches the caller; jobs started by a job run in its thread."""
    helpers = min(threads, len(jobs)) - 1
    if helpers < 1 or _errors.get() is not None:
        return [job() for job in jobs]
    _pool.grow_to(helpers)
    batch = _Batch(jobs)
    locks = [threading.Lock() for _ in range(helpers)]
    try:
        for busy in locks:
            _pool.requests.put(partial(batch.help, busy))
        batch.work()
        _wait_for(locks)
    except BaseException as error:  # Ctrl-C outside a job
        batch.errors.append(error)
        _wait_for(locks)
        raise
    if batch.errors:
        raise batch.errors[0]
    return batch.results


def _wait_for(locks: list[threading.Lock]) -> None:
    """A helper that has not begun holds no lock, and will find nothing left to do."""
    for busy in locks:
        with busy:
            pass
