"""Ctrl-C at random moments: always a `KeyboardInterrupt`, and the object goes on to the result of an unbroken run.

Each job runs in a process of its own, so that a crash is a failed test.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import ewa
from dcml_bridge import BOCPD, DCML, GibbsLearner, RLMLearner
from samplers import SMC, EmpiricalRisk, GibbsPosterior, L1Ball, L1Sphere, QuadraticLoss

TASKS = ewa.simulate(12, 12, 3, rng=0)[1]
ALL_X = np.vstack([X for X, _ in TASKS])
QUADRATIC = QuadraticLoss(np.eye(3), [0.3, 0.1, 0.0])


@numba.njit
def distance(x, centre):
    return abs(x[0] - centre[0]) + abs(x[1] - centre[1])


class Job:
    """`start()` makes an object, `step(it, k)` takes its k-th step, and `done(it)` counts its steps."""

    steps = len(TASKS)


class Chains(Job):
    METHODS = ("auto", "metropolis", "slice", "hmc", "emcee")
    steps, start, done = len(METHODS) + 1, list, staticmethod(len)

    def step(self, results, k):
        posterior = GibbsPosterior(L1Ball(3), QUADRATIC, 300.0)
        if k < len(self.METHODS):
            results.append(posterior.sample(64, chains=2, warmup=64, method=self.METHODS[k], rng=k, threads=2).values)
        else:
            results.append(posterior.sample_smc(rng=k).values)

    def result(self, results):
        return np.concatenate([values.ravel() for values in results])


class Particles(Job):
    def start(self):
        return SMC(L1Ball(3), 256, rng=0, threads=2)

    def step(self, smc, k):
        smc.draw()
        if k % 3 == 0:
            smc.update(distance, 5.0, data=TASKS[k][0][0] / 10)
        else:
            smc.update(QUADRATIC if k % 3 == 1 else EmpiricalRisk(*TASKS[k], "absolute"), 30.0)

    def done(self, smc):
        return smc.rounds

    def result(self, smc):
        return np.append(smc.cloud.values, smc.cloud.weights)


class Lifelong(Particles):
    def start(self):
        links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=5.0)
        return ewa.EWALL(L1Sphere(3), links, eta=200.0, task_loss="mix", predict="average", rng=0)

    def step(self, learner, k):
        learner.learn_task(*TASKS[k])

    def done(self, learner):
        return learner.tasks_seen


class Regressor(Job):
    steps = 8

    def start(self):
        return ewa.SingleIndexRegressor(particles=16, half_life=8, random_state=0)

    def target(self, y):
        return y

    def step(self, model, k):
        X, y = TASKS[k]
        model.partial_fit(X, self.target(y), tasks=np.arange(len(y)) % (k + 1))

    def done(self, model):
        return getattr(model, "n_samples_seen_", 0) // 12

    def result(self, model):
        said = getattr(model, "predict_proba", None) or model.predict_interval
        return np.append(said(ALL_X, tasks=np.arange(len(ALL_X)) % 9), model.index_)


class Classifier(Regressor):
    def start(self):
        return ewa.SingleIndexClassifier(particles=16, random_state=0)

    def target(self, y):
        return y > y.mean()


class Meta(Lifelong):
    def start(self):
        return DCML(GibbsLearner(), rng=0)

    def result(self, meta):
        return np.append(meta.phi, meta.beta)


class Poster(Meta):
    def start(self):
        return DCML.from_paper(RLMLearner(), lipschitz=4, growth=2, diameter=5, rho=0.5, detector=BOCPD(), rng=0)


JOBS = {Chains: 100, Particles: 100, Lifelong: 100, Regressor: 60, Classifier: 60, Meta: 50, Poster: 50}


def finish(job, it):
    while (done := job.done(it)) < job.steps:
        job.step(it, done)
    return it


def interrupt(name, count):
    """Run the job again and again until so many interrupts have fallen inside it."""
    job, rng = globals()[name](), np.random.default_rng(0)
    finish(job, job.start())  # compiles
    it, seconds = job.start(), []
    for k in range(job.steps):
        start = time.perf_counter()
        job.step(it, k)
        seconds.append(time.perf_counter() - start)
    expected = job.result(it)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # the same handler, from the kernel's exact timer
    interrupts = 0
    while interrupts < count:
        it = job.start()
        while (done := job.done(it)) < job.steps:
            try:
                # The timer may outlast the next step by far, or a long one would never be finished.
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 3 * seconds[done]))
                finish(job, it)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
        np.testing.assert_array_equal(job.result(it), expected)
    print("whole")


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a timer signal")
@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_interrupts_at_random_moments(job, run_python):
    script = f"from tests.test_interrupts import interrupt; interrupt({job.__name__!r}, {JOBS[job]})"
    assert run_python("-c", script) == "whole"


@pytest.mark.parametrize("job", [Regressor(), Classifier()], ids=type)
def test_an_estimator_stopped_at_any_line_has_learned_nothing(job):
    """Lines are tried at growing distances, through a call that adds tasks, refreshes and forgets."""
    model, unbroken = job.start(), job.start()
    for k in range(6):
        job.step(model, k), job.step(unbroken, k)
    before, stop_at = job.result(model), 1.0

    def trace(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        if lines == int(stop_at):
            raise KeyboardInterrupt
        return trace if frame.f_globals.get("__name__", "").startswith(("ewa.estimators", "ewa.model")) else None

    while job.done(model) == 6:
        np.testing.assert_array_equal(job.result(model), before)
        lines, stop_at = 0, 1.2 * stop_at + 1
        sys.settrace(trace)
        try:
            job.step(model, 6)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
    job.step(unbroken, 6)
    np.testing.assert_array_equal(job.result(model), job.result(unbroken))
    assert stop_at > 1000


@pytest.mark.parametrize("job", [Regressor(), Classifier()], ids=type)
def test_a_reader_in_another_thread_sees_whole_states(job):
    def answer(model):
        return (getattr(model, "predict_proba", None) or model.predict)(ALL_X, tasks=0).tobytes()

    twin, states = job.start(), set()
    for k in range(job.steps):
        job.step(twin, k)
        states.add(answer(twin))
    model, finished = job.start(), threading.Event()
    job.step(model, 0)

    def read():
        seen = set()
        while not finished.wait(1e-4):
            seen.add(answer(model))
        return seen

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for k in range(1, job.steps):
                job.step(model, k)
                time.sleep(0.01)
        finally:
            finished.set()
    assert len(reading.result()) > 1 and reading.result() <= states


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
def test_ctrl_c_while_a_kernel_compiles(run_python, tmp_path):
    script = """
import os, signal, threading, samplers
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    samplers.L1Ball(2).sample(rng=0)
except KeyboardInterrupt:
    print(samplers.L1Ball(2).contains(samplers.L1Ball(2).sample(rng=0)))
"""
    assert run_python("-c", script, NUMBA_CACHE_DIR=tmp_path) == "True"
