"""When moved particles have forgotten where they were."""

import math

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, full, load_first, total, view, where
from samplers.moves.base import Sample, Walkers

# The correlation with their starts at which particles have moved enough. The proposal is fitted to those starts, so
# what is left of them biases the log evidence upwards.
FORGOTTEN = 0.03
ENERGY_FORGOTTEN = 0.25  # the same for the energy, whose one correlation is noisier than the mean of many
QUICK = 10  # moves; particles that need more lag behind the target, and must lose all correlation in the energy
UNMIXED = 0.3  # a correlation with their starts at which particles that ran out of moves are reported
_DRIFT = 2.0  # standard errors


def has_drifted(before: Sample, after: Sample) -> bool:
    """Whether the moves found more of the law: the energy's mean or its spread changed by more than chance allows."""
    error = after.energy.std() * math.sqrt(2 / len(after.energy))
    changes = abs(after.energy.mean() - before.energy.mean()), abs(after.energy.std() - before.energy.std())
    return bool(max(changes) > _DRIFT * error)


def remembers(start: Walkers, now: Walkers) -> bool:
    """Whether particles at the end of their moves are still so near their starts that the stage must be reported."""
    in_energy = correlation(start.energy.reshape(-1, 1), now.energy.reshape(-1, 1))
    return max(correlation(start.white, now.white), in_energy) > UNMIXED


def usual_limit(dim: int) -> int:
    """A random walk forgets its start in a number of steps that grows as the dimension."""
    return min(30 + 5 * dim, 400)


def has_mixed(start: Walkers, now: Walkers, moves: int) -> bool:
    """Past the usual limit, only the energy's correlation keeps the particles moving."""
    if moves < 2:
        return False
    if moves < usual_limit(start.white.shape[1]) and correlation(start.white, now.white) > FORGOTTEN:
        return False
    allowed = ENERGY_FORGOTTEN if moves <= QUICK else 0.0
    return correlation(start.energy.reshape(-1, 1), now.energy.reshape(-1, 1)) < allowed


@lean_kernel
def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """The mean over columns of the correlation between two states of a population."""
    count, dim = first.shape
    summed = columns = full(first, 0.0)
    for j in range(0, dim, LANES):  # a column in each lane
        a = b = aa = bb = ab = full(first, 0.0)
        for i in range(count):
            u = load_first(view(first, i * dim + j), dim - j) - load_first(view(first, j), dim - j)
            v = load_first(view(second, i * dim + j), dim - j) - load_first(view(second, j), dim - j)
            a += u
            b += v
            aa += u * u
            bb += v * v
            ab += u * v
        found = (count * ab - a * b) / math.sqrt((count * aa - a * a) * (count * bb - b * b))
        # Copies of one start have no correlation to measure, and count as unmixed.
        summed += where(bb > 0.0, where(aa > 0.0, found, 1.0), 0.0)
        columns += where(bb > 0.0, full(first, 1.0), 0.0)
    return total(summed) / max(total(columns), 1.0)
