"""Seeds, threads, exceptions, Ctrl-C and progress."""

import os
import signal
import sys
import threading
import time

import numba
import numpy as np
import pytest

from samplers import GibbsPosterior, L1Ball, QuadraticLoss
from samplers._numba.native import _compiled

POSTERIOR = GibbsPosterior(L1Ball(3), QuadraticLoss(np.eye(3), [0.5, 0.0, -0.2]), 20.0)
METHODS = ["auto", "metropolis", "hmc", "emcee"]


@numba.njit
def laborious(x):
    value = x[0]
    for _ in range(300):
        value = np.sin(value) + x[1]
    return value**2


@numba.njit
def fails_on_an_island(x):
    if 0.8 < x[0] != 0.9:
        raise KeyError("the user's own")
    return 1e4 * x[0] ** 2


@pytest.mark.parametrize("method", METHODS)
def test_seeds_and_threads(method):
    def sample(rng, threads=1):
        return POSTERIOR.sample(64, chains=2, method=method, rng=rng, threads=threads).values.tobytes()

    before = np.random.get_state()
    assert sample(1) == sample(1, threads=2) == sample(np.random.default_rng(1))
    assert len({sample(1), sample(2), sample(None), sample(None)}) == 4
    assert all(map(np.array_equal, before, np.random.get_state()))


@pytest.mark.slow
def test_a_loss_that_is_split_between_threads_gives_the_same_bits():
    posterior = GibbsPosterior(L1Ball(2), laborious, 30.0)
    one, two = (posterior.sample_smc(rng=0, threads=threads) for threads in (1, 2))
    assert one.log_evidence == two.log_evidence and np.array_equal(one.values, two.values)
    one, two = (posterior.sample(50, method="slice", rng=0, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.values, two.values)


def test_out_receives_the_draws():
    out = np.empty((4, 50, 3))
    assert POSTERIOR.sample(50, rng=0, out=out).values is out
    np.testing.assert_array_equal(out, POSTERIOR.sample(50, rng=0).values)


def test_a_loss_may_overwrite_its_argument():
    def careless(x):
        x -= 0.3
        return x[0] ** 2

    one, two = (
        GibbsPosterior(L1Ball(2), loss).sample(20, chains=1, rng=0).values
        for loss in (careless, lambda x: (x[0] - 0.3) ** 2)
    )
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("loss", [fails_on_an_island, fails_on_an_island.py_func], ids=["numba", "python"])
def test_an_exception_in_the_last_chain_reaches_the_caller(loss):
    posterior, init = GibbsPosterior(L1Ball(2, 1.0), loss), [[0, 0], [0, 0], [0, 0], [0.9, 0]]
    with pytest.raises(KeyError, match="the user's own"):
        posterior.sample(init=init, method="slice", threads=2, rng=0)


@pytest.mark.slow
def test_threads_may_all_look_up_the_compiled_loop_at_once():
    posterior, interval = GibbsPosterior(L1Ball(1), numba.njit(lambda x: 0.0)), sys.getswitchinterval()
    expected = posterior.sample(64, method="metropolis", rng=0, threads=1).values
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(100):
            _compiled.cache_clear()
            np.testing.assert_array_equal(posterior.sample(64, method="metropolis", rng=0, threads=2).values, expected)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("method", ["metropolis", "slice", "emcee", "smc"])
def test_ctrl_c_stops_a_long_run(method, threads):
    posterior = GibbsPosterior(L1Ball(2), laborious, 1e4)

    def run(size):
        if method == "smc":
            return posterior.sample_smc(size, rng=0, threads=threads)
        return posterior.sample(5 * size, chains=2, method=method, rng=0, threads=threads)

    run(16)  # compiles
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer, start = threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            run(1_000_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - start < 4


@pytest.mark.parametrize("method", [*METHODS, "smc"])
def test_progress_goes_to_standard_error_and_changes_nothing(method, capsys):
    def run(progress):
        if method == "smc":
            return POSTERIOR.sample_smc(rng=0, progress=progress).values
        return POSTERIOR.sample(50, chains=2, method=method, rng=0, progress=progress).values

    quiet = run(False)
    assert tuple(capsys.readouterr()) == ("", "")
    np.testing.assert_array_equal(run(True), quiet)
    printed = capsys.readouterr()
    assert "100%" in printed.err and not printed.out
