"""Preconditioned Crank-Nicolson (pCN) proposals, which are reversible for the fitted Student-t (Kamatani 2017):

    w' = sqrt(1 - step^2) w + step sqrt(S) e,

in white coordinates, with the t's scale S drawn given w. A step of 1 is an independence proposal, and a short one is
a random walk.
"""

import math

import numpy as np

from samplers.moves.base import chosen
from samplers.moves.fit import squared_lengths
from samplers.moves.free import FreeMove

_ACCEPTANCE = 0.3  # what the step is tuned to: between the best rates for one and for many dimensions
_GAIN = 2.0  # of the log step. A population's acceptance rate is nearly exact
_SHORTEST_STEP = 1e-12  # which float64 can still add to a white coordinate


class PCN(FreeMove):
    name = "pcn"
    method = "metropolis"
    step_size = 1.0

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        super().start(points, energy, rng)
        self.white = self.fit.whitened(self.free)

    def step(self, rng: np.random.Generator) -> None:
        count, dim = self.white.shape
        dof = self.fit.dof
        step = self.step_size
        distances = dof + squared_lengths(self.white)
        scales = dof / rng.chisquare(dof, count) if step == 1 else distances / rng.chisquare(dof + dim, count)
        noise = np.sqrt(scales)[:, None] * rng.standard_normal((count, dim))
        white = math.sqrt(1 - step * step) * self.white + step * noise
        log_hastings = (dof + dim) / 2 * np.log((dof + squared_lengths(white)) / distances)
        self.white = chosen(self.decide(self.fit.coloured(white), log_hastings, rng), white, self.white)
        if self.adapting:
            tuned = self.step_size * math.exp(_GAIN * (self.acceptance - _ACCEPTANCE))
            self.step_size = min(max(tuned, _SHORTEST_STEP), 1.0)

    def log_weights(self) -> np.ndarray:
        """Of the target over the t, at each walker, up to a constant."""
        dof = self.fit.dof
        dim = self.white.shape[1]
        return self.log_density - self.energy + (dof + dim) / 2 * np.log(dof + squared_lengths(self.white))
