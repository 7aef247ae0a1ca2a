"""A bound on the memory that a block of a test takes."""

import tracemalloc
from contextlib import contextmanager


@contextmanager
def taking_under(mebibytes):
    """Counts what Python and NumPy allocate, but not Arrow."""
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < mebibytes * 2**20
