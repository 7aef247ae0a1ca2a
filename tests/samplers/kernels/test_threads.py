"""The thread pool."""

import threading
import time

import pytest

from samplers.kernels.threads import run_jobs, stopping


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_nested_jobs_return_in_order(threads):
    jobs = [lambda k=k: run_jobs([lambda: k, lambda: -k], threads) for k in range(20)]
    assert run_jobs(jobs, threads) == [[k, -k] for k in range(20)]


def test_a_failure_stops_its_siblings_and_reaches_the_caller():
    both, told = threading.Barrier(2, timeout=30), []

    def waits():
        both.wait()
        deadline = time.monotonic() + 30
        while not stopping() and time.monotonic() < deadline:
            time.sleep(0.001)
        told.append(stopping())

    def fails():
        both.wait()
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        run_jobs([waits, fails], 2)
    assert told == [True] and not stopping()
