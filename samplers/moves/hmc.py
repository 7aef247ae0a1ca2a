"""Hamiltonian Monte Carlo in the prior's free coordinates, for many walkers in step.

One gradient then serves them all, which for a linear model is a matrix product, and their acceptance rate tunes the
step size within a few trajectories. A trajectory's length is random, about a quarter period of a standard Gaussian.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.moves.base import Sample, accepts, chosen
from samplers.moves.free import FreeMove
from samplers.moves.metric import Metric
from samplers.moves.target import Target

_ACCEPTANCE = 0.75  # what the step size is tuned to: a little above the optimum for smooth laws, 0.65
_GAIN = 1.5  # of the log step size
_SMALLEST_STEP, _LARGEST_STEP = 1e-12, 1.2  # with its jitter, the largest is well under 2, where leapfrog is unstable
_JITTER = 0.7, 1.15  # each walker's step over the tuned one. Short ones free a walker where the law is narrow
_LENGTHS = 1.4, 2.2  # of a trajectory, in standard deviations: around a quarter period, which decorrelates a Gaussian
_MOST_WIDTH = 3.0  # of the points in the metric's units, by which the lengths grow. More is a sign of a poor start
_MOST_STEPS = 128  # in a trajectory
_DIVERGENT = 1000.0  # nats that a trajectory has gained, as in Stan
_RUNAWAY = 20.0  # nats of kinetic energy, beyond twice the first
_MOST_FITTED = 2048  # points whose gradients fit the metric


class _State(NamedTuple):
    free: np.ndarray
    points: np.ndarray
    log_density: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray  # of energy - log density, in free coordinates


class HMC(FreeMove):
    name = "hmc"
    window = 8
    particle_correlation = 0.15  # the metric is not fitted to single particles, so what is left of them biases nothing
    draw_correlation = 0.38  # it is then the energy's, and the coordinates themselves are nearly independent
    _trajectories = 0

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if not target.energy.differentiable:
            raise ValueError("method='hmc' needs a gradient: pass gradient=, or use 'metropolis' or 'slice'")
        if not target.prior.differentiable:
            raise ValueError("method='hmc' needs the prior's gradient too: give it one, or use 'slice'")
        self.max_thin = 8  # one trajectory is nearly an independent draw where HMC works at all
        self.step_size = self._gaussian_step = 0.7 * target.prior.dim**-0.25  # as suits a standard Gaussian
        self.metric = Metric.round(target.prior.dim)

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self.frame = sample.frame
        free = self.frame.to_free(sample.points[:: 1 + len(sample.points) // _MOST_FITTED], rng)
        state = self._state_at(free, sample.points[0])
        usable = np.isfinite(state.energy)
        self.metric = self.metric.refitted(free[usable], state.gradient[usable], sample.effective)
        self._width = min(max(self.metric.width_of(free[usable]), 1.0), _MOST_WIDTH)
        # A better metric may allow far longer steps, which tuning alone would be slow to reach.
        self.step_size = max(self.step_size, min(4 * self.step_size, self._gaussian_step / 2))

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        super().start(points, energy, rng)
        state = self._state_at(self.free, self.points)
        if np.isnan(state.energy).any():
            self.target.raise_failure(self.points[np.isnan(state.energy).argmax()])
        self.gradient = state.gradient
        self._offset = self.log_density[0] - np.ravel(self.target.prior.log_density(self.points[:1]))[0]

    def step(self, rng: np.random.Generator) -> None:
        momentum = self.metric.draw_momentum(self.free.shape, rng)
        start_kinetic = self.metric.kinetic_energy(momentum)
        sizes = self.step_size * rng.uniform(*_JITTER, (len(momentum), 1))
        # The first trajectories are cut short, since they only find the step size.
        self._trajectories += 1
        most_steps = min(4 * self._trajectories, _MOST_STEPS) if self.adapting else _MOST_STEPS
        steps = min(math.ceil(self._width * rng.uniform(*_LENGTHS) / self.step_size), most_steps)
        state, gained = self._integrate(momentum, sizes, steps, start_kinetic)
        kinetic = self.metric.kinetic_energy(momentum)
        gained = np.where(np.isnan(gained), self._rise(state) + kinetic - start_kinetic, gained)
        self.diverged = ~(gained < _DIVERGENT) & (gained != np.inf)
        if self.frame.axis is not None:
            gained[state.points @ self.frame.axis < 0] = np.inf
        accepted = accepts(-gained, rng)
        self.take(accepted, *state[:4])
        self.gradient = chosen(accepted, state.gradient, self.gradient)
        self.hamiltonian = self.energy - self.log_density + self._offset + chosen(accepted, kinetic, start_kinetic)
        if self.adapting:
            acceptance = np.exp(-np.maximum(np.nan_to_num(gained, nan=np.inf), 0)).mean()
            tuned = self.step_size * math.exp(_GAIN * (acceptance - _ACCEPTANCE))
            self.step_size = min(max(tuned, _SMALLEST_STEP), _LARGEST_STEP)

    def _integrate(
        self, momentum: np.ndarray, sizes: np.ndarray, steps: int, start_kinetic: np.ndarray
    ) -> tuple[_State, np.ndarray]:
        """Leapfrog, which changes the momentum in place. A walker that cannot go on stops where it was.

        Returns the last state, and for each stopped walker a verdict: +inf at a forbidden point, and else the gain in
        its Hamiltonian that counts as a divergence. It is NaN for the others.
        """
        state = _State(self.free, self.points, self.log_density, self.energy, self.gradient)
        verdicts, sizes = np.full(len(momentum), np.nan), sizes.copy()
        momentum -= 0.5 * sizes * state.gradient
        for step in range(steps):
            last, state = state, self._state_at(state.free + sizes * self.metric.velocity(momentum), state.points)
            stopped = ~(self._rise(state) < _DIVERGENT)
            if stopped.any():
                # An ordinary step led there, unless the momentum has run away.
                failed = np.isnan(state.energy) & (self.metric.kinetic_energy(momentum) < 2 * start_kinetic + _RUNAWAY)
                if not self.adapting:
                    self.target.check_far_out(state.points[failed])
                verdicts[stopped] = np.where(state.energy[stopped] == np.inf, np.inf, _DIVERGENT)
                state, sizes[stopped] = _State(*map(chosen, [stopped] * len(last), last, state)), 0.0
            momentum -= (sizes if step < steps - 1 else 0.5 * sizes) * state.gradient
        return state, verdicts

    def _rise(self, state: _State) -> np.ndarray:
        return (state.energy - self.energy) + (self.log_density - state.log_density)

    def _state_at(self, free: np.ndarray, fallback: np.ndarray) -> _State:
        """The energy is +inf outside the support, where the loss is asked at `fallback`; and NaN if it fails."""
        prior, tuning = self.target.prior, self.frame.tuning
        points, log_density = prior.to_points(free, tuning)
        inside = log_density > -np.inf
        points = points if inside.all() else chosen(inside, points, fallback)
        energy, gradient = self.target.energy.gradient_many(points, self.target.threads)
        with np.errstate(all="ignore"):
            gradient = prior.pull_back(free, tuning, points, gradient)
            energy[~(energy > -np.inf) | ((energy < np.inf) & ~np.isfinite(gradient.sum(axis=1)))] = np.nan
        energy[~inside] = np.inf
        self.target.met_forbidden |= bool((energy[inside] == np.inf).any())
        return _State(free, points, np.where(inside, log_density, 0.0), energy, gradient)

    def advance(self, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        diverging = np.zeros(len(self.points), bool)
        for _ in range(steps):
            self.step(rng)
            diverging |= self.diverged
        return {"energy": self.hamiltonian, "diverging": diverging, "step_size": np.array(self.step_size)}
