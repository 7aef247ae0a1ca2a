"""Looking for a narrow dip in a plateau, such as a signal whose time may lie anywhere in a wide box."""

import time

import numpy as np

from samplers.moves.target import Frame, Target

_PROBES = 8  # of each coordinate, from the prior
_IGNORED = 1e-6  # nats: a change in the energy that is only rounding
_BATCH, _MOST_BATCHES = 2**12, 2**8  # a million points find a dip that fills a hundred-thousandth of the prior
_MOST_SECONDS = 2.0  # at which a slower loss is looked at no further
_DEEPER = 1.0  # nats below the plateau, from which a point is worth descending from


def scan_plateau(target: Target, frame: Frame, mode: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to so many of the lowest points that differ from the mode only in coordinates that the loss ignores there.

    All are in free coordinates, in which the prior is nearly standard normal.
    """
    # With its own generator, a scan that finds nothing changes no draw, however far it got.
    dim = len(mode)
    own_rng = np.random.default_rng(rng.integers(2**63))

    def energies(free: np.ndarray) -> np.ndarray:
        points, log_density = frame.to_points(free)
        return target.evaluate(points, log_density > -np.inf)

    level = energies(mode[None])[0]
    probes = np.where(np.eye(dim, dtype=bool), own_rng.standard_normal((_PROBES, 1, dim)), mode)
    is_ignored = np.median(np.abs(energies(probes.reshape(-1, dim)) - level).reshape(_PROBES, dim), axis=0) < _IGNORED
    dips = np.empty((0, dim))
    depths = np.empty(0)
    end = time.perf_counter() + _MOST_SECONDS
    for _ in range(_MOST_BATCHES if is_ignored.any() else 0):
        free = np.where(is_ignored, own_rng.standard_normal((_BATCH, dim)), mode)
        found = level - energies(free)
        dips = np.vstack([dips, free[found > _DEEPER]])
        depths = np.append(depths, found[found > _DEEPER])
        if len(dips) >= count or time.perf_counter() > end:
            break
    return dips[np.argsort(-depths, kind="stable")[:count]]
