"""Leapfrog in a prior's free coordinates, for many walkers in step, and the curvature that limits its step."""

from typing import NamedTuple

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.base import chosen
from samplers.moves.fit import squared_lengths
from samplers.moves.lengths import earlier_step
from samplers.moves.metric import Metric
from samplers.moves.target import Frame, Target, Walkers

DIVERGENT = 1000.0  # nats that a trajectory has gained, as in Stan
_RUNAWAY = 20.0  # nats of kinetic energy, beyond twice the first
_WIDEST_ANGLE = 0.5 * np.pi  # of one step: a quarter turn, which is an independent draw of the Gaussian
_GROUP, _CACHED_NUMBERS = 64, 2**15  # walkers, as JAX and PyTorch batch them; and 256 kB, in each of several arrays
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
    earlier: np.ndarray  # the free coordinates at `earlier_step`
    steps_made: np.ndarray  # by each walker before it stopped, if it did
    diverged: np.ndarray  # rather than met a forbidden point
    failed_at: np.ndarray  # points at which the loss failed, though an ordinary step led there


class Leapfrog(NamedTuple):
    target: Target
    frame: Frame
    metric: Metric
    steering: Energy  # gives the force. It may be a rough copy of the target's, since any force leaves the law exact

    @property
    def is_rough(self) -> bool:
        return self.steering is not self.target.energy

    def state_at(self, free: np.ndarray, fallback: np.ndarray) -> State:
        """The energy is +inf outside the support, where the loss is asked at `fallback`; and NaN if it fails."""
        prior = self.target.prior
        tuning = self.frame.tuning
        with np.errstate(all="ignore"):
            points, log_density = prior.to_points(free, tuning)
            inside = log_density > -np.inf
            points = points if inside.all() else chosen(inside, points, fallback)
            energy, in_points = self.steering.gradient_many(points, self.target.threads)
            gradient = prior.pull_back(free, tuning, points, in_points)
            if np.isfinite(np.vdot(gradient, gradient) + energy @ log_density):
                return State(free, points, log_density, energy, gradient)
            if self.is_rough and (overflows := ~np.isfinite(energy + in_points.sum(axis=1))).any():
                energy[overflows], in_points[overflows] = self.target.energy.gradient_many(points[overflows])
                gradient = prior.pull_back(free, tuning, points, in_points)
            fails = ~(energy > -np.inf) | ((energy < np.inf) & ~np.isfinite(gradient.sum(axis=1)))
        self.target.met_forbidden |= bool((energy[inside] == np.inf).any())
        energy = np.where(inside, np.where(fails, np.nan, energy), np.inf)
        return State(free, points, np.where(inside, log_density, 0.0), energy, gradient)

    def integrate(self, start: State, momentum: np.ndarray, sizes: np.ndarray, steps: int) -> Trajectory:
        """A cloud of particles goes in groups whose arrays stay in the cache."""
        size = _GROUP * self.target.threads * max(_CACHED_NUMBERS // (_GROUP * momentum.shape[1]), 1)
        if len(sizes) <= size:
            return self._integrate(start, momentum, sizes, steps)
        groups = [slice(first, first + size) for first in range(0, len(sizes), size)]
        parts = [
            self._integrate(State(*(part[own] for part in start)), momentum[own], sizes[own], steps) for own in groups
        ]
        ends, *others = zip(*parts, strict=True)
        return Trajectory(State(*map(np.concatenate, zip(*ends, strict=True))), *map(np.concatenate, others))

    def _integrate(self, start: State, momentum: np.ndarray, sizes: np.ndarray, steps: int) -> Trajectory:
        """Each walker has its own step size. The loop keeps each one's next shift, in place of its momentum.

        A step of size t drifts for sin(t), and kicks for 2 tan(t/2). For the metric's own Gaussian that is its exact
        motion, a rotation by t. So only the law's departure from that Gaussian limits the step, and not the dimension.
        """
        metric = self.metric
        state = start
        earlier = start.free
        highest = start.energy - start.log_density + DIVERGENT
        steps_made = np.full(len(sizes), steps)
        diverged = np.zeros(len(sizes), bool)
        failed_at = start.points[:0]
        angles = np.minimum(sizes, _WIDEST_ANGLE)[:, None]
        drifts = np.sin(angles)
        pulls = np.square(2 * np.sin(angles / 2))  # a pull is a drift times a kick
        shift = drifts * metric.coloured(momentum) - 0.5 * pulls * metric.times(start.gradient)
        with np.errstate(over="ignore", invalid="ignore"):
            for step in range(steps):
                state = self.state_at(state.free + shift, start.points)
                goes_on = state.energy - state.log_density <= highest
                if not goes_on.all():
                    stops = ~goes_on
                    kinetic = 0.5 * squared_lengths(metric.whitened(shift[stops]) / drifts[stops])
                    is_ordinary = kinetic < squared_lengths(momentum[stops]) + _RUNAWAY
                    failed_at = np.vstack([failed_at, state.points[stops][is_ordinary & np.isnan(state.energy[stops])]])
                    steps_made[stops] = np.minimum(steps_made[stops], step)
                    diverged |= stops & (state.energy != np.inf)
                    state = State(*(chosen(goes_on, new, old) for new, old in zip(state, start, strict=True)))
                    shift[stops] = pulls[stops] = 0.0
                kick = metric.times(state.gradient)
                kick *= pulls if step < steps - 1 else 0.5 * pulls
                shift -= kick
                if step + 1 == earlier_step(steps):
                    earlier = state.free
            momentum = metric.whitened(shift) / drifts
        if self.is_rough:
            state = state._replace(
                energy=self.target.evaluate(state.points, walkers=Walkers(start.points, start.energy))
            )
        return Trajectory(state, momentum, earlier, steps_made, diverged, failed_at)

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
