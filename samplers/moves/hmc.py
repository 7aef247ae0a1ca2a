"""Hamiltonian Monte Carlo in the prior's free coordinates, for many walkers in step.

One gradient then serves them all, which for a linear model is a matrix product, and their acceptance rate tunes the
step size within a few trajectories.

A funnel is far narrower in some places than in others. So where the law may be one, each walker has a
*local step size*, from the curvature where it is. Its step is a Gamma draw around that, and Metropolis's test includes
the chance of the same draw from the trajectory's end, which keeps the law exact (Bou-Rabee, Carpenter and Marsden
2024).

Where the funnel is a hierarchy's, the steps of `rescaling.py` come between the trajectories.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.random import new_stream, normals
from samplers.moves.base import Sample, accepts, chosen
from samplers.moves.fit import squared_lengths
from samplers.moves.free import FreeMove
from samplers.moves.leapfrog import DIVERGENT, Leapfrog, State, Trajectory
from samplers.moves.lengths import SHORTEST, Length
from samplers.moves.metric import Metric, can_fit_shape
from samplers.moves.rescaling import Rescaling, find_rescalings
from samplers.moves.target import Target

_ACCEPTANCE = 0.8  # what the step size is tuned to. It is above the optimum, 0.65, so that few draws need thinning
_GAIN = 1.5  # of the log step size
_SMALLEST_STEP, _LARGEST_STEP = 1e-12, 1.0  # the largest makes a quarter turn in two steps
_NEW_SHAPE = 1.5  # the range of the changes in a metric's log scales, from which its old step size says little
_LONG_STEP = 0.4  # with which a short trajectory shows that the metric needs no rotation
_LEAST_JITTER, _MOST_JITTER = 1 / 40, 1 / 2  # the relative variance of a walker's step around its local step size
_JITTER_MEMORY = 0.7  # of that variance, which follows that of the change in the log local step size over a trajectory
_LENGTH_JITTER = 0.75, 1.25  # so that no period of the law is met
_MOST_STEPS = 256  # in a trajectory
_MOST_STEPS_A_DRAW = 2000  # which keeps a default run on a small model under a minute
_FUNNEL_CORRELATION = 0.25  # between draws, where a slow scale can hide behind quick coordinates
_RESCALING_STEPS = 4  # in a row, since finding the forces again costs as much as three
_FEWEST_FITTED, _MOST_FITTED = 48, 1024  # points whose gradients fit the metric. Fewer gain nothing on an earlier fit
_SPANNING = 2  # points a dimension, which are made around too few
_NEARBY = 0.7  # standard deviations, around too few points. Further out the law is less like itself
_STALE_SIZE, _STALE_AGE = 0.2, 50  # after which that is done again: a change in the log size, and a number of stages
_MOST_FORCE_ERROR = 0.1  # in the metric's units. A rough force that errs by more would shorten the steps
_MOST_ENERGY_ERROR = DIVERGENT / 100  # a rough energy only has to tell a divergence


class Tuning(NamedTuple):
    """What one stage of SMC hands to the next."""

    metric: Metric
    step_size: float
    length: float
    jitter: float
    fitted_size: float  # the metric's log size when its shape was last fitted
    age: int  # the stages since then


class HMC(FreeMove):
    name = "hmc"
    window = 8
    particle_correlation = 0.15  # the metric is not fitted to single particles, so what is left of them biases nothing
    draw_correlation = 0.38  # it is then the energy's, and the coordinates themselves are nearly independent
    _trajectories = 0
    _jitter = _LEAST_JITTER
    _fitted_size, _age = 0.0, 0  # as in `Tuning`

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if not target.energy.differentiable:
            raise ValueError("method='hmc' needs a gradient: pass gradient=, or use 'metropolis' or 'slice'")
        if not target.prior.differentiable:
            raise ValueError("method='hmc' needs the prior's gradient too: give it one, or use 'slice'")
        self.step_size = self._gaussian_step = 0.7 * target.prior.dim**-0.25  # as suits a standard Gaussian
        self._has_local_steps = target.may_be_funnel
        if self._has_local_steps:
            self.draw_correlation = _FUNNEL_CORRELATION
        self._rescalings: list[Rescaling] = []
        self.metric = Metric.diagonal(np.ones(target.prior.dim))
        self.length = Length()

    def tuning(self) -> "Tuning":
        """For a move on a nearby law. The metric's size follows the walkers as they are now."""
        metric = self.metric.resized(self.free, self.gradient)
        return Tuning(metric, self.step_size, self.length.value, self._jitter, self._fitted_size, self._age + 1)

    def take_tuning(self, tuning: "Tuning") -> None:
        self.metric, self.step_size, length, self._jitter, self._fitted_size, self._age = tuning
        self.length = Length(length)
        self._trajectories = _MOST_STEPS

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self.frame = sample.frame
        self._leapfrog = exact = Leapfrog(self.target, self.frame, self.metric, self.target.energy)
        self._usual_curvature: float | None = None
        is_few = self._age > 0 and not (len(sample.points) >= _FEWEST_FITTED and can_fit_shape(sample.points))
        if is_few and abs(self.metric.log_size - self._fitted_size) < _STALE_SIZE and self._age < _STALE_AGE:
            return
        free = self.frame.to_free(sample.points[:: 1 + (len(sample.points) - 1) // _MOST_FITTED], rng)
        effective = sample.effective
        if is_few:
            free = self._spanning(free, rng)
            effective = len(free)
        state = exact.state_at(free, sample.points[0])
        usable = np.isfinite(state.energy)
        state = State(*(part[usable] for part in state)) if usable.any() else state
        is_round = self.step_size > _LONG_STEP and self.length.value < 1.5 * SHORTEST and not len(self.metric.variances)
        old = self.metric
        self.metric = self.metric.refitted(state.free, state.gradient, effective, is_round=is_round)
        self._fitted_size = self.metric.log_size
        self._age = 0
        self.length = self.length.refitted(state.free, self.metric.times(state.gradient), rng)
        self._leapfrog = self._quickest(exact._replace(metric=self.metric), state)
        if self._has_local_steps:  # a few stray points can hide a scale that an earlier sample showed
            self._rescalings = self._found_rescalings(exact, state, rng) or self._rescalings
        self.rescaled = tuple(rescaling.coordinate for rescaling in self._rescalings)
        # A better metric may allow far longer steps, which tuning alone would be slow to reach.
        if np.ptp(np.log(self.metric.scale / old.scale)) > _NEW_SHAPE or len(self.metric.variances) > 2 * len(
            old.variances
        ):
            self.step_size = max(self.step_size, min(4 * self.step_size, self._gaussian_step / 2))
        self.max_thin = max(round(_MOST_STEPS_A_DRAW / min(self.length.value / self.step_size, _MOST_STEPS)), 1)

    def _spanning(self, free: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Points around these few, enough to span every direction. Gradients show the law's shape at any points."""
        centres = free[np.arange(np.clip(_SPANNING * free.shape[1], _FEWEST_FITTED, _MOST_FITTED)) % len(free)]
        return centres + _NEARBY * self.metric.coloured(rng.standard_normal(centres.shape))

    def _quickest(self, exact: Leapfrog, state: State) -> Leapfrog:
        """The same with a force in float32, if the losses have one and it is near enough at these points."""
        steering = self.target.energy.roughly(state.points.mean(axis=0))
        if steering is None:
            return exact
        rough = exact._replace(steering=steering)
        few = slice(self.walkers_a_chain)
        found = rough.state_at(state.free[few], state.points[0])
        with np.errstate(all="ignore"):
            force_error = np.sqrt(np.square(self.metric.white_force(found.gradient - state.gradient[few])).mean())
            energy_error = np.abs(found.energy - state.energy[few]).max()
        return rough if force_error < _MOST_FORCE_ERROR and energy_error < _MOST_ENERGY_ERROR else exact

    def _found_rescalings(self, exact: Leapfrog, state: State, rng: np.random.Generator) -> list[Rescaling]:
        def gradients(free: np.ndarray) -> np.ndarray:
            return exact.state_at(free, state.points[0]).gradient

        return find_rescalings(self.target, self.frame, state.free, state.energy - state.log_density, gradients, rng)

    def start(self, points: np.ndarray, energy: np.ndarray, rng: np.random.Generator) -> None:
        super().start(points, energy, rng)
        self._offset = self.log_density[0] - np.ravel(self.target.prior.log_density(self.points[:1]))[0]
        self._find_forces()

    def _find_forces(self) -> None:
        state = self._leapfrog.state_at(self.free, self.points)
        if np.isnan(state.energy).any():
            self.target.raise_failure(self.points[np.isnan(state.energy).argmax()])
        self.gradient = state.gradient
        self.local_scale = self._local_scale(state)

    def _local_scale(self, state: State) -> np.ndarray:
        """The local step size over the tuned one.

        It is 1 at the usual curvature, and at most sqrt(2) where it is flat.
        """
        if not self._has_local_steps:
            return np.ones(len(state.free))
        curvatures = self._leapfrog.curvatures(state)
        if self._usual_curvature is None:
            self._usual_curvature = float(np.median(curvatures)) + 1e-300
        return np.sqrt(2 * self._usual_curvature / (curvatures + self._usual_curvature))

    def step(self, rng: np.random.Generator) -> None:
        if due := [one for one in self._rescalings if self._trajectories % one.interval == 0]:
            for rescaling in due * _RESCALING_STEPS:
                self.decide(*rescaling.propose(self.free, rng), rng)
            self._find_forces()
        start = State(self.free, self.points, self.log_density, self.energy, self.gradient)
        momentum = normals(new_stream(rng), self.free.shape)
        steps, size = self._steps(rng)
        shares = self.local_scale * rng.gamma(1 / self._jitter, self._jitter, len(momentum))
        trajectory = self._leapfrog.integrate(start, momentum, size * shares, steps)
        if not self.adapting:
            self.target.check_far_out(trajectory.failed_at, self.walkers)
        end = trajectory.end
        local_scale = self._local_scale(trajectory.end)

        with np.errstate(over="ignore", invalid="ignore"):
            kinetic = 0.5 * squared_lengths(momentum)
            end_kinetic = 0.5 * squared_lengths(trajectory.momentum)
            gained = (end.energy - start.energy) + (start.log_density - end.log_density) + (end_kinetic - kinetic)
        is_whole = trajectory.steps_made == steps
        self.diverged = self._counted_divergences(trajectory, is_whole & ~(gained < DIVERGENT))
        if self.frame.axis is not None:
            is_whole &= end.points @ self.frame.axis >= 0
        gained = np.where(is_whole & np.isfinite(gained), gained, np.inf)
        log_widening = np.log(local_scale / self.local_scale)
        log_hastings = (shares / self.local_scale - shares / local_scale - log_widening) / self._jitter

        accepted = accepts(log_hastings - gained, rng)
        self.take(accepted, *end[:4])
        self.gradient = chosen(accepted, end.gradient, self.gradient)
        self.local_scale = chosen(accepted, local_scale, self.local_scale)
        self.hamiltonian = self.energy - self.log_density + self._offset + chosen(accepted, end_kinetic, kinetic)
        if self.adapting:
            chances = np.exp(-np.maximum(gained, 0))
            self._adapt(chances, log_widening)
            earlier = chosen(accepted, trajectory.earlier, start.free)
            longest = _MOST_STEPS * self.step_size
            self.length = self.length.after(start.free, earlier, self.free, steps, longest)

    def _steps(self, rng: np.random.Generator) -> tuple[int, float]:
        """Their number, and the size that makes up the length. The first trajectories only find the step size."""
        self._trajectories += 1
        most = min(4 * self._trajectories, _MOST_STEPS) if self.adapting else _MOST_STEPS
        length = self.length.value * rng.uniform(*_LENGTH_JITTER)
        steps = min(math.ceil(length / self.step_size), most)
        return steps, min(length / steps, self.step_size)

    def _counted_divergences(self, trajectory: Trajectory, at_the_end: np.ndarray) -> np.ndarray:
        """With local steps, a walker that runs into a narrower place is only turned back: shorter steps lead there.

        The sign of a place that no step suits is then a divergence at the very first.
        """
        if not self._has_local_steps:
            return trajectory.diverged | at_the_end
        return trajectory.diverged & (trajectory.steps_made == 0)

    def _adapt(self, chances: np.ndarray, log_widening: np.ndarray) -> None:
        """`chances` are those of acceptance, were the local step size the same at both ends."""
        tuned = self.step_size * math.exp(_GAIN * (chances.mean() - _ACCEPTANCE))
        self.step_size = min(max(tuned, _SMALLEST_STEP), _LARGEST_STEP)
        variance = chances @ np.square(log_widening) / (chances.sum() + 1e-300)
        self._jitter += (1 - _JITTER_MEMORY) * (min(max(variance, _LEAST_JITTER), _MOST_JITTER) - self._jitter)

    def advance(self, steps: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        diverging = np.zeros(len(self.points), bool)
        for _ in range(steps):
            self.step(rng)
            diverging |= self.diverged
        return {"energy": self.hamiltonian, "diverging": diverging, "step_size": self.step_size * self.local_scale}
