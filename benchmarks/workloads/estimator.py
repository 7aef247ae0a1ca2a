"""M: the regressor on simulated tasks of 100 rows, as a stream and in one `fit`; and how its cost grows.

The peers are other models, so the sides need not agree: the notes give their squared errors. In a stream they are
fitted again each time the rows grow by 5%. They need `EWA_DATA`.
"""

from functools import partial

import numpy as np

import ewa
from benchmarks.growth import tenfold
from benchmarks.measure import Settings, timed
from benchmarks.peers.strong import DATA, strong_peers
from benchmarks.processes import peak_memory, reset_peak_memory
from benchmarks.rows import Row, Target

_ROWS = 100  # of a task. After `fit`, as many more are predicted


def _table(tasks: int, rows: int, features: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    X, y = map(np.concatenate, zip(*ewa.simulate(tasks, rows, features, rng=seed)[1], strict=True))
    return X, y, np.repeat(np.arange(tasks), rows)


def _stream(count: int, features: int, seed: int, peer: str | None = None) -> tuple[float, float]:
    """The seconds, and the squared error after the first 5%."""
    X, y, tasks = _table(count, _ROWS, features, seed)
    if peer:
        seconds, predictions = timed(strong_peers().peers(X, y, tasks, False)[peer])
    else:
        model = ewa.SingleIndexRegressor(n_jobs=1, random_state=seed)
        runs = [timed(model.learn_task, X[tasks == task], y[tasks == task], task=task) for task in range(count)]
        seconds, predictions = sum(run[0] for run in runs), np.concatenate([run[1].predictions for run in runs])
    return seconds, float(np.mean((predictions - y)[len(y) // 20 + 1 :] ** 2))


def _fit(count: int, features: int, seed: int, peer: str | None = None) -> tuple[float, float]:
    """The seconds, and the squared error on new rows of the same tasks."""
    X, y, tasks = _table(count, 2 * _ROWS, features, seed)
    order, rows = np.argsort(np.arange(len(y)) % (2 * _ROWS) >= _ROWS, kind="stable"), count * _ROWS
    X, y, tasks = X[order], y[order], tasks[order]
    if peer:
        fit = {"lgbm": strong_peers().lightgbm, "lmm": strong_peers().mixed}[peer]
        seconds, (common, *_) = timed(fit, X, y[:rows], tasks, False)
        predictions = common[rows:] + (np.bincount(tasks[:rows], y[:rows] - common[:rows]) / _ROWS)[tasks[rows:]]
    else:
        model = ewa.SingleIndexRegressor(n_jobs=1, random_state=seed)
        seconds = timed(model.fit, X[:rows], y[:rows], tasks=tasks[:rows])[0]
        predictions = model.predict(X[rows:], tasks=tasks[rows:])
    return seconds, float(np.mean((predictions - y[rows:]) ** 2))


def streams_and_fits(settings: Settings):
    peers = {"lgbm": "LightGBM", "lmm": "a mixed model"} if settings.peers and DATA.is_dir() else {}
    _stream(20, 12, 0)  # compiles; some kernels are first reached late in the table
    baseline = reset_peak_memory()
    for name, job, count, features in (("stream", _stream, 80, 12), ("fit", _fit, 30, 12), ("fit", _fit, 10, 70)):
        count = settings.size(count, 3)
        label = f"{name}, {count * _ROWS:,} rows of {features} features"
        runs = {side: [] for side in (None, *peers)}
        for seed in settings.seeds:
            for side, found in runs.items():
                found.append(job(count, features, seed, side))
        (seconds, errors), *theirs = (map(list, zip(*found, strict=True)) for found in runs.values())
        for peer, (peer_seconds, peer_errors) in zip(peers.values(), theirs, strict=True):
            note = f"squared error {np.mean(errors):.4f} against {np.mean(peer_errors):.4f}"
            yield Row(label, peer, "s", seconds, peer_seconds, None, note=note)
        if not peers:
            yield Row.alone(label, "s", seconds)
            yield Row.alone(f"{label}, squared error", "", errors)
    if not peers:
        yield Row.alone("peak memory of all three", "MB", [max(peak_memory() - baseline, 1) / 1e6])


def _grown(what: str, size: int, seed: int) -> tuple[float, float]:
    shape = {"tasks": 30, "rows": _ROWS, "features": 12} | {what: size}
    X, y, tasks = _table(**shape, seed=seed)
    return timed(ewa.SingleIndexRegressor(n_jobs=1, random_state=seed).partial_fit, X, y, tasks=tasks)[0], 0.0


def growth(settings: Settings):
    for what, size, limit in (("rows", _ROWS, 13), ("tasks", 30, 13), ("features", 12, 30)):
        yield from tenfold(
            partial(_grown, what), settings.size(size, 3), what, settings.seeds, Target(limit, at_most=True)
        )
