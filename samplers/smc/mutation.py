"""Moving resampled particles until they have forgotten where they were."""

import math
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers.losses.conjugate import gram_form
from samplers.losses.energy import Energy
from samplers.losses.formulas import Formula
from samplers.moves.approximation import can_approximate, has_expansion
from samplers.moves.base import Move, Sample, room_like
from samplers.moves.choice import metropolis_for, suits_jumps, suits_sweeps
from samplers.moves.cover import covers, has_heavy_tails, may_be_rough
from samplers.moves.metropolis import JUMP, OUTSIDE, accept_each, propose_all, tuned_step
from samplers.moves.mixture import Mixture, can_mix
from samplers.moves.shape import Shape
from samplers.moves.surrogate import Surrogate
from samplers.moves.sweep import Rows, rows_to_sweep
from samplers.priors.base import Prior
from samplers.smc.change import Change, tempered
from samplers.smc.forgetting import QUICK, has_drifted, has_mixed, remembers, usual_limit
from samplers.smc.sweeping import by_own_sweeps, by_quadratic_sweeps
from samplers.smc.weights import ESS_SHARE

_OVERTIME = 3  # times the usual limit, while the energy alone is still correlated
_GOOD_JUMPS = 0.65  # an acceptance rate at which some six jumps suffice, and a surrogate is not worth its making
_USEFUL_JUMPS = 0.2  # and one at which they are worth making before a prior's own sweeps
_FIRST_JUMPS = 5  # which then leave about as little memory as those must
_MOST_SWEEPS = 40  # of a prior's own. One does the work of some d walks
_FIRST_SWEEPS = 8  # which cost about as much as a whole stage on a good surrogate
_CHEAP = 1e-6  # seconds a point. Above it, the moves that a surrogate saves pay for its making
_MIXTURE_FITS = 6  # in a stage. Each reaches a little further than the particles that it was fitted to


class Swarm(NamedTuple):
    """Equally weighted particles in the middle of a change of target."""

    points: np.ndarray
    base: np.ndarray
    difference: np.ndarray
    step: float
    moves: int = 0
    met_forbidden: bool = False
    mixed: bool = True  # whether the particles forgot their starts
    covered: bool = True  # whether the move reached all of the law, as far as that was watched
    rough: bool = False  # whether one bell was found not to cover the law


def mutate(prior: Prior, shape: Shape, swarm: Swarm, change: Change, level: float, stream: np.ndarray) -> Swarm:
    """The swarm after moves that leave the target at this level invariant. Its arrays may be overwritten."""
    quadratic = gram_form(prior, change.at(level)) if prior.uniform else None
    if quadratic is not None and quadratic.is_convex():
        points, moves, mixed = by_quadratic_sweeps(
            prior, shape, swarm.points, quadratic, change.effort.max_moves, stream
        )
        return Swarm(points, *change.energies(points, level), swarm.step, moves, mixed=mixed)
    stage = _Stage(shape, change, level, stream)
    rows = rows_to_sweep(prior, stage.energy) if suits_sweeps(prior, stage.energy) else None
    if rows is not None and not prior.needs_sweep:
        return stage.by_sweeps_or_surrogate(prior, swarm, rows)
    if rows is not None:
        swarm = stage.by_jumps_and_sweeps(prior, swarm, rows)
        if swarm.mixed or not suits_jumps(prior):
            return swarm
        swarm = swarm._replace(moves=0)  # the columns are too correlated for sweeps
    # Whoever caps the moves has traded accuracy for time, and would not wait for a mixture's fit.
    watched = can_mix(prior) and change.effort.max_moves is None and may_be_rough(prior, stage.energy)
    moved = stage.by_one_bell(prior, swarm, watched)
    if prior.hides_mass and prior.connected and not can_mix(prior) and has_heavy_tails(moved.points):
        return moved._replace(mixed=False)  # no move here reaches a mode that lies far out in one coordinate
    if moved.covered and not (watched and prior.far_modes):
        return moved
    mixture, settled = Mixture(prior), False
    for _ in range(_MIXTURE_FITS):
        before = stage.sample(moved)
        mixture.refit(stage.energy, before, shape, stream)
        if mixture.size == 1 and not prior.hides_mass:  # else its single coordinates are needed, to find that mass
            further = moved._replace(moves=0)
            further = further if moved.mixed else stage.by_one_bell(prior, further, watched=False)
            return further._replace(moves=moved.moves + further.moves, rough=True)
        further = stage.by_metropolis(mixture, moved._replace(moves=0), in_full=change.replaces)
        moved = further._replace(step=swarm.step, moves=moved.moves + further.moves, rough=True)
        settled = settled or not has_drifted(before, stage.sample(moved))
        # A cloud that is made to be read gets every fit: its tails go on growing after its energy has settled.
        if settled and moved.mixed and not (change.replaces and level == 1):
            break
    return moved._replace(mixed=moved.mixed and settled)


