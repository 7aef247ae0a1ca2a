"""Fresh processes held to a number of cores, and their memory.

A child inherits its CPU affinity and the thread limits of BLAS, OpenMP and XLA, so both hold before it imports a thing.
"""

import ctypes
import gc
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    # Keep freed memory, or NumPy's temporaries would pay for fresh pages again and again.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def isolated(function, *arguments, cores: int = 1, default_allocator: bool = False):
    """`function(*arguments)` in a new process. Memory is to be measured with the `default_allocator`."""
    allowed = available_cores()
    for name, value in _ENVIRONMENT.items():
        os.environ[name] = value
        if default_allocator and name.startswith("MALLOC"):
            del os.environ[name]
    os.sched_setaffinity(0, allowed[-cores:])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def reset_peak_memory() -> int:
    """Give free memory back, forget the peak so far, and return the resident bytes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak_memory()


def peak_memory() -> int:
    """The most resident bytes since the last reset."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
