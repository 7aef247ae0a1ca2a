"""Running a method over a stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge import DCML
from dcml_bridge.experiments.streams import Episode


class Model(NamedTuple):
    """What a method makes of an episode."""

    weights: np.ndarray
    predict: Callable[[np.ndarray], np.ndarray]


Judge = Callable[[Model, Episode], float]  # a model's loss on an episode

_SMALL_PHI = 20  # weights, of which a plot shows the first two. Set by hand


class Trace(NamedTuple):
    """Arrays over the tasks. Only a meta-learner has the last three."""

    losses: np.ndarray
    environments: np.ndarray
    changes: np.ndarray
    path: np.ndarray | None = None  # phi in two dimensions
    betas: np.ndarray | None = None
    hops: np.ndarray | None = None


def distance(model: Model, episode: Episode) -> float:
    return float(((model.weights - episode.truth) ** 2).sum())


def error_rate(model: Model, episode: Episode) -> float:
    assert episode.held_out is not None
    X, y = episode.held_out
    return float(np.mean(model.predict(X).argmax(axis=1) != y))


def least_squares(episode: Episode) -> Model:
    weights = np.linalg.lstsq(episode.X, episode.y)[0]
    return Model(weights, lambda X: X @ weights)


def follow(
    method: Any, episodes: Iterable[Episode], judge: Judge, report: Callable[[float], None] = lambda _: None
) -> Trace:
    """`method` is a `DCML`, or a function from an episode to a model."""
    losses = []
    environments = []
    changes = []
    path = []
    betas = []
    hops = []
    view = None
    for episode in episodes:
        if isinstance(method, DCML):
            step = method.learn_task(episode.X, episode.y)
            model = Model(step.weights, step.predict)
            if view is None:
                view = plane(step.weights.size)
            path.append(np.asarray(method.phi).ravel() @ view)
            betas.append(step.beta)
            hops.append(step.hopped)
        else:
            model = method(episode)
        losses.append(judge(model, episode))
        environments.append(episode.environment)
        changes.append(episode.changed)
        report(1)
    trace = Trace(np.array(losses), np.array(environments), np.array(changes))
    if isinstance(method, DCML):
        return trace._replace(path=np.array(path), betas=np.array(betas), hops=np.array(hops))
    return trace


def plane(size: int) -> np.ndarray:
    """The first two coordinates of a small phi, and a fixed random view of a large one."""
    if size <= _SMALL_PHI:
        return np.eye(size, 2)
    return np.linalg.qr(np.random.default_rng(0).normal(size=(size, 2))).Q
