"""A learner on sites as a cloud. Its draws, their energies and the evidence are each made when first asked for."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from samplers.kernels.random import new_stream
from samplers.online.carrier import draw_each
from samplers.online.sites import chain
from samplers.online.sites.carrier import MOST_TRAJECTORIES, SiteCarrier
from samplers.online.sites.priors import log_normaliser
from samplers.online.sites.state import MEAN, NEGLIGIBLE_ALONG_ONE, SIMPLEX, VECTORS, WIDTH
from samplers.plan import Plan
from samplers.smc.change import Effort
from samplers.smc.population import Population
from samplers.smc.tempering import Particles, Stage, at_prior

_LEAST_ESS = 0.6  # of the draws, from which the Gaussian's serve with weights
_CORRELATION = 1 / 3  # between a cloud's successive draws, which are then worth half as many, as weighted particles are
_WORK_A_PARTICLE = 20_000_000  # multiplications, some 2 ms, beyond which a draw gets no further trajectory
_NOTHING_MISSED = 1e-9  # variances. Above it a cloud's chain reads the rows, since its many draws show a small bias
_DRAWS_A_CALL = 32  # after which Ctrl-C is heard
_LEAST_OVERLAP = 16  # draws that the law and the Gaussian have in common, which give the log evidence to about 0.3


class SitePopulation:
    """It has what a `Cloud` and a `GibbsPosterior` read of a `Population`, and owns the carrier of one learner."""

    def __init__(self, sites: SiteCarrier, replica: int = 0) -> None:
        self._sites = sites
        self._replica = replica
        self._count = sites.settings.particles
        self.prior = sites.settings.prior
        self.energy = sites.past.energy(0)
        self.rounds = int(sites.past.ledger["rounds"][0])
        self.stages = (Stage(1.0, self._count, 0),)

    @property
    def plan(self) -> Plan:
        sites = self._sites
        convex = "is convex" if sites.loss.convex else "was convex on every row"
        start = f"the Gaussian that expectation propagation fits, since the prior is log-concave and the loss {convex}"
        return Plan(start, *self._move, *self.energy.evaluation())

    @property
    def _move(self) -> tuple[str, str]:
        numbers = self._sites.numbers[0]
        if self._sites.is_gaussian(0):
            return (
                "gaussian",
                f"it misses only {numbers['missed'] + numbers['wall_effect']:.2g} of the energy's variance",
            )
        if numbers["wall_effect"] >= NEGLIGIBLE_ALONG_ONE or self._sites.past.notes(0)[:, WIDTH : WIDTH + 1].any():
            return (
                "hmc",
                "the law is cut off, by the prior's boundary or by steep losses, and trajectories bounce there",
            )
        return "hmc", f"that Gaussian misses {numbers['missed']:.2g} of the energy's variance"

    @property
    def points(self) -> np.ndarray:
        return self._sample[0]

    @property
    def log_weights(self) -> np.ndarray:
        return self._sample[1]

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Draws of the Gaussian, with weights unless it stands for the law; or where those are uneven, of a chain."""
        even = np.full(self._count, -math.log(self._count))
        if self._sites.is_gaussian(0) and self.prior.holds(self._proposals).all():
            return self._proposals, even
        if self._sites.numbers["missed"][0] + self._sites.numbers["wall_effect"][0] < -math.log(_LEAST_ESS):
            log_weights = self._proposals_log_ratios - np.logaddexp.reduce(self._proposals_log_ratios)
            if np.logaddexp.reduce(2 * log_weights) < -math.log(_LEAST_ESS * self._count):
                is_inside = log_weights > -np.inf
                return np.where(is_inside[:, None], self._proposals, self._proposals[is_inside.argmax()]), log_weights
        return self._chain, even

    @cached_property
    def _chain(self) -> np.ndarray:
        """One of its own, so that the cloud depends on no draw that the learner has made."""
        sites = self._sites
        first = np.zeros(1, np.int64)
        sites.draw_streams[0] = new_stream(self._generator(0))
        sites.numbers[["news", "steps", "correlation"]] = math.inf, chain.FIRST_STEPS, chain.FIRST_CORRELATION
        sites.numbers["trajectories"] = 0
        sites.model["draw_correlation"] = _CORRELATION
        negligible = sites.model["negligible"].copy()
        sites.model["negligible"] = _NOTHING_MISSED
        points = np.empty((self._count, self.prior.dim))
        work_a_step = self.prior.dim * (2 * sites.past.ledger["rows"][0] + 3 * self.prior.dim)
        for start in range(0, self._count, _DRAWS_A_CALL):
            affordable = _WORK_A_PARTICLE // (work_a_step * math.ceil(sites.numbers["steps"][0]))
            sites.model["most_trajectories"] = min(max(affordable, 1), MOST_TRAJECTORIES)
            draw_each(
                sites.access, sites.kernels.draw_address, first, first, points[None, start : start + _DRAWS_A_CALL]
            )
        sites.model["negligible"] = negligible
        return points

    @cached_property
    def _proposals(self) -> np.ndarray:
        """Draws of the Gaussian in mirrored pairs, which make its mean exact."""
        offsets = self._generator(1).standard_normal((-(-self._count // 2), self.prior.dim)) @ self._root.T
        return self._mean + np.vstack([offsets, -offsets])[: self._count]

    @cached_property
    def _proposals_log_ratios(self) -> np.ndarray:
        energies = np.full(self._count, np.inf)
        is_inside = self.prior.holds(self._proposals)
        energies[is_inside] = self._energies_at(self._proposals[is_inside])
        return self._log_ratios(self._proposals, energies)

    def _log_ratios(self, points: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Of exp(-energy) * prior over the Gaussian's density. On a simplex, both leave out the last coordinate."""
        free = self.prior.dim - int(self._sites.model["prior"][0] == SIMPLEX)
        upper: Any = np.linalg.qr(self._root[:free].T, mode="r")
        white = np.linalg.solve(upper.T, (points - self._mean)[:, :free].T)
        log_volume = np.log(np.abs(upper.diagonal()) * math.sqrt(2 * math.pi)).sum() - log_normaliser(self.prior)
        return self.prior.log_density(points) - energies + 0.5 * (white**2).sum(axis=0) + log_volume

    @cached_property
    def energies(self) -> np.ndarray:
        return self._energies_at(self.points)

    @cached_property
    def log_evidence(self) -> float:
        """By the Gaussian's weights; beside a chain, by bridge sampling (Meng and Wong 1996); or by tempering, if the
        law and the Gaussian have too little in common, as among the walls of many dimensions.
        """
        if not self.energy.terms:
            return 0.0
        if self.points is not vars(self).get("_chain"):
            return float(np.logaddexp.reduce(self._proposals_log_ratios)) - math.log(self._count)
        log_evidence, overlap = _bridge(self._log_ratios(self.points, self.energies), self._proposals_log_ratios)
        if overlap >= min(_LEAST_OVERLAP, self._count / 8):
            return log_evidence
        start = Population.from_prior(self.prior, self._count, self._generator(3))
        return start.tempered(self.energy, Effort(self._sites.settings.effort.threads, lenient=True)).log_evidence

    @cached_property
    def particles(self) -> Particles:
        particles = at_prior(self.prior, self.points, new_stream(self._generator(2)))
        may_forbid = not self._sites.loss.convex
        return particles._replace(
            log_weights=self.log_weights,
            energy=self.energies,
            log_evidence=self.log_evidence,
            met_forbidden=may_forbid,
            last_move=self._move,
        )

    def as_particles(self) -> Population:
        return Population(self.prior, self.particles, self.energy, self.stages, self.rounds)

    def replicas(self, count: int) -> Iterator["SitePopulation"]:
        """Independent samples, made in the same way."""
        self.check_unchanged("a diagnosis")
        return (SitePopulation(self._sites, replica) for replica in range(1, count + 1))

    def check_unchanged(self, use: str) -> None:
        self._sites.check_unchanged(0)

    @property
    def _mean(self) -> np.ndarray:
        return self._sites.memory[0, MEAN, : self.prior.dim]

    @property
    def _root(self) -> np.ndarray:
        return self._sites.memory[0, VECTORS : VECTORS + self.prior.dim, : self.prior.dim]

    def _energies_at(self, points: np.ndarray) -> np.ndarray:
        self.check_unchanged("a cloud")
        energies = self.energy.evaluate_many(points, self._sites.settings.effort.threads, lenient=True)
        return np.where(np.isnan(energies), np.inf, energies)

    def _generator(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self._sites.past.ledger["seed"][0], self.rounds, self._replica, use])


def _bridge(at_draws: np.ndarray, at_proposals: np.ndarray) -> tuple[float, float]:
    """The log normaliser and the overlap, from the log ratios of the two densities at equally many draws of each."""
    from scipy.optimize import brentq  # these are slow to import, and rarely needed
    from scipy.special import expit

    ratios = np.concatenate([at_draws, at_proposals])
    middle = np.median(at_draws)
    reach = np.abs(ratios[np.isfinite(ratios)] - middle).max(initial=0.0) + 1.0

    def imbalance(offset: float) -> float:
        return expit(offset - (at_draws - middle)).sum() - expit((at_proposals - middle) - offset).sum()

    if not imbalance(-reach) < 0 < imbalance(reach):
        return math.nan, 0.0
    offset = brentq(imbalance, -reach, reach, maxiter=2000)
    return float(middle + offset), float(expit(offset - (at_draws - middle)).sum())
