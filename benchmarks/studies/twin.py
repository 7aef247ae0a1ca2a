"""How far the smooth twin is from `BallEWA` with many particles, on one task: `python -m benchmarks.studies.twin`."""

from itertools import product

import numpy as np

import ewa
from ewa.paper.within_task import TASK, Tasks
from samplers import EmpiricalRisk, GibbsPosterior, WeightedL1Ball

_PARTICLES, _ROWS = 16384, 100
_RADII, _BLURS = (1.5, 3.0, 12.0), (0.0, 0.1)  # the true link's norm is 3; a blur stands for a poor index


def errors(size: int, zeta: float, radius: float, blur: float, seed: int) -> tuple[float, float, float]:
    """In the log evidence; in the predictions, as a root mean square; and in zeta times their summed loss."""
    rng, dictionary, weights = np.random.default_rng(seed), ewa.Chebyshev(size), np.arange(1, size + 1)
    z, link = rng.uniform(-0.9, 0.9, _ROWS), rng.normal(size=size) / weights
    y = dictionary(z) @ link * 3 / (weights @ np.abs(link)) + 0.3 * rng.normal(size=_ROWS)
    z += blur * rng.uniform(-1, 1, _ROWS)
    learner, index = ewa.BallEWA(dictionary, radius=radius, zeta=zeta, particles=_PARTICLES), np.ones((1, 1))
    task = Tasks(z[:, None], y, np.array([(_ROWS, 0, 1.0, 0.0, y @ y)], TASK))
    posterior = GibbsPosterior(WeightedL1Ball(weights, radius), EmpiricalRisk(dictionary(z), y), zeta * _ROWS)
    log_evidence = posterior.sample_smc(_PARTICLES, rng=seed).log_evidence
    twin, particles = learner.runs(index, 0, rough=True).after(task.X, y)[1][:, 0], learner.run(z, y, rng=seed)
    return (
        abs(zeta * learner.task_losses(index, task, mix=True)[0] + log_evidence),
        np.sqrt(np.mean((twin - particles) ** 2)),
        zeta * abs(((twin - y) ** 2).sum() - ((particles - y) ** 2).sum()),
    )


if __name__ == "__main__":
    print("S, zeta; then the medians and the largest of: log evidence, predictions, prequential nats")
    for size, zeta in product((2, 8), (0.3, 5.0, 50.0)):
        found = [errors(size, zeta, *case, seed) for seed, case in enumerate(product(_RADII, _BLURS))]
        print(size, zeta, np.median(found, axis=0).round(3), np.max(found, axis=0).round(3), flush=True)
