"""Compound regret against T and against n, beside the bound, with the theorems' rates and with learned ones.

The stream meets the theorems' assumptions: d = 5, S = 4, links of weighted norm C2 = 3, and uniform noise of +-0.3.
"""

import numpy as np

from benchmarks.studies.showing import curves, panels
from ewa import EWALL, BallEWA, Chebyshev, SingleIndexRegressor, theory
from samplers import L1Sphere

_PRIOR, _DICTIONARY, _RADIUS, _MAX_Y = L1Sphere(5), Chebyshev(4), 4.0, 3.3
_C, _SEEDS = (_RADIUS + _MAX_Y) ** 2, 3


def run() -> None:
    with panels("regret", 2) as (left, right):
        against_tasks = {T: _mean_regrets(T, 100) for T in (10, 30, 100, 300, 1000)}
        curves(left, "tasks T (n = 100)", "mean regret a row", against_tasks, ("bound", "C"))
        against_rows = {n: _mean_regrets(100, n) for n in (10, 30, 100, 300, 1000)}
        curves(right, "rows n (T = 100)", "mean regret a row", against_rows, ("bound", "C"))


def _mean_regrets(T: int, n: int) -> dict[str, float]:
    runs = [_regrets(T, n, seed) for seed in range(_SEEDS)]
    return {name: np.mean([one[name] for one in runs]) for name in runs[0]}


def _regrets(T: int, n: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    theta, tasks = _PRIOR.sample(rng=rng), []
    for link in L1Sphere(4, _RADIUS - 1).sample(T, rng=rng) / np.arange(1, 5):
        X = rng.uniform(-1, 1, (n, _PRIOR.dim))
        tasks.append((X, _DICTIONARY(X @ theta) @ link + rng.uniform(-0.3, 0.3, n)))
    best = theory.best_in_hindsight(tasks, _PRIOR, _DICTIONARY, radius=_RADIUS, starts=theta).loss
    eta, zeta = theory.paper_rates(_C, T, n, _DICTIONARY.size)
    links = BallEWA(_DICTIONARY, radius=_RADIUS, zeta=zeta)
    paper = EWALL(_PRIOR, links, eta=eta, particles=32, rng=rng)
    learned = SingleIndexRegressor(structure="single", random_state=seed)
    return {
        "bound": theory.regret_bound(_PRIOR, links, eta=eta, tasks=T, rows=n, max_y=_MAX_Y).total,
        "C": _C,
        "predicting 0": np.mean([y**2 for _, y in tasks]) - best,
        "the theorems' rates": np.mean([paper.learn_task(X, y).loss for X, y in tasks]) - best,
        "learned rates": np.mean([learned.learn_task(*task, task=t).loss for t, task in enumerate(tasks)]) - best,
    }
