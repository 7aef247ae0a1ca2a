"""J: a new logistic posterior and its default `sample()`, against independent Metropolis around the mode in NumPy.

Both sides start from X and y in each call, and return 4,000 draws. The target is on the peer with the textbook's loss
in float64; the same peer tuned by hand in float32 follows it. In the last case the boundary passes through the
unconstrained mode, which is about as hard as it can bind before the peer's proposals all fall outside.
"""

from functools import partial

import numpy as np

from benchmarks.agreement import of_chains
from benchmarks.chains import UNIT
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers import laplace, linear_models
from benchmarks.regression import logistic_regression
from benchmarks.rows import NO_TARGET, Target
from samplers import EmpiricalRisk, GibbsPosterior, L1Ball

_CHAINS, _DRAWS = 4, 1000  # the defaults of `sample`


def new_posterior(settings: Settings):
    side = partial(_side, calls=settings.size(10, 2))  # a call takes milliseconds, which is too short to time alone
    for rows, dim, binding in ((200, 10, False), (1000, 20, False), (1000, 20, True)):
        problem = logistic_regression(rows, dim)
        X, y = problem.X, problem.y
        radius = float(np.abs(laplace.mode(X, y)[0]).sum()) if binding else problem.radius
        ours = side("ours", partial(_ours, X, y, radius))
        textbook = side("NumPy", partial(_numpy, linear_models.logistic, np.float64, X, y, radius))
        tuned = side("NumPy, tuned in float32", partial(_numpy, linear_models.tuned_logistic, np.float32, X, y, radius))
        peers = [Peer([textbook], NO_TARGET if binding else Target(4, 20)), Peer([tuned])]
        label = f"new posterior, n = {rows:,}, d = {dim}" + ", boundary binding" * binding
        yield from compare(label, UNIT, ours, peers, settings)


def _ours(X: np.ndarray, y: np.ndarray, radius: float, seed: int) -> np.ndarray:
    posterior = GibbsPosterior(L1Ball(X.shape[1], radius), EmpiricalRisk(X, y, "logistic"), rate=len(y))
    return posterior.sample(rng=seed).values


def _numpy(loss, dtype, X: np.ndarray, y: np.ndarray, radius: float, seed: int) -> np.ndarray:
    return laplace.sample(loss, dtype, X, y, radius, _CHAINS * _DRAWS, seed).reshape(_CHAINS, _DRAWS, -1)


def _side(name: str, sample, *, calls: int) -> Side:
    """`sample(seed)` returns chains (chains, draws, dim). The ESS is that of all the calls' chains together."""

    def run(seed: int) -> Run:
        seconds, chains = timed(lambda: [sample(seed * calls + k) for k in range(calls)])
        estimate, ess = of_chains(np.concatenate(chains))
        return Run(1e6 * seconds / ess, estimate)

    return Side(name, run, compilation(lambda: sample(0)))
