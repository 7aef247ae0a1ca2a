"""dcml: does a task cost more, or the meta-learner hold more, after 10,000 tasks than after 1,000?

The stream is the few-shot one at p = 0.2. Memory is the size of the pickled meta-learner, at its largest in a window.
"""

import pickle

import numpy as np

from benchmarks.measure import Settings, timed
from benchmarks.rows import Row, Target
from dcml_bridge import BOCPD, DCML, GibbsLearner
from dcml_bridge.experiments.streams import few_shot

_RULES = {
    "DCML": lambda seed: DCML(GibbsLearner(), rng=seed),
    "from_paper, BOCPD": lambda seed: DCML.from_paper(
        GibbsLearner(), lipschitz=4, growth=0.2, diameter=12, rho=1, detector=BOCPD(), rng=seed
    ),
}


def long_stream(settings: Settings):
    tasks = settings.size(10_000, 200)
    for name, make in _RULES.items():
        _costs(make(0), 5, 0)
        costs = np.array([_costs(make(seed), tasks, seed) for seed in range(settings.repeats)])
        first, last = costs[:, : tasks // 10], costs[:, -tasks // 10 :]
        for k, (what, unit, summary) in enumerate((("time", "us/task", np.mean), ("memory", "kB", np.max))):
            sides = (summary(window[:, :, k], axis=1).tolist() for window in (last, first))
            label, peer = f"{name}, last {tasks // 10:,} tasks, {what}", f"the first {tasks // 10:,}"
            yield Row(label, peer, unit, *sides, None, Target(at_most=True))


def _costs(meta: DCML, tasks: int, seed: int) -> list[tuple[float, float]]:
    return [
        (1e6 * timed(meta.learn_task, episode.X, episode.y)[0], len(pickle.dumps(meta)) / 1e3)
        for episode in few_shot(tasks, 0.2, seed)
    ]
