"""Measuring what `plan.py` chooses by. Each figure that costs anything is found only when the plan asks for it."""

import math
from functools import cached_property

import numpy as np

from samplers import plan
from samplers.losses.rows import RowLoss
from samplers.moves.approximation import Approximation, approximate, can_approximate, has_expansion
from samplers.moves.base import Sample
from samplers.moves.pcn import PCN
from samplers.moves.sweep import rows_to_sweep
from samplers.moves.target import Target

_QUARTILES_APART = 1.1  # standard deviations, under the exponential law, which has the heaviest log-concave tail
_JUDGED_POINTS = 100  # fewer do not give the quartiles


class TargetFacts(plan.Facts):
    def __init__(self, target: Target) -> None:
        prior = target.prior
        self._target = target
        self.dim = prior.dim
        self.seconds_a_point = target.energy.declared_cost
        self.proper = prior.proper
        self.connected = prior.connected
        self.has_blocks = bool(prior.spans)
        self.has_far_modes = bool(prior.far_modes)
        self.hides_mass = prior.hides_mass
        self.needs_sweep = prior.needs_sweep
        self.has_slow_sweep = prior.has_slow_sweep

    @cached_property
    def log_concave(self) -> bool:  # type: ignore[override]
        return self._target.log_concave

    @cached_property
    def differentiable(self) -> bool:  # type: ignore[override]
        return self._target.differentiable

    @cached_property
    def is_gaussian(self) -> bool:  # type: ignore[override]
        return self._target.gaussian_law is not None

    @cached_property
    def is_cut_gaussian(self) -> bool:  # type: ignore[override]
        return self._target.cut_quadratic is not None

    @cached_property
    def is_convex_risk(self) -> bool:  # type: ignore[override]
        prior = self._target.prior
        energy = self._target.energy
        return has_expansion(energy) and energy.convex and not energy.symmetric and prior.linear_map is not None

    @cached_property
    def rows(self) -> float:  # type: ignore[override]
        losses = [term.loss for term in self._target.energy.terms]
        if self._target.energy.symmetric or not all(isinstance(loss, RowLoss) for loss in losses):
            return math.inf
        return sum(len(loss.table.values) for loss in losses)

    @cached_property
    def can_sweep(self) -> bool:  # type: ignore[override]
        return rows_to_sweep(self._target.prior, self._target.energy) is not None

    @cached_property
    def can_approximate(self) -> bool:  # type: ignore[override]
        return can_approximate(self._target)


class SampleSurvey(plan.Survey):
    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self._sample = sample
        self._rng = rng

    @cached_property
    def boundary_distance(self) -> float:  # type: ignore[override]
        prior = self._sample.target.prior
        points = self._sample.points
        if not prior.uniform:
            return math.inf
        return float(prior.clearance(points.mean(axis=0), np.diag(points.std(axis=0) + 1e-300)).min())

    @cached_property
    def energy_variance(self) -> float:  # type: ignore[override]
        return self._approximation.energy_variance

    @cached_property
    def unexplained_variance(self) -> float:  # type: ignore[override]
        return self._approximation.residual_variance

    @cached_property
    def has_heavy_tails(self) -> bool:  # type: ignore[override]
        """A log-concave law has at most the mass exp(1 - t) beyond t standard deviations (Lovasz and Vempala 2007)."""
        points = self._sample.points
        if len(points) < _JUDGED_POINTS:
            return False
        lowest, lower, median, upper, highest = np.sort(points, axis=0)[np.arange(5) * (len(points) - 1) // 4]
        furthest = np.maximum(highest - median, median - lowest)
        return bool((furthest > (1 + np.log(points.size)) * (upper - lower) / _QUARTILES_APART).any())

    @cached_property
    def largest_log_weight(self) -> float:  # type: ignore[override]
        return float(self._log_weights.max() - np.median(self._log_weights))

    @cached_property
    def log_weight_spread(self) -> float:  # type: ignore[override]
        one_deviation_below, median = np.quantile(self._log_weights, [0.16, 0.5])
        return float(median - one_deviation_below)

    @cached_property
    def _approximation(self) -> Approximation:
        return approximate(self._sample) or Approximation.flat(self._sample.target.prior)

    @cached_property
    def _log_weights(self) -> np.ndarray:
        walk = PCN(self._sample.target)
        walk.tune(self._sample, self._rng)
        walk.start(self._sample.points, self._sample.energy, self._rng)
        return walk.log_weights()
