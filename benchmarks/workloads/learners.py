"""O: the rounds of workload I through `OnlineEWA`, at d = 4, 10 and 20; and a thousand small learners at once.

One learner is driven by a Python loop of `draw` and `update`, by `run`, and by a user's `@njit` loop. Each row's note
gives both sides' root mean square error in the posterior's means, in its standard deviations, against long chains.
The many learners play 20 rounds of Thompson sampling each, against a batched Laplace approximation in NumPy.
"""

from functools import partial

import numba
import numpy as np

import samplers
from benchmarks.agreement import Estimate, of_particles
from benchmarks.growth import tenfold
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers import linear_models
from benchmarks.regression import Regression, logistic_regression, median_regression
from benchmarks.rows import Target
from benchmarks.workloads.online import numpy_side
from samplers import EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, OnlineEWA

_USERS, _USER_ROUNDS, _USER_DIM, _ITEMS = 1000, 20, 5, 10
_NEWTON_STEPS = 3  # of the peer in each round, on the user's whole past


def _python_loop(learner: OnlineEWA, X: np.ndarray, y: np.ndarray) -> None:
    for t in range(len(y)):
        learner.draw()
        learner.update(X[t], y[t])


@numba.njit
def _numba_loop(source, X, y):
    theta = np.empty(X.shape[1])
    for t in range(len(y)):
        samplers.draw(source, theta)
        samplers.update(source, X[t], y[t])


_DRIVERS = {
    "a Python loop": (_python_loop, Target(4, 10)),
    "run": (OnlineEWA.run, Target(6, 20)),
    "an @njit loop": (lambda learner, X, y: _numba_loop(learner.source(len(y)), X, y), Target(6, 20)),
}


def online_learner(settings: Settings):
    rounds = settings.size(3000, 100)
    for loss, dim in (("logistic", 4), ("logistic", 10), ("logistic", 20), ("absolute", 10)):
        problem = (logistic_regression if loss == "logistic" else median_regression)(rounds, dim)
        risk = EmpiricalRisk(problem.X, problem.y, loss)
        exact = GibbsPosterior(L1Ball(dim, problem.radius), risk, rounds).sample(10_000, rng=0).values.reshape(-1, dim)
        peer = numpy_side(problem, linear_models.tuned_logistic if loss == "logistic" else linear_models.absolute)
        for way, (driver, target) in _DRIVERS.items():
            errors = [[], []]
            ours = Side(
                "ours", partial(_ours, driver, loss, problem), compilation(partial(_ours, driver, loss, problem, 0))
            )
            sides = [_noting_errors(side, exact, noted) for side, noted in zip((ours, peer), errors, strict=True)]
            for row in compare(f"{loss}, d = {dim}, {way}", "s", sides[0], [Peer(sides[1:], target)], settings):
                row.note = "error {:.3f} sd, and the peer's {:.3f}".format(*np.sqrt(np.mean(errors, axis=(1, 2))))
                yield row
    yield from tenfold(partial(_long_run, 1.0), rounds, "rounds", settings.seeds)
    yield from tenfold(partial(_long_run, 0.99), rounds, "rounds at a discount of 0.99", settings.seeds)


def _ours(driver, loss: str, problem: Regression, seed: int) -> Run:
    def play():
        learner = OnlineEWA(L1Ball(len(problem.truth), problem.radius), loss, rng=seed, threads=1)
        driver(learner, problem.X, problem.y)
        return learner.cloud

    seconds, cloud = timed(play)
    return Run(seconds, of_particles(cloud.values, cloud.weights))


def _noting_errors(side: Side, exact: np.ndarray, squares: list) -> Side:
    def run(seed: int) -> Run:
        found = side.run(seed)
        squares.append(((found.estimate[0][: exact.shape[1]] - exact.mean(axis=0)) / exact.std(axis=0)) ** 2)
        return found

    return side._replace(run=run)


def _long_run(discount: float, rounds: int, seed: int) -> tuple[float, float]:
    """The seconds, and the truth's distance from the mean in standard deviations. No row outlives its round here."""
    rng, problem = np.random.default_rng(seed), logistic_regression(1, 10)
    learner = OnlineEWA(L1Ball(10, problem.radius), "logistic", discount=discount, rng=seed, threads=1)
    seconds = 0.0
    for _ in range(rounds // 100):
        X = rng.normal(size=(100, 10))
        seconds += timed(_python_loop, learner, X, np.where(rng.logistic(size=100) < X @ problem.truth, 1.0, -1.0))[0]
    return seconds, float(np.max(np.abs(learner.cloud.mean() - problem.truth) / learner.cloud.std()))


class _Laplace:
    """Each user's Gaussian at the mode of the logistic posterior, all users at once."""

    def __init__(self, users: int, seed: int) -> None:
        self.rng, self.signed = np.random.default_rng(seed), []
        self.mean, self.precision = np.zeros((users, _USER_DIM)), np.tile(np.eye(_USER_DIM), (users, 1, 1))

    def draw(self) -> np.ndarray:
        upper = np.linalg.cholesky(self.precision).transpose(0, 2, 1)
        return self.mean + np.linalg.solve(upper, self.rng.normal(size=(*self.mean.shape, 1)))[..., 0]

    def update(self, x: np.ndarray, y: np.ndarray) -> None:
        self.signed.append(x * y[:, None])
        rows = np.stack(self.signed, axis=1)
        for _ in range(_NEWTON_STEPS):
            misses = 1 / (1 + np.exp(rows @ self.mean[..., None]))
            self.precision = np.eye(_USER_DIM) + (rows * (misses * (1 - misses))).transpose(0, 2, 1) @ rows
            slope = (rows * misses).sum(axis=1) - self.mean
            self.mean = self.mean + np.linalg.solve(self.precision, slope[..., None])[..., 0]


def many_learners(settings: Settings):
    """The two laws differ, since the peer's is an approximation. So the sides' regrets are noted, and not compared."""
    users, rng = settings.size(_USERS, 50), np.random.default_rng(0)
    tastes, items = rng.normal(size=(users, _USER_DIM)), rng.normal(size=(_USER_ROUNDS, users, _ITEMS, _USER_DIM))
    noise, regrets = rng.logistic(size=(_USER_ROUNDS, users)), {}

    def play(start, seed: int) -> float:
        learners, regret = start(users, seed), 0.0
        for offered, own_noise in zip(items, noise, strict=True):
            shown = offered[np.arange(users), np.einsum("uid,ud->ui", offered, learners.draw()).argmax(axis=1)]
            liking = np.einsum("ud,ud->u", shown, tastes)
            regret += (np.einsum("uid,ud->ui", offered, tastes).max(axis=1) - liking).mean()
            learners.update(shown, np.sign(liking + own_noise))
        return regret

    def side(name: str, start) -> Side:
        def run(seed: int) -> Run:
            seconds, regrets[name] = timed(play, start, seed)
            return Run(seconds, Estimate(np.zeros(1), np.ones(1)))

        return Side(name, run, compilation(partial(run, 0)))

    def ours(users: int, seed: int) -> OnlineEWA:
        return OnlineEWA(Gaussian(np.zeros(_USER_DIM), 1.0), "logistic", particles=256, size=users, rng=seed, threads=1)

    peer = Peer([side("batched Laplace", _Laplace)], Target(4, 1, at_most=True))
    for row in compare(f"{users:,} learners of {_USER_ROUNDS} rounds", "s", side("ours", ours), [peer], settings):
        row.gap, row.note = (
            None,
            "regret a user: " + ", ".join(f"{name} {value:.1f}" for name, value in regrets.items()),
        )
        yield row
