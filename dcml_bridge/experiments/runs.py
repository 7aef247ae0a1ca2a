"""Running a method over a stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge.experiments.streams import Episode
from dcml_bridge.meta.dcml import DCML

Judge = Callable[[np.ndarray, Episode], float]  # the loss of weights on an episode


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
    rows, view = [], None
    for episode in episodes:
        if isinstance(method, DCML):
            step, phi = method.learn_task(episode.X, episode.y), np.asarray(method.phi).ravel()
            view = plane(len(phi)) if view is None else view
            weights, state = step.weights, [phi @ view, step.beta, step.hopped]
        else:
            weights, state = method(episode), []
        rows.append((judge(weights, episode), episode.environment, episode.changed, *state))
        report(1)
    return Trace(*map(np.array, zip(*rows, strict=True)))


def plane(size: int) -> np.ndarray:
    """The first two coordinates of a small phi, and a fixed random view of a large one."""
    return np.eye(size, 2) if size <= 20 else np.linalg.qr(np.random.default_rng(0).normal(size=(size, 2)))[0]
