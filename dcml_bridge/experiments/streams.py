"""Streams of tasks whose environment changes with probability p before each task."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ewa import limits
from samplers.storage.zips import check_stated_sizes, unpacked_size

IMAGE_SETS = ("omniglot", "mnist", "fashion")
_IMAGE_ODDS = (0.5, 0.25, 0.25)
WAYS = 10
_SHOTS = 5
_QUERIES = 15
_LEAST_LENGTH = 1e-12  # so that a blank image stays 0


class Episode(NamedTuple):
    """A task's rows, and what its weights are judged on: the truth, or separate rows."""

    X: np.ndarray
    y: np.ndarray
    changed: bool = False
    truth: np.ndarray | None = None
    held_out: tuple[np.ndarray, np.ndarray] | None = None
    environment: str = ""


def synthetic(tasks: int, p: float, seed: int, rows: int = 100) -> Iterator[Episode]:
    """The authors' estimation of a mean in two dimensions, whose environment moves by (1, 1)."""
    rng = np.random.default_rng(seed)
    centre = np.full(2, -5.0)
    for t in range(tasks):
        changed = bool(t and rng.random() < p)
        centre = centre + changed
        truth = rng.normal(centre)
        points = rng.normal(truth, 0.1**0.5, (rows, 2))
        yield Episode(np.ones((rows, 1)), points, changed, truth=truth[None])


def few_shot(tasks: int, p: float, seed: int) -> Iterator[Episode]:
    """Five noisy looks at each of 10 weights, which lie close to an environment drawn from N(0, 4 I)."""
    rng = np.random.default_rng(seed)
    X = np.tile(np.eye(10), (5, 1))
    centre = rng.normal(0, 2, 10)
    for t in range(tasks):
        changed = bool(t and rng.random() < p)
        if changed:
            centre = rng.normal(0, 2, 10)
        truth = rng.normal(centre, 0.15)
        yield Episode(X, rng.normal(X @ truth), changed, truth)


def images(sets: dict[str, list[np.ndarray]], tasks: int, p: float, seed: int) -> Iterator[Episode]:
    """10-way tasks of 5 shots and 15 queries. Omniglot draws fresh characters; the others keep their labels."""
    rng = np.random.default_rng(seed)
    shot_labels = np.repeat(np.arange(WAYS), _SHOTS)
    query_labels = np.repeat(np.arange(WAYS), _QUERIES)
    name = ""
    for t in range(tasks):
        last = name
        if t == 0 or rng.random() < p:
            name = str(rng.choice(IMAGE_SETS, p=_IMAGE_ODDS))
        classes = rng.choice(len(sets[name]), WAYS, replace=False) if name == "omniglot" else range(WAYS)
        drawn = np.array([rng.choice(sets[name][k], _SHOTS + _QUERIES, replace=False) for k in classes])
        shots = np.concatenate(drawn[:, :_SHOTS])
        queries = np.concatenate(drawn[:, _SHOTS:])
        changed = t > 0 and name != last
        yield Episode(shots, shot_labels, changed, held_out=(queries, query_labels), environment=name)


def as_rows(pixels: np.ndarray) -> np.ndarray:
    """For a linear model: rows of 14 x 14 pixels that are centred and of unit length."""
    rows = pixels.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), _LEAST_LENGTH)


def as_pictures(pixels: np.ndarray) -> np.ndarray:
    """For a convolutional network: one channel, whose brightest value in the set is 1."""
    return pixels[:, None] / max(np.abs(pixels).max(), _LEAST_LENGTH)


def _check_size(path: Path) -> None:
    """Pixels of one byte become floats of eight."""
    with zipfile.ZipFile(path) as archive:
        if 8 * unpacked_size(archive) > limits.MAX_BYTES:
            raise ValueError(f"unpacked, it is over the limit of {limits.MAX_BYTES / 8 / 2**20:g} MiB")
        check_stated_sizes(archive)


def read_images(folder: Path, prepare: Callable[[np.ndarray], np.ndarray] = as_rows) -> dict[str, list[np.ndarray]]:
    """Each set's classes."""
    sets = {}
    for name in IMAGE_SETS:
        path = folder / f"{name}.npz"
        try:
            _check_size(path)
            with np.load(path, allow_pickle=False) as file:
                pixels = file["images"].astype(np.float64)
                labels = file["labels"]
            if pixels.shape[1:] != (28, 28) or labels.shape != (len(pixels),) or not np.isfinite(pixels).all():
                raise ValueError(f"found images {pixels.shape} and labels {labels.shape}")
        except (OSError, KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} must hold finite `images` (N, 28, 28) and `labels` (N,): {error}") from None
        rows = prepare(pixels)
        classes = [rows[labels == label] for label in np.unique(labels)]
        sets[name] = [one for one in classes if len(one) >= _SHOTS + _QUERIES]
        if len(sets[name]) < WAYS:
            raise ValueError(f"{path} needs at least {WAYS} classes of {_SHOTS + _QUERIES} images each")
    return sets
