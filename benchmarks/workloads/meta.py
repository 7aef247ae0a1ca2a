"""dcml: does a task cost more, or the meta-learner hold more, after 10,000 tasks than after 1,000?

A task is five noisy looks at each of 10 weights, which lie close to a centre that jumps at one task in five. Memory is
the size of the pickled meta-learner, at its largest in a window.
"""

import pickle

import numpy as np

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row, Target
from dcml_bridge import BOCPD, DCML, GibbsLearner

_WEIGHTS, _LOOKS = 10, 5
_JUMP_RATE, _CENTRE_SPREAD, _TASK_SPREAD = 0.2, 2.0, 0.15  # as in `dcml few-shot`
_RULES = {
    "DCML": lambda seed: DCML(GibbsLearner(), rng=seed),
    "from_paper, BOCPD": lambda seed: DCML.from_paper(
        GibbsLearner(), lipschitz=4, growth=0.2, diameter=12, rho=1, detector=BOCPD(), rng=seed
    ),
}


def long_stream(settings: Settings):
    tasks = settings.size(10_000 if settings.peers else 1000, 200)  # only the growth needs a long run
    for name, make in _RULES.items():
        _costs(make(0), 5, 0)
        costs = np.array([_costs(make(seed), tasks, seed) for seed in settings.seeds])
        if not settings.peers:
            yield Row.alone(f"{name}, {tasks:,} tasks", "us/task", costs[:, :, 0].mean(axis=1).tolist())
            continue
        first, last = costs[:, : tasks // 10], costs[:, -tasks // 10 :]
        for k, (what, unit, summary) in enumerate((("time", "us/task", np.mean), ("memory", "kB", np.max))):
            sides = (summary(window[:, :, k], axis=1).tolist() for window in (last, first))
            label, peer = f"{name}, last {tasks // 10:,} tasks, {what}", f"the first {tasks // 10:,}"
            yield Row(label, peer, unit, *sides, None, Target(at_most=True))


def _costs(meta: DCML, tasks: int, seed: int) -> list[tuple[float, float]]:
    return [(1e6 * timed(meta.learn_task, X, y)[0], len(pickle.dumps(meta)) / 1e3) for X, y in _few_shot(tasks, seed)]


def _few_shot(tasks: int, seed: int):
    rng = np.random.default_rng(seed)
    X = np.tile(np.eye(_WEIGHTS), (_LOOKS, 1))
    for task in range(tasks):
        if task == 0 or rng.random() < _JUMP_RATE:
            centre = rng.normal(0, _CENTRE_SPREAD, _WEIGHTS)
        yield X, rng.normal(X @ rng.normal(centre, _TASK_SPREAD))
