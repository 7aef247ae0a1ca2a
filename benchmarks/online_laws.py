"""Do an online learner's draws follow the exact law? `python -m benchmarks.online_laws [WORD ...]`

Each case plays a stream by `run`, and then draws with no update between. A long batch run is the reference: of
`sample`, or where the logistic loss is a cliff, of a plain slice sampler. The words pick cases by their labels. Errors
are in the reference's standard deviations.
"""

import json
import sys
import warnings
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from benchmarks.measure import timed
from benchmarks.peers import hit_and_run
from samplers import Box, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, L2Ball, Loss, OnlineEWA, Simplex

RESULTS = Path(__file__).with_name("online_laws.json")
DRAWS = 2000
LIMITS = {"means": 0.08, "spreads": 0.08, "summed_loss": 0.3}


@numba.njit
def smooth_absolute(prediction, y):
    return np.sqrt(1 + (prediction - y) ** 2)


LOSSES = {name: Loss(name) for name in ("squared", "absolute", "huber", "logistic", "hinge", "poisson")}
LOSSES |= {"pinball": Loss("pinball", 0.8), "own": Loss(smooth_absolute)}
PRIORS = ("Gaussian", "l1", "box", "l2", "simplex")
HARD_STREAMS = ("correlated", "unscaled", "one-hot", "vague", "separable")


class Case(NamedTuple):
    loss: str
    prior: str
    dim: int
    rows: int
    stream: str = "plain"

    def __str__(self) -> str:
        return f"{self.loss} {self.prior} d={self.dim} n={self.rows} {self.stream}"

    def problem(self):
        """The prior, X and y. The truth lies on a face of the simplex, and beyond the other boundaries."""
        rng, dim = np.random.default_rng(0), self.dim
        X, truth = rng.normal(size=(self.rows, dim)), rng.normal(size=dim) * 2 / dim**0.5
        if self.prior == "simplex":
            X, truth = X * dim**0.5, np.maximum(truth - truth.mean(), 0) / np.maximum(truth - truth.mean(), 0).sum()
        if self.stream == "correlated":
            X = 0.3 * X + 0.95 * X[:, :1]
        if self.stream == "one-hot":
            X = np.eye(dim)[np.minimum(rng.geometric(3 / dim, self.rows), dim - 1)] + np.eye(dim)[0]
        signal = X @ truth
        noise = rng.logistic(size=self.rows) * (self.stream != "separable")
        y = np.sign(signal + noise) if self.loss in ("logistic", "hinge") else signal + noise
        y = rng.poisson(np.exp(np.minimum(signal / 2, 5))) if self.loss == "poisson" else y
        X = X * np.geomspace(0.01, 1000, dim) if self.stream == "unscaled" else X
        priors = {
            "Gaussian": Gaussian(np.zeros(dim), 100.0 if self.stream in ("vague", "separable") else 1.0),
            "l1": L1Ball(dim, 0.7 * np.abs(truth).sum()),
            "box": Box(np.full(dim, -2 / dim**0.5), 2 / dim**0.5),
            "l2": L2Ball(dim, 0.7 * np.linalg.norm(truth)),
            "simplex": Simplex(dim),
        }
        return priors[self.prior], X, y


def cases() -> list[Case]:
    sizes = [(dim, rows) for dim in (5, 30, 100) for rows in (dim // 2, 3 * dim, 30 * dim)]
    plain = [Case(loss, prior, *size) for size, loss, prior in product(sizes, LOSSES, PRIORS)]
    losses = ("logistic", "absolute")
    hard = [Case(loss, "Gaussian", *size, stream) for size, loss, stream in product(sizes, losses, HARD_STREAMS)]
    bounded = [Case("logistic", prior, *size, "correlated") for size, prior in product(sizes, PRIORS[1:])]
    return plain + hard + bounded


def errors(draws: np.ndarray, exact: np.ndarray, risk: EmpiricalRisk) -> dict[str, float]:
    """Those of the means and of the spreads are root mean squares over the coordinates."""
    ours, theirs = (risk.loss(points @ risk.X.T, risk.y).sum(axis=1) for points in (draws, exact))
    return {
        "means": _rms((draws.mean(axis=0) - exact.mean(axis=0)) / exact.std(axis=0)),
        "spreads": _rms(draws.std(axis=0) / exact.std(axis=0) - 1),
        "summed_loss": float(abs(ours.mean() - theirs.mean()) / theirs.std()),
    }


def successive_correlation(draws: np.ndarray) -> float:
    scores = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    return float((scores[1:] * scores[:-1]).mean(axis=0).max())


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def measure(case: Case, reference=None) -> dict:
    prior, X, y = case.problem()
    risk = EmpiricalRisk(X, y, LOSSES[case.loss])
    exact, is_converged = (reference or long_run)(case)
    learner = OnlineEWA(prior, risk.loss, rng=0, threads=1)
    seconds = timed(learner.run, X, y)[0]
    draw_seconds, draws = timed(lambda: np.array([learner.draw() for _ in range(DRAWS)]))
    return errors(draws, exact, risk) | {
        "correlation": successive_correlation(draws),
        "predictions": _rms((learner.predict(np.eye(case.dim)) - exact.mean(axis=0)) / exact.std(axis=0)),
        "ms_a_round": 1e3 * seconds / case.rows,
        "ms_a_draw": 1e3 * draw_seconds / DRAWS,
        "reference_converged": is_converged,
    }


def long_run(case: Case) -> tuple[np.ndarray, bool]:
    prior, X, y = case.problem()
    if case.loss == "logistic" and case.stream in ("unscaled", "vague", "separable"):
        return hit_and_run.logistic_draws(X * y[:, None], prior.scale)
    draws = GibbsPosterior(prior, EmpiricalRisk(X, y, LOSSES[case.loss]), len(y)).sample(rng=0, threads=1)
    return draws.values.reshape(-1, case.dim), draws.diagnose().converged


def main() -> None:
    warnings.simplefilter("ignore")
    results = {}
    for case in (case for case in cases() if set(sys.argv[1:]) <= set(str(case).split())):
        found = results[str(case)] = measure(case)
        verdict = "" if all(found[name] < limit for name, limit in LIMITS.items()) else " MISSED"
        print(case, *(f"{name} {value:.3g}" for name, value in found.items()), verdict, sep=", ", flush=True)
    if len(sys.argv) == 1:
        lines = (
            f"{json.dumps(case)}: {json.dumps({k: round(v, 3) for k, v in found.items()})}"
            for case, found in results.items()
        )
        RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
