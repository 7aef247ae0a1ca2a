"""network: what the default rule costs beside the network alone, at one fixed strength; and whether it grows.

The images are those of `dcml images --network`, and need `EWA_DATA`. Memory is the size of the pickled meta-learner.
"""

import pickle

import numpy as np
import torch
from torch import nn

from benchmarks.measure import Settings, timed
from benchmarks.peers.strong import DATA
from benchmarks.rows import Row, Target
from dcml_bridge import DCML, TorchLearner
from dcml_bridge.experiments import setups
from dcml_bridge.experiments.runs import Model, error_rate, follow
from dcml_bridge.learners.base import Task

_STRENGTH_ALONE = 0.3  # the best on the images' pilot stream, and near the best on the curves
_GRID = np.linspace(-2, 2, 50)[:, None]


def default_beside_alone(settings: Settings):
    torch.set_num_threads(1)
    if DATA.is_dir():
        yield _images(settings)
    yield from _curves(settings)


def _alone(learner: TorchLearner, X: np.ndarray, y: np.ndarray) -> Model:
    rows = learner.checked_rows(X, y, None)
    task = Task(rows.X, rows.y, learner.first_phi(rows.shape), _STRENGTH_ALONE, len(X))
    weights = learner.solve_task(task, np.random.default_rng(0))
    return Model(weights, lambda X: learner.predictor(rows)(X, weights))


def _images(settings: Settings) -> Row:
    tasks = settings.size(300, 10)
    setup = setups.images_by_network(DATA / "images", seed=0)

    def seconds(method, seed: int) -> float:
        return timed(follow, method, setup.stream(tasks, 0.2, seed), error_rate)[0]

    ours = [seconds(DCML(setup.base, rng=seed), seed) for seed in settings.seeds]
    alone = [seconds(lambda episode: _alone(setup.base, episode.X, episode.y), seed) for seed in settings.seeds]
    return Row(f"images, {tasks} tasks", "the network alone", "s", ours, alone, None, Target(4, at_most=True))


def _curves(settings: Settings):
    tasks = settings.size(1500, 30)
    runs = [_run_on_curves(tasks, seed) for seed in settings.seeds]
    for k, (what, peer, unit, most) in enumerate(
        [
            ("time", "the network alone", "s", 4),
            ("squared error", "the network alone", "", 1 / 3),
            ("memory in the second half", "the first half", "kB", None),
        ]
    ):
        ours, theirs = map(list, zip(*(run[k] for run in runs), strict=True))
        yield Row(f"curves, {tasks:,} tasks, {what}", peer, unit, ours, theirs, None, Target(most, at_most=True))


def _run_on_curves(tasks: int, seed: int) -> list[tuple[float, float]]:
    """Six noisy points of a sine whose sign flips at one task in ten. Ours and the peer's time, error and memory."""
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    learner = TorchLearner(module, "squared")
    meta = DCML(learner, rng=seed)
    rng = np.random.default_rng(seed)
    seconds, errors, sizes = [], [], []
    for sign in (-1.0) ** np.cumsum(rng.random(tasks) < 0.1):
        amplitude = sign * rng.normal(1, 0.1)
        X = rng.uniform(-2, 2, (6, 1))
        y = amplitude * np.sin(2.5 * X) + 0.1 * rng.normal(size=X.shape)
        sides = timed(meta.learn_task, X, y), timed(_alone, learner, X, y)
        seconds.append([side[0] for side in sides])
        errors.append([np.mean((side[1].predict(_GRID) - amplitude * np.sin(2.5 * _GRID)) ** 2) for side in sides])
        sizes.append(len(pickle.dumps(meta)) / 1e3)
    return [
        np.sum(seconds, 0).tolist(),
        np.mean(errors, 0).tolist(),
        (max(sizes[tasks // 2 :]), max(sizes[: tasks // 2])),
    ]
