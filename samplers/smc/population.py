"""Weighted particles together with their target, as a value that never changes.

Whoever holds a population commits a step by one assignment, so neither an error nor Ctrl-C leaves it half-done.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.vectorised import unless_withdrawn
from samplers.checks import MAX_PARTICLES, WORKING_COPIES, as_count, as_threads, check_memory
from samplers.kernels.random import new_stream
from samplers.losses.energy import FUNCTIONS, Energy, Term, term_energy, usable_threads
from samplers.losses.rows import RowLoss
from samplers.losses.table import TableLoss
from samplers.moves.target import Target
from samplers.plan import Plan, restarts_from_prior
from samplers.priors.base import Prior
from samplers.smc.change import Change, Effort
from samplers.smc.tempering import Particles, Stage, absorbed, at_prior, safe_advance, temper
from samplers.starts.importance import resample

_FEWEST_ALLOWED = 0.1  # of the particles, from which enough are left to fit a move to
_WITNESSES = 8  # particles at which past losses are evaluated again. At one, a change can cancel by chance


class Population(NamedTuple):
    prior: Prior
    particles: Particles
    energy: Energy
    stages: tuple[Stage, ...] = ()  # of the last change of target
    rounds: int = 0  # changes of target so far

    @classmethod
    def from_prior(cls, prior: Prior, count: int, rng: np.random.Generator) -> "Population":
        prior.check_proper("SMC")
        check_memory("the particles", WORKING_COPIES, as_count("particles", count, 2, MAX_PARTICLES), prior.dim)
        return cls.at_draws(prior, prior.sample(count, rng=rng), rng)

    @classmethod
    def at_draws(cls, prior: Prior, points: np.ndarray, rng: np.random.Generator) -> "Population":
        """From these exact draws of the prior."""
        return cls(prior, at_prior(prior, points, new_stream(rng)), Energy())

    @classmethod
    def at(cls, prior: Prior, points: np.ndarray, term: Term, rng: np.random.Generator) -> "Population":
        """From exact draws of exp(-rate * loss) * prior, whose evidence is then taken to be 1."""
        particles = at_prior(prior, points, new_stream(rng))._replace(energy=term_energy(term, points, 1))
        return cls(prior, particles, Energy(term))

    # These four are what a `Cloud` reads. A learner on sites makes each only when it is asked for.

    @property
    def points(self) -> np.ndarray:
        return self.particles.points

    @property
    def log_weights(self) -> np.ndarray:
        return self.particles.log_weights

    @property
    def energies(self) -> np.ndarray:
        return self.particles.energy

    @property
    def log_evidence(self) -> float:
        return self.particles.log_evidence

    @property
    def plan(self) -> Plan:
        start = f"{len(self.particles.points):,} draws from the prior" + (", tempered" if self.rounds else "")
        return Plan(start, *self.particles.last_move, *self.energy.evaluation())

    def replicas(self, count: int) -> Iterator["Population"]:
        """Independent populations of the same size, tempered from the prior to the present target."""
        self.check_unchanged("a diagnosis")
        effort = Effort(usable_threads(self.energy, None, as_threads(None)), lenient=True)
        for rng in np.random.default_rng(self.particles.stream.ravel()).spawn(count):
            yield self.afresh(self.energy, effort, rng)

    def afresh(self, energy: Energy, effort: Effort, rng: np.random.Generator | None = None) -> "Population":
        """As many particles, tempered from the prior to this energy."""
        rng = rng or np.random.default_rng(self.particles.stream.ravel())
        fresh = Population.from_prior(self.prior, len(self.particles.points), rng)
        return fresh.tempered(energy, effort)._replace(rounds=self.rounds)

    def resampled(self, count: int) -> "Population":
        """So many equally weighted particles, unless there are as many already. Some may be copies of one."""
        particles = self.particles
        if count == len(particles.points):
            return self
        rng = np.random.default_rng([*particles.stream.ravel(), count])
        chosen = resample(np.exp(particles.log_weights), count, rng)
        even = np.full(count, -np.log(count))
        return self._replace(
            particles=particles._replace(
                points=particles.points[chosen], energy=particles.energy[chosen], log_weights=even
            )
        )

    def updated(self, term: Term, effort: Effort, kept: float = 1.0, *, must_move: bool = False) -> "Population":
        """With the energy times `kept`, plus this term."""
        merged = self.energy.discounted(kept).plus(term)
        change = Change(self.energy, Energy(term), False, effort, merged, kept, must_move)

        def reweighted() -> Population:
            particles = self.particles
            difference = change.difference(particles.energy, term_energy(term, particles.points, effort.threads))
            found = None if must_move else absorbed(particles, difference)
            if found is None:
                self.check_past()
                found = temper(self.prior, particles, difference, change)
            particles, stages = found
            return Population(self.prior, particles, merged, stages, self.rounds + 1)

        return unless_withdrawn(reweighted, lambda: self._restarted(merged, effort))

    def _restarted(self, energy: Energy, effort: Effort) -> "Population":
        """The next round's population, from the prior."""
        return self.afresh(energy, effort)._replace(rounds=self.rounds + 1)

    def tempered(self, energy: Energy, effort: Effort) -> "Population":
        """From the prior to this energy. Unlike `updated`, it ends with moves wherever the prior can hide a mode."""
        difference = _first_energies(self.prior, energy, self.particles.points, effort)
        if (difference < np.inf).mean() < _FEWEST_ALLOWED and len(_halves(energy)) > 1:
            return self._by_halves(energy, effort)._replace(energy=energy, rounds=1)
        particles, stages = temper(self.prior, self.particles, difference, Change(Energy(), energy, True, effort))
        return Population(self.prior, particles, energy, stages, 1)

    def _by_halves(self, energy: Energy, effort: Effort) -> "Population":
        """No tempering softens a constraint. So rows that together forbid most particles are added a few at a time."""
        halves = _halves(energy)
        if len(halves) == 1 or (energy.evaluate_many(self.particles.points) < np.inf).mean() >= _FEWEST_ALLOWED:
            return self.updated(Term(energy, 1.0, energy.symmetric), effort)
        return Population._by_halves(self._by_halves(halves[0], effort), halves[1], effort)

    def retargeted(self, term: Term, effort: Effort) -> "Population":
        """With the target exp(-rate * loss) * prior in place of the present one."""
        new = Energy(term)
        return unless_withdrawn(lambda: self._carried_to(new, effort), lambda: self._restarted(new, effort))

    def _carried_to(self, new: Energy, effort: Effort) -> "Population":
        if not self.energy.terms:
            return self.tempered(new, effort)._replace(rounds=self.rounds + 1)
        particles = self.particles
        difference = _first_energies(self.prior, new, particles.points, effort)
        alive = np.isfinite(difference) & np.isfinite(particles.log_weights)
        difference[alive] -= particles.energy[alive]
        spread = float(difference[alive].std()) if alive.any() else np.inf
        if particles.met_forbidden or restarts_from_prior(spread, safe_advance(difference[alive])):
            return self._restarted(new, effort)
        self.check_past()
        particles, stages = temper(self.prior, particles, difference, Change(self.energy, new, True, effort))
        return Population(self.prior, particles, new, stages, self.rounds + 1)

    def check_past(self) -> None:
        """Catch a past loss that has changed, as a lambda does that reads a loop's variable."""
        if any(_is_users_code(term.loss) for term in self.energy.terms):
            self.check_unchanged("SMC to replay them")

    def check_unchanged(self, use: str) -> None:
        alive = np.flatnonzero(self.particles.log_weights > -np.inf)
        witnesses = alive[:: 1 + len(alive) // _WITNESSES]
        self.energy.check_unchanged(self.particles.points[witnesses], self.particles.energy[witnesses], use)


def _first_energies(prior: Prior, energy: Energy, points: np.ndarray, effort: Effort) -> np.ndarray:
    target = Target(prior, energy, effort.threads, lenient=effort.lenient)
    values = target.evaluate(points)
    if values.min() == np.inf:
        target.raise_any_failure(points)
    return values


def _halves(energy: Energy) -> list[Energy]:
    """Of its terms, or of the rows of its only one. An energy that has no parts is returned alone."""
    terms = energy.terms
    middle = len(energy.terms) // 2
    if middle:
        return [Energy(*terms[:middle]), Energy(*terms[middle:])]
    if not isinstance(loss := terms[0].loss, TableLoss) or len(loss.table.values) < 2:
        return [energy]
    return [Energy(terms[0]._replace(loss=loss.with_rows(rows))) for rows in np.array_split(loss.table.values, 2)]


def _is_users_code(loss: Any) -> bool:
    """Whether the loss calls a function whose values can change behind our back. Rounds keep their code and data."""
    if isinstance(loss, RowLoss):
        return loss.loss.function is not None
    return isinstance(loss, FUNCTIONS)
