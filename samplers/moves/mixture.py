"""Proposals that are reversible for a fitted mixture of Student-t laws, for a law that one bell does not cover.

A jump is an independent draw from the mixture. A walk draws the component that the walker belongs to, and makes that
component's Crank-Nicolson step, so it has the local scale and direction. Its length is random over a wide range, which
lets a walker go on where the law is narrower than any component. Other walks draw one coordinate anew from its
marginal law, since a few components cannot cover heavy tails in every coordinate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline
from samplers._numba.lanes import LANES, get_lane, scratch, view
from samplers._numba.maths import exp
from samplers.kernels.linalg import add_scaled, blend, copy_into, shifted_product
from samplers.kernels.random import below, fill_normal, gamma, uniform
from samplers.losses.energy import Energy
from samplers.losses.function import FunctionLoss
from samplers.moves.base import Sample, Schedule, Walkers, check_connected, start_walkers
from samplers.moves.components import MAX_DIM, Components, log_sum, log_terms
from samplers.moves.fitting import emphasis, fit_components
from samplers.moves.marginals import OFF_THE_KNOTS, fit_knots, rank_of, value_at, width_at
from samplers.moves.metropolis import JUMP, Cycle, Metropolis, MetropolisState, keep_inside, propose
from samplers.moves.shape import Shape, factor_columns, whitened
from samplers.priors.base import Prior

_SHORTEST_WALK = 0.02
_COORDINATE_SHARE = 0.4  # of the walks
_WALK = 0.5  # the step that asks for walks, whose real length is random
_CORRELATION = 0.1  # between successive draws. It is low since the tails mix more slowly than the bulk that shows it
_REMEMBERED = 0.15  # the share of a fit's points, the most extreme, that the next fit also sees
_WINDOW = 500  # draws a chain. Several covariances need more of them than one does


class MixtureProposal(NamedTuple):
    geometry: Any
    shape: Shape
    columns: np.ndarray  # of the shape's factor
    whitened_axes: np.ndarray  # (d, d): each coordinate's unit vector, in the shape's standard coordinates
    components: Components
    knots: np.ndarray  # of each coordinate's marginal law


@inline
def _pick(chances: Any, stream: np.ndarray) -> int:
    left = uniform(stream)
    for lane in range(LANES):
        left -= get_lane(chances, lane)
        if left < 0.0:
            return lane
    return 0  # rounding left a little over


@inline
def _by_component(
    mixture: Components, old: np.ndarray, noise: np.ndarray, jump: bool, stream: np.ndarray, new: np.ndarray
) -> None:
    chances, distances = scratch(new, 1, 1), scratch(new, 1, 1)
    if jump:
        lane, length = _pick(view(mixture.chances, 0), stream), 1.0
        dof = squares = mixture.dof[lane]
    else:
        terms = log_terms(mixture, old, distances)
        chances[0] = exp(terms - log_sum(terms))
        lane, length = _pick(chances, stream), _SHORTEST_WALK ** (uniform(stream) ** 2)
        dof, squares = mixture.dof[lane] + len(old), mixture.dof[lane] + get_lane(distances, lane)
    kept = math.sqrt(1.0 - length * length)
    blend(noise, length * math.sqrt(0.5 * squares / gamma(stream, 0.5 * dof)), 0.0, old)
    copy_into(new, old)
    blend(new, kept, 1.0 - kept, mixture.centres[lane])
    shifted_product(new, mixture.columns[lane], noise, new)


@inline
def _by_coordinate(proposal: MixtureProposal, walkers: Walkers, i: int, stream: np.ndarray, new: np.ndarray) -> float:
    """Draw one coordinate from its marginal law. Returns the log of that law's Hastings factor."""
    j = below(stream, len(new))
    knots, x = proposal.knots[j], walkers.positions[i, j]
    origin, rank = rank_of(knots, x), uniform(stream) * (len(knots) - 1)
    copy_into(new, walkers.white[i])
    if origin == OFF_THE_KNOTS:
        return -math.inf
    add_scaled(new, value_at(knots, rank) - x, proposal.whitened_axes[j])
    return math.log(width_at(knots, rank) / width_at(knots, origin))


