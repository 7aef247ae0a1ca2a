"""DCML's average excess risk against m and K, beside the rates of the poster's Theorems 2 and 3.

The stream is the synthetic one at p = 0.05, with the authors' constants and the true boundaries. The Gibbs learner
returns one draw, as in the theorem. A rate is drawn through the first point, since its constant is not known.
"""

import numpy as np

from benchmarks.studies.showing import curves, panels
from dcml_bridge import DCML, GibbsLearner, SGDLearner, theory
from dcml_bridge.experiments.streams import synthetic

_ROWS, _STEPS = (4, 16, 64, 256, 1024), (2, 4, 16, 64, 256)
_RATE, _PAPER = "the theorem's rate", "from_paper"


def run() -> None:
    cases = {
        "Gibbs: rows m": {m: (GibbsLearner(output="draw"), m, m**-0.25) for m in _ROWS},
        "SGD: steps K (m = 100)": {K: _sgd(K, 100) for K in _STEPS},
        "SGD: rows m (K = 64)": {m: _sgd(64, m) for m in _ROWS},
    }
    with panels("base_learners", len(cases)) as row:
        for axes, (name, settings) in zip(row, cases.items(), strict=True):
            points = {x: _risks(base, rows) | {_RATE: rate} for x, (base, rows, rate) in settings.items()}
            first = dict(next(iter(points.values())))
            for values in points.values():
                values[_RATE] *= first[_PAPER] / first[_RATE]
            curves(axes, name, "average excess risk", points, (_RATE,))


def _sgd(steps: int, rows: int) -> tuple:
    return SGDLearner(steps=steps, batch=1), rows, (1 / steps + 1 / rows) ** 0.5


def _risks(base, rows: int) -> dict[str, float]:
    risks = {_PAPER: [], "default": []}
    for seed in range(3):
        episodes = list(synthetic(200, 0.05, seed, rows))
        starts, rho = [t for t, e in enumerate(episodes) if e.changed], 0.8 / base.constants(rows, 2, 30, 2).kappa
        paper = DCML.from_paper(base, lipschitz=30, growth=2, diameter=5, rho=rho, detector=starts, rng=seed)
        for found, meta in zip(risks.values(), (paper, DCML(base, rng=seed)), strict=True):
            steps = [meta.learn_task(episode.X, episode.y) for episode in episodes]
            found.append(theory.average_excess_risk(steps, [episode.truth for episode in episodes]))
    return {name: np.mean(found) for name, found in risks.items()}
