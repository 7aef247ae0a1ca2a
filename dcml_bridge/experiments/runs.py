"""Running a method over a stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge import DCML
from dcml_bridge.experiments.streams import Episode

Judge = Callable[[np.ndarray, Episode], float]  # the loss of weights on an episode

_SMALL_PHI = 20  # weights, of which a plot shows the first two. Set by hand


class Trace(NamedTuple):
    """Arrays over the tasks. Only a meta-learner has the last three."""

    losses: np.ndarray
    environments: np.ndarray
    changes: np.ndarray
    path: np.ndarray | None = None  # phi in two dimensions
    betas: np.ndarray | None = None
    hops: np.ndarray | None = None


def distance(weights: np.ndarray, episode: Episode) -> float:
    return float(((weights - episode.truth) ** 2).sum())


def error_rate(weights: np.ndarray, episode: Episode) -> float:
    assert episode.held_out is not None
    X, y = episode.held_out
    return float(np.mean((X @ weights).argmax(axis=1) != y))


def least_squares(episode: Episode) -> np.ndarray:
    return np.linalg.lstsq(episode.X, episode.y)[0]


def follow(
    method: Any, episodes: Iterable[Episode], judge: Judge, report: Callable[[float], None] = lambda _: None
) -> Trace:
    """`method` is a `DCML`, or a function from an episode to weights."""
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
            weights = step.weights
            if view is None:
                view = plane(weights.size)
            path.append(np.asarray(method.phi).ravel() @ view)
            betas.append(step.beta)
            hops.append(step.hopped)
        else:
            weights = method(episode)
        losses.append(judge(weights, episode))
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