@implements(propose, MixtureProposal)
def _propose(
    proposal: MixtureProposal, walkers: Walkers, asked: Walkers, slots: np.ndarray, step: float, stream: np.ndarray
) -> int:
    mixture, distances = proposal.components, scratch(asked.white, 1, 1)
    tries = len(slots) // len(walkers.points)
    fill_normal(stream, asked.points[: len(slots)])  # the points come later
    for k in range(len(slots)):
        old, new = walkers.white[k // tries], asked.white[k]
        by_coordinate = step != JUMP and uniform(stream) < _COORDINATE_SHARE
        if by_coordinate:
            asked.log_hastings[k] = _by_coordinate(proposal, walkers, k // tries, stream, new)
        else:
            _by_component(mixture, old, asked.points[k], step == JUMP, stream, new)
            asked.log_hastings[k] = 0.0
        shifted_product(proposal.shape.mean, proposal.columns, new, asked.positions[k])
        asked.log_base[k] = -log_sum(log_terms(mixture, new, distances))
        if by_coordinate:  # this proposal is not reversible for the mixture, which must then cancel
            asked.log_hastings[k] -= asked.log_base[k] + log_sum(log_terms(mixture, old, distances))
    return keep_inside(proposal.geometry, proposal.shape.axis, asked, slots)


def can_mix(prior: Prior) -> bool:
    return prior.connected and prior.dim <= MAX_DIM


class Mixture(Metropolis):
    """It needs a `refit` before its first step."""

    name = "mixture"
    size = 0  # the components of the last fit. With one, the plain Student-t serves as well
    _extremes: Sample | None = None

    def check(self, function: FunctionLoss | None) -> None:
        check_connected(self.name, self.prior)
        if not can_mix(self.prior):
            raise ValueError(f"method='mixture' cannot be fitted above {MAX_DIM} dimensions: use 'slice'")

    def refit(self, energy: Energy, sample: Sample, shape: Shape, stream: np.ndarray) -> None:
        points, values = sample.points, sample.energy
        if self._extremes is not None:  # a tail that was once found is then not forgotten
            points, values = np.vstack([points, self._extremes.points]), np.append(values, self._extremes.energy)
        white = start_walkers(self.prior, shape, points, values, stream).white
        kept = np.argsort(-emphasis(white, values), kind="stable")[: int(_REMEMBERED * len(sample.points))]
        self._extremes = Sample(points[kept], values[kept], len(kept))
        rng = np.random.default_rng(stream.ravel())
        self._fit = fit_components(white, values, sample.effective, rng)
        self._components, self.size = self._fit.in_lanes(), len(self._fit.masses) - 1
        self._knots = fit_knots(self.prior, sample.points, shape, stream)

    def schedule(self, fitted: bool) -> Schedule:
        return Schedule(_WINDOW, 2 + self.prior.dim, self.max_thin(), min_windows=6, correlation=_CORRELATION)

    def first_cycle(self, fitted: bool) -> Cycle:
        return Cycle(3, 5)

    def retune(self, states: list[MetropolisState], shrinkage: float) -> None:
        """The walks stay frequent however well the jumps do, since they alone lead beyond what was fitted."""

    def population_step(self, step: float, moves: int) -> float:
        return JUMP if moves % 2 else _WALK

    def target(self, shape: Shape) -> MixtureProposal:
        geometry = self.prior.with_thickness(shape.thickness)
        axes = whitened(shape.factor, np.eye(self.prior.dim))
        return MixtureProposal(geometry, shape, factor_columns(shape), axes, self._components, self._knots)

    def walkers(self, shape: Shape, points: np.ndarray, energy: np.ndarray, stream: np.ndarray) -> Walkers:
        walkers = super().walkers(shape, points, energy, stream)
        return walkers._replace(log_base=walkers.log_base - self._fit.log_density(walkers.white))
