"""rounds: online EWA over 10,000 rounds of `SMC.draw` and `SMC.update`. Does a round get slower as losses pile up?

A round's loss is (a . x - y)^2, as a `QuadraticLoss` or as a user's Numba function. The ratio is the mean time of the
last thousand rounds over the first thousand's. The last cloud is far inside the ball, so it must match a Gaussian.
"""

import time

import numba
import numpy as np

from benchmarks.agreement import Estimate, gap, of_particles
from benchmarks.measure import Settings, compilation
from benchmarks.rows import Row, Target
from samplers import SMC, L1Ball, L1Sphere, QuadraticLoss

_DIM, _NOISE = 10, 0.3
_RATE = 1 / (2 * _NOISE**2)


@numba.njit
def squared_error(x, data):
    a, y = data
    for j in range(len(x)):
        y -= a[j] * x[j]
    return y * y


_UPDATES = {
    "QuadraticLoss": lambda smc, a, y: smc.update(QuadraticLoss(2 * np.outer(a, a), 2 * y * a), _RATE),
    "Numba loss": lambda smc, a, y: smc.update(squared_error, _RATE, data=(a, y)),
}


def online_rounds(settings: Settings):
    rng = np.random.default_rng(0)
    rounds = 10_000 if settings.peers else 3000  # only the growth needs a long run
    X = rng.uniform(-1, 1, (settings.size(rounds, 500), _DIM))
    y = X @ L1Sphere(_DIM).sample(rng=rng) + _NOISE * rng.normal(size=len(X))
    for label, update in _UPDATES.items():
        yield _row(label, update, X, y, settings)


def _row(label: str, update, X: np.ndarray, y: np.ndarray, settings: Settings) -> Row:
    covariance, window = np.linalg.inv(X.T @ X), len(y) // 10
    exact = Estimate(np.append(covariance @ X.T @ y, _NOISE * np.sqrt(np.diag(covariance))), 0.0)
    compiled = compilation(lambda: _play(update, X[:50], y[:50], 0))
    times, clouds = zip(*(_play(update, X, y, seed) for seed in settings.seeds), strict=True)
    times = 1e6 * np.array(times)
    if not settings.peers:
        return Row.alone(f"{label}, {len(y):,} rounds", "us/round", times.mean(axis=1).tolist())
    first, last = times[:, :window].mean(axis=1).tolist(), times[:, -window:].mean(axis=1).tolist()
    largest = max(gap(of_particles(cloud.values, cloud.weights), exact) for cloud in clouds)
    # The particles move rarely and replay every loss when they do, so one window can miss most of the cost.
    note = f"over all rounds, mean {times.mean():,.0f} us and longest {times.max():,.0f} us"
    names = f"{label}, last {window:,} rounds", f"the first {window:,}"
    return Row(*names, "us/round", last, first, largest, Target(at_most=True), {"ours": compiled}, note)


def _play(update, X: np.ndarray, y: np.ndarray, seed: int):
    smc, clock = SMC(L1Ball(_DIM, 2.0), rng=seed, threads=1), [time.perf_counter()]
    for a, target in zip(X, y, strict=True):
        smc.draw()
        update(smc, a, target)
        clock.append(time.perf_counter())
    return np.diff(clock), smc.cloud
