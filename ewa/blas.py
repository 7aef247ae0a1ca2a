"""BLAS on one thread: its results' last bits may depend on its thread count, and on small matrices one is fastest."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, which Numba calls, before the libraries are listed)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_holders: list[Any] = []


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so it is lifted only when the last thread that asked for it is done."""
    with _lock:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limiter = _holders.pop()
            if not _holders:
                limiter.restore_original_limits()
