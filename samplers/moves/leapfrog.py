"""Leapfrog in a prior's free coordinates, for many walkers in step, and the curvature that limits its step."""

from typing import NamedTuple

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.base import chosen
from samplers.moves.fit import squared_lengths
from samplers.moves.metric import Metric
from samplers.moves.target import Frame, Target

DIVERGENT = 1000.0  # nats that a trajectory has gained, as in Stan
_RUNAWAY = 20.0  # nats of kinetic energy, beyond twice the first
_POWER_STEPS = 2  # from the gradient, which leans to the stiffest direction already
_STIFFEST = 1e24  # a curvature, which stands for one that could not be measured


class State(NamedTuple):
    free: np.ndarray
    points: np.ndarray
    log_density: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray  # of energy - log density, in free coordinates


class Trajectory(NamedTuple):
    """A walker that could not go on is back at its start."""

    end: State
    momentum: np.ndarray  # at the end, in the metric's white coordinates
    halfway: np.ndarray  # the free coordinates
    steps_made: np.ndarray  # by each walker before it stopped, if it did
    diverged: np.ndarray  # rather than met a forbidden point
    failed_at: np.ndarray  # points at which the loss failed, though an ordinary step led there


class Leapfrog(NamedTuple):
    target: Target
    frame: Frame
    metric: Metric
    steering: Energy  # gives the force. It may be a rough copy of the target's, since any force leaves the law exact

    def state_at(self, free: np.ndarray, fallback: np.ndarray) -> State:
        """The energy is +inf outside the support, where the loss is asked at `fallback`; and NaN if it fails."""
        prior, tuning = self.target.prior, self.frame.tuning
        with np.errstate(all="ignore"):
            points, log_density = prior.to_points(free, tuning)
            inside = log_density > -np.inf
            points = points if inside.all() else chosen(inside, points, fallback)
            energy, gradient = self.steering.gradient_many(points, self.target.threads)
            gradient = prior.pull_back(free, tuning, points, gradient)
            if np.isfinite(np.vdot(gradient, gradient) + energy @ log_density):
                return State(free, points, log_density, energy, gradient)
            fails = ~(energy > -np.inf) | ((energy < np.inf) & ~np.isfinite(gradient.sum(axis=1)))
        self.target.met_forbidden |= bool((energy[inside] == np.inf).any())
        energy = np.where(inside, np.where(fails, np.nan, energy), np.inf)
        return State(free, points, np.where(inside, log_density, 0.0), energy, gradient)

    def integrate(self, start: State, momentum: np.ndarray, sizes: np.ndarray, steps: int) -> Trajectory:
        """Each walker has its own step size. The loop keeps each one's next shift, in place of its momentum."""
        metric, state, halfway = self.metric, start, start.free
        highest = start.energy - start.log_density + DIVERGENT
        steps_made, diverged, failed_at = np.full(len(sizes), steps), np.zeros(len(sizes), bool), start.points[:0]
        squared_sizes = np.square(sizes)[:, None]
        shift = sizes[:, None] * metric.coloured(momentum) - 0.5 * squared_sizes * metric.times(start.gradient)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(steps):
                state = self.state_at(state.free + shift, start.points)
                goes_on = state.energy - state.log_density <= highest
                if not goes_on.all():
                    stops = ~goes_on
                    kinetic = 0.5 * squared_lengths(metric.whitened(shift[stops])) / sizes[stops] ** 2
                    is_ordinary = kinetic < squared_lengths(momentum[stops]) + _RUNAWAY
                    failed_at = np.vstack([failed_at, state.points[stops][is_ordinary & np.isnan(state.energy[stops])]])
                    steps_made[stops] = np.minimum(steps_made[stops], step)
                    diverged |= stops & (state.energy != np.inf)
                    state = State(*(chosen(goes_on, new, old) for new, old in zip(state, start, strict=True)))
                    shift[stops] = squared_sizes[stops] = 0.0
                kick = metric.times(state.gradient)
                kick *= squared_sizes if step < steps - 1 else 0.5 * squared_sizes
                shift -= kick
                if step + 1 == steps // 2:
                    halfway = state.free
            momentum = metric.whitened(shift) / sizes[:, None]
        if self.steering is not self.target.energy:
            state = state._replace(energy=self.target.evaluate(state.points))
        return Trajectory(state, momentum, halfway, steps_made, diverged, failed_at)

    def curvatures(self, state: State) -> np.ndarray:
        """About the Hessian's largest eigenvalue at each walker, in the metric's units, by the power method.

        Each product is a difference of gradients over about a standard deviation, which smooths a loss's corners.
        """
        with np.errstate(all="ignore"):
            direction = self.metric.white_force(state.gradient)
            curvatures = squared_lengths(direction)  # under a Gaussian, its mean is the sum of the eigenvalues
            for _ in range(_POWER_STEPS):
                reach = 1 / np.sqrt(np.maximum(curvatures, 1.0))
                lengths = np.maximum(np.sqrt(squared_lengths(direction)), 1e-300)
                offsets = self.metric.coloured(direction * (reach / lengths)[:, None])
                nearby = self.state_at(state.free - offsets, state.points)
                is_known = np.isfinite(nearby.energy)
                change = self.metric.white_force(state.gradient - nearby.gradient)
                direction = chosen(is_known, change, direction)
                curvatures = np.where(is_known, np.sqrt(squared_lengths(change)) / reach, curvatures)
        return np.fmin(curvatures, _STIFFEST)
