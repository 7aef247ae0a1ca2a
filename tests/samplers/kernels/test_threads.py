"""The thread pool."""

import threading
import time

import pytest

from samplers.kernels.threads import run_jobs


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_nested_jobs_return_in_order(threads):
    jobs = [lambda k=k: run_jobs([lambda: k, lambda: -k], threads) for k in range(20)]
    assert run_jobs(jobs, threads) == [[k, -k] for k in range(20)]


def test_a_failure_reaches_the_caller_once_its_siblings_are_done():
    both, done = threading.Barrier(2, timeout=30), []

    def waits():
        both.wait()
        time.sleep(0.05)
        done.append(True)

    def fails():
        both.wait()
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        run_jobs([waits, fails], 2)
    assert done
