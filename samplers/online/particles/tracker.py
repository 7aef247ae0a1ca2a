"""A population that follows its law from round to round under any losses, and does not lose a change of leader."""

from typing import NamedTuple

import numpy as np

from samplers.losses.energy import Energy, Term, term_energy
from samplers.online.particles.pilots import ENERGY, after_search, calls_for_search, first_record, pilot_count
from samplers.online.particles.state import MOST_STALENESS, staleness_after
from samplers.smc.change import Effort
from samplers.smc.population import Population

_PROBING_MOVES = 6  # a stage, for a first look. Too few lower its evidence a little, and only delay a new leader
_CLEARLY_MORE = 0.5  # nats of evidence, beyond the noise of two populations on one mode
_FOUND_MORE = 3.0  # nats by which moves lower the mean energy when they reach a far mode


class Pilots(NamedTuple):
    points: np.ndarray
    record: np.ndarray


class Tracker(NamedTuple):
    """A value that never changes, like its population. It has no pilots while the law is known to be log-concave."""

    population: Population
    pilots: Pilots | None = None
    staleness: float = 0.0

    def updated(self, term: Term, effort: Effort, kept: float = 1.0, *, watched: bool = True) -> "Tracker":
        """With the energy times `kept`, plus this term. Unless it is `watched`, no new leader is looked for."""
        old = self.population
        staleness = staleness_after(self.staleness, kept, old.rounds, old.prior.hides_mass)
        new = old.updated(term, effort, kept, must_move=staleness > MOST_STALENESS)
        pilots = self._pilots_for(new, effort) if watched else None
        staleness = 0.0 if new.stages[-1].moves else staleness
        if pilots is None:
            return Tracker(new, None, staleness)
        energy = kept * pilots.record[ENERGY] + term_energy(term, pilots.points, effort.threads)
        found_more = False
        if old.prior.hides_mass and len(new.stages) == 1 and new.stages[0].moves:
            found_more = _mean_energy(new) < _reweighted_mean_energy(old, term, kept) - _FOUND_MORE
        return _watched(Tracker(new, pilots, staleness), energy, kept, effort, found_more)

    def retargeted(self, term: Term, effort: Effort) -> "Tracker":
        """With this term in place of the energy."""
        new = self.population.retargeted(term, effort)
        pilots = self._pilots_for(new, effort)
        if pilots is None:
            return Tracker(new)
        energy = new.energy.evaluate_many(pilots.points, effort.threads)
        if not self.population.energy.terms:  # it has just come from the prior
            return Tracker(new, Pilots(pilots.points, first_record(energy, new.particles.log_evidence, 1)))
        return _watched(Tracker(new, pilots), energy, 1.0, effort, found_more=False)

    def with_pilots(self, effort: Effort) -> "Tracker":
        if self.pilots is not None:
            return self
        prior, particles, energy, _, rounds = self.population
        rng = np.random.default_rng([*particles.stream.ravel(), rounds])
        points = prior.sample(pilot_count(len(particles.points)), rng=rng)
        record = first_record(energy.evaluate_many(points, effort.threads), particles.log_evidence, rounds)
        return self._replace(pilots=Pilots(points, record))

    def _pilots_for(self, new: Population, effort: Effort) -> Pilots | None:
        """The pilots as they stood before the change to `new`. They are drawn when a law first needs them."""
        if self.pilots is None and new.prior.log_concave and new.energy.convex:
            return None
        return self.with_pilots(effort).pilots


def _mean_energy(population: Population) -> float:
    weights = np.exp(population.particles.log_weights)
    return float(weights[weights > 0] @ population.particles.energy[weights > 0])


def _reweighted_mean_energy(old: Population, term: Term, kept: float) -> float:
    """The new law's mean energy, as the old particles see it."""
    alive = old.particles.log_weights > -np.inf
    energy = kept * old.particles.energy[alive] + Energy(term).evaluate_many(old.particles.points[alive])
    log_weights = old.particles.log_weights[alive] + old.particles.energy[alive] - energy
    weights = np.exp(log_weights - log_weights.max())
    return float(weights[weights > 0] @ energy[weights > 0] / weights.sum())


def _watched(tracker: Tracker, energy: np.ndarray, kept: float, effort: Effort, found_more: bool) -> Tracker:
    """The tracker with its pilots at their new energies, after a search if they call for one.

    Moves that have `found_more` of the law leave the evidence too low, and call for one too.
    """
    assert tracker.pilots is not None
    population = tracker.population
    points, before = tracker.pilots
    record = np.empty_like(before)
    record[ENERGY] = energy
    if not (calls_for_search(before, record, min(kept, 1.0), population.particles.log_evidence) or found_more):
        return tracker._replace(pilots=Pilots(points, record))
    leader = _search(population, points, effort)
    record = after_search(record, leader.particles.log_evidence, adopted=leader is not population)
    return Tracker(leader, Pilots(points, record), tracker.staleness if leader is population else 0.0)


def _search(population: Population, pilots: np.ndarray, effort: Effort) -> Population:
    """A population tempered from the prior, if its evidence shows that the present one misses mass. Else the present.

    A quick probe comes first. Both start from the same draws, which include the pilots, since one of those may be the
    only draw in a narrow basin.
    """
    population.check_past()
    rng = np.random.default_rng([*population.particles.stream.ravel(), population.rounds, 1])
    count = len(population.particles.points)
    start = population.prior.sample(count, rng=rng)
    start[: len(pilots)] = pilots[:count]
    needed = population.particles.log_evidence + _CLEARLY_MORE
    found = population
    for max_moves in (min(effort.max_moves or _PROBING_MOVES, _PROBING_MOVES), effort.max_moves):
        trial = Population.at_draws(population.prior, start, rng).tempered(
            population.energy, Effort(effort.threads, max_moves, method=effort.method)
        )
        if trial.particles.log_evidence <= needed:
            break
        found = trial._replace(rounds=population.rounds)
    return found
