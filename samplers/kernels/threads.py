"""One pool of threads for kernels that release the GIL.

Under Numba's `prange` an exception vanishes and a forked child is killed; this pool has neither fault.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_local = threading.local()


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max_workers=256, thread_name_prefix="samplers")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stopping() -> bool:
    """Whether a sibling of the running job has failed or been interrupted. A long job asks often, and returns."""
    return bool(getattr(_local, "errors", None))


def run_jobs(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """The jobs' results, in order. The first exception reaches the caller; jobs started by a job run in its thread."""
    if min(threads, len(jobs)) < 2 or getattr(_local, "errors", None) is not None:
        return [job() for job in jobs]
    results: list[Any] = [None] * len(jobs)
    errors: list[BaseException] = []
    waiting = iter(range(len(jobs)))

    def work() -> None:
        _local.errors = errors
        try:
            for position in waiting:
                if errors:
                    break
                results[position] = jobs[position]()
        except BaseException as error:
            errors.append(error)
        finally:
            _local.errors = None

    helpers = [_pool.submit(work) for _ in range(min(threads, len(jobs)) - 1)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as error:  # Ctrl-C while waiting
        errors.append(error)
        raise
    if errors:
        raise errors[0]
    return results
