"""What the moves in a prior's free coordinates share."""

import numpy as np

from samplers.folding import folded
from samplers.moves.base import Move, Sample, accepts, check_connected, chosen
from samplers.moves.fit import StudentFit
from samplers.moves.target import Frame, Target


class FreeMove(Move):
    """Beside its points it keeps their `free` coordinates, and the prior's `log_density` there."""

    fit: StudentFit
    frame: Frame

    def __init__(self, target: Target) -> None:
        check_connected(self.method or self.name, target)
        super().__init__(target)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self.fit = sample.fit
        self.frame = sample.fit.frame

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        frame = self.frame
        super().start(folded(points, frame.axis), energy, rng)
        self.free = frame.to_free(points, rng)
        log_density = frame.prior.to_points(self.free, frame.tuning)[1]
        self.log_density = np.maximum(log_density, -1e300)  # a start on the boundary may be outside by rounding

    def decide(self, free: np.ndarray, log_hastings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Metropolis's test of these proposals, where `log_hastings` is log q(back)/q(forth). Returns who moved."""
        points, log_density = self.frame.to_points(free)
        energy = self.target.evaluate(points, log_density > -np.inf, self.walkers)
        # Like terms cancel first, since they may be huge.
        accepted = accepts((self.energy - energy) + (log_density - self.log_density) + log_hastings, rng)
        self.take(accepted, free, points, log_density, energy)
        return accepted

    def take(
        self, moved: np.ndarray, free: np.ndarray, points: np.ndarray, log_density: np.ndarray, energy: np.ndarray
    ) -> None:
        self.free = chosen(moved, free, self.free)
        self.log_density = chosen(moved, log_density, self.log_density)
        self.points = chosen(moved, points, self.points)
        self.energy = chosen(moved, energy, self.energy)
        self.acceptance = np.count_nonzero(moved) / len(moved)
