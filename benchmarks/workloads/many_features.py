"""R: 3,000 rounds of `draw` and `update` from a Python loop, at d = 30, 100 and 300; and the worst of a million rounds.

A note gives each side's root mean square error in the last law's means, in its standard deviations, against long
chains. The bounded priors bind, and are set beside our own rounds under the Gaussian.
"""

import time
from functools import partial

import numpy as np

from benchmarks.agreement import Estimate
from benchmarks.growth import tenfold
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.online_laws import smooth_absolute
from benchmarks.peers.online_gaussians import BayesianBandits, SquareRootKalman
from benchmarks.regression import Regression, logistic_regression, median_regression
from benchmarks.rows import Row, Target
from samplers import Box, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, Loss, OnlineEWA, Simplex

_APPROXIMATORS = ("LaplaceApproximator", "RVGAApproximator")
_UNCOMPARED = Estimate(np.zeros(1), np.ones(1))
_OTHER_LOSSES = {"absolute": "absolute", "pinball": Loss("pinball", 0.9), "your own Loss": smooth_absolute}


def rounds_in_many_dimensions(settings: Settings):
    rounds = settings.size(3000, 60)
    for dim in settings.size((30, 100, 300), (30,)):
        prior, labels, values = (
            Gaussian(np.zeros(dim), 1.0),
            logistic_regression(rounds, dim),
            median_regression(rounds, dim),
        )
        bandits = {name: partial(BayesianBandits, name, dim) for name in _APPROXIMATORS}
        yield from _rows(f"logistic, d = {dim}", prior, "logistic", labels, bandits, Target(5, 30), settings)
        kalman = {"a square-root Kalman filter": partial(SquareRootKalman, dim)}
        yield from _rows(f"squared, d = {dim}", prior, "squared", values, kalman, Target(1, 5), settings)
        for name, loss in _OTHER_LOSSES.items():
            yield from _rows(f"{name}, d = {dim}", prior, loss, values, {}, Target(), settings)
    dim = settings.size(100, 5)
    labels = logistic_regression(rounds, dim)
    for prior in (L1Ball(dim, labels.radius / 4), Box(np.full(dim, -(dim**-0.5)), dim**-0.5), Simplex(dim)):
        yield from _rows(
            f"logistic, {type(prior).__name__}, d = {dim}", prior, "logistic", labels, {}, Target(), settings
        )


def _rows(label: str, prior, loss, problem: Regression, peers: dict, target: Target, settings: Settings):
    ends = {}

    def side(name: str, start) -> Side:
        def run(seed: int, rounds: int = len(problem.y)) -> Run:
            learner = start(seed)
            seconds = timed(_play, learner, problem.X[:rounds], problem.y[:rounds])[0]
            ends[name] = learner.predict(np.eye(prior.dim))
            return Run(1e6 * seconds / rounds, _UNCOMPARED)

        return Side(name, run, compilation(partial(run, 0, 20)))

    ours = side("ours", lambda seed: OnlineEWA(prior, loss, rng=seed, threads=1))
    others = [Peer([side(name, start)], target) for name, start in peers.items()]
    rows = list(compare(label, "us/round", ours, others, settings))
    exact = (
        GibbsPosterior(prior, EmpiricalRisk(problem.X, problem.y, loss), len(problem.y)).sample(rng=0)
        if peers
        else None
    )
    for row in rows:
        if exact is not None and row.peer:
            errors = (np.sqrt(np.mean(((ends[name] - exact.mean()) / exact.std()) ** 2)) for name in ("ours", row.peer))
            row.gap, row.note = None, "error {:.3f} sd, and the peer's {:.3f}".format(*errors)
        yield row


def _play(learner, X: np.ndarray, y: np.ndarray) -> None:
    for t in range(len(y)):
        learner.draw()
        learner.update(X[t], y[t])


def growth(settings: Settings):
    problem = logistic_regression(settings.size(1_000_000, 1000), 10)
    worst = [1e3 * _round_times(problem, seed).max() for seed in settings.seeds]
    yield Row.alone(f"the worst of {len(problem.y):,} rounds, d = 10", "ms", worst)
    for loss, dim, rounds in (
        ("logistic", 100, 3000),
        ("absolute", 10, 3000),
        ("absolute", 100, 1000),
        ("zero_one", 3, 1000),
    ):
        limit = Target(15 if loss == "zero_one" else 13, at_most=True)
        yield from tenfold(
            partial(_long_run, loss, dim),
            settings.size(rounds, 20),
            f"rounds, {loss}, d = {dim}",
            settings.seeds[:1],
            limit,
        )


def _round_times(problem: Regression, seed: int) -> np.ndarray:
    _play(OnlineEWA(Gaussian(np.zeros(10), 1.0), "logistic", rng=0), problem.X[:100], problem.y[:100])  # compiles
    learner, clock = OnlineEWA(Gaussian(np.zeros(10), 1.0), "logistic", rng=seed), np.empty(len(problem.y) + 1)
    clock[0] = time.perf_counter()
    for t in range(len(problem.y)):
        learner.draw()
        learner.update(problem.X[t], problem.y[t])
        clock[t + 1] = time.perf_counter()
    return np.diff(clock)


def _long_run(loss: str, dim: int, rounds: int, seed: int) -> tuple[float, float]:
    problem = (median_regression if loss == "absolute" else logistic_regression)(rounds, dim)
    learner = OnlineEWA(L1Ball(dim) if loss == "zero_one" else Gaussian(np.zeros(dim), 1.0), loss, rng=seed, threads=1)
    return timed(_play, learner, problem.X, problem.y)[0], 0.0