class _Stage(NamedTuple):
    """What stays the same while a swarm moves."""

    shape: Shape
    change: Change
    level: float
    stream: np.ndarray

    @property
    def energy(self) -> Energy:
        return self.change.at(self.level)

    def sample(self, swarm: Swarm) -> Sample:
        return Sample(swarm.points, tempered(swarm.base, swarm.difference, self.level), ESS_SHARE * len(swarm.points))

    def surrogate(self, prior: Prior, swarm: Swarm) -> Surrogate:
        move = Surrogate(prior)
        move.refit(self.energy, self.sample(swarm), self.shape, self.stream)
        return move

    def by_jumps_and_sweeps(self, prior: Prior, swarm: Swarm, rows: Rows) -> Swarm:
        """Jumps soon replace most particles. Sweeps are dearer, but also free those that jumps leave stuck."""
        start = self.sample(swarm)._replace(points=swarm.points.copy())
        if suits_jumps(prior):
            effort = self.change.effort._replace(max_moves=min(_FIRST_JUMPS, self.change.effort.max_moves or QUICK))
            briefly = self._replace(change=self.change._replace(effort=effort))
            jumped = briefly.by_metropolis(metropolis_for(prior), swarm._replace(step=JUMP), needed=_USEFUL_JUMPS)
            swarm = jumped._replace(step=swarm.step)
        return self.by_sweeps(prior, start, swarm, rows, self.change.effort.max_moves or _MOST_SWEEPS)

    def by_sweeps_or_surrogate(self, prior: Prior, swarm: Swarm, rows: Rows) -> Swarm:
        """Correlated columns slow sweeps down, and not a surrogate. So one that allows full runs takes over."""
        start = self.sample(swarm)
        most = self.change.effort.max_moves or _OVERTIME * _MOST_SWEEPS
        swarm = self.by_sweeps(prior, start, swarm, rows, min(_FIRST_SWEEPS, most))
        if swarm.mixed or swarm.moves == most:
            return swarm
        if can_approximate(prior, self.energy):
            move = self.surrogate(prior, swarm)
            if move.first_step() == JUMP:
                return self.by_metropolis(move, swarm._replace(step=JUMP))._replace(step=swarm.step)
        return self.by_sweeps(prior, start, swarm, rows, most - swarm.moves)

    def by_sweeps(self, prior: Prior, start: Sample, swarm: Swarm, rows: Rows, limit: int) -> Swarm:
        points, moves, mixed = by_own_sweeps(prior, rows, start, swarm.points, limit, self.stream)
        may_forbid = not isinstance(rows.formula, Formula)  # a sweep does not tell whether it met +inf
        return Swarm(
            points, *self.change.energies(points, self.level), swarm.step, swarm.moves + moves, may_forbid, mixed
        )

    def by_one_bell(self, prior: Prior, swarm: Swarm, watched: bool) -> Swarm:
        """By the fitted Student-t, or by a quadratic surrogate where that is cheaper."""
        metropolis, energy = metropolis_for(prior), self.energy
        if can_approximate(prior, energy):
            jumps_serve = False
            if _is_cheap(energy):
                jumped = self.by_metropolis(metropolis, swarm._replace(step=JUMP), watched, needed=_GOOD_JUMPS)
                if jumped.moves > 1:
                    return jumped
                swarm, jumps_serve = jumped._replace(step=swarm.step), jumped.step == JUMP
            move = self.surrogate(prior, swarm)
            if move.is_nearly_exact if jumps_serve else move.is_close:
                moved = self.by_metropolis(move, swarm._replace(step=move.first_step()), watched)
                return moved._replace(step=swarm.step)
        return self.by_metropolis(metropolis, swarm, watched)

    def by_metropolis(
        self, move: Move, swarm: Swarm, watched: bool = False, *, needed: float = 0.0, in_full: bool = False
    ) -> Swarm:
        """It gives up after the first move if that is accepted at a rate under `needed`.

        If `watched`, it also gives up early where the move does not cover the law. `in_full` runs to the limit, for
        a cloud that is made to be read: the bulk mixes long before the tails are reached.
        """
        prior, level, stream = move.prior, self.level, self.stream
        base, difference, step = swarm.base, swarm.difference, swarm.step
        proposal = move.target(self.shape)
        walkers = move.walkers(self.shape, swarm.points, tempered(base, difference, level), stream)
        start = walkers._replace(white=walkers.white.copy(), energy=walkers.energy.copy())
        asked = room_like(walkers, len(base))
        slots = np.empty(len(base), np.int64)
        moves, met_forbidden, mixed, covered = swarm.moves, swarm.met_forbidden, False, True
        # A support changes too rarely for a correlation to say when it has mixed, so sparse moves run to the limit.
        limit = self.change.effort.max_moves or usual_limit(prior.dim) * (1 if prior.sparse else _OVERTIME)
        if isinstance(move, Mixture) and not (in_full and level == 1):  # a new fit gains more than overtime would
            limit = usual_limit(prior.dim)
        for moves in range(swarm.moves + 1, limit + 1):
            inside = propose_all(proposal, walkers, asked, slots, move.population_step(step, moves), stream)
            new_base, new_difference = self.change.energies(asked.points[:inside], level)
            asked.energy[:inside] = tempered(new_base, new_difference, level)
            met_forbidden = met_forbidden or bool(np.count_nonzero(asked.energy[:inside] == np.inf))
            acceptance = accept_each(walkers, asked, slots, stream) / len(slots)
            step = tuned_step(step, acceptance)
            _take_accepted(slots, new_base, base)
            _take_accepted(slots, new_difference, difference)
            mixed = not (prior.sparse or in_full) and has_mixed(start, walkers, moves)
            if watched and (mixed or moves % QUICK == 0):
                covered = covers(move, Sample(walkers.points, walkers.energy, len(base)), self.shape, stream)
            if mixed or not covered or (moves == 1 and acceptance < needed):
                break
        if moves >= min(limit, usual_limit(prior.dim)):
            mixed = not remembers(start, walkers)
        return Swarm(walkers.points, base, difference, step, moves, met_forbidden, mixed, covered)


@lean_kernel
def _take_accepted(slots: np.ndarray, proposed: np.ndarray, present: np.ndarray) -> None:
    for i in range(len(slots)):
        if slots[i] != OUTSIDE:
            present[i] = proposed[slots[i]]


def _is_cheap(energy: Energy) -> bool:
    """By costs that are computed, and never timed, so that the draws do not depend on the clock."""
    return has_expansion(energy) and sum(term.loss.cost or math.inf for term in energy.terms) < _CHEAP
