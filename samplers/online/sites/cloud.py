"""A learner on sites as a cloud. Its draws, their energies and the evidence are each made when first asked for."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import brentq
from scipy.special import expit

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

_CORRELATION = 1 / 3  # between a cloud's successive draws, which are then worth half as many, as weighted particles are
_WORK_A_PARTICLE = 20_000_000  # multiplications, some 2 ms, beyond which a draw gets no further trajectory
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
        self.log_weights = np.full(self._count, -math.log(self._count))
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

    @cached_property
    def points(self) -> np.ndarray:
        """From a chain of its own, so that they depend on no draw that the learner has made."""
        sites, first = self._sites, np.zeros(1, np.int64)
        sites.draw_streams[0] = new_stream(self._generator(0))
        sites.numbers[["news", "steps", "correlation"]] = math.inf, chain.FIRST_STEPS, chain.FIRST_CORRELATION
        sites.numbers["trajectories"] = 0
        sites.model["draw_correlation"] = _CORRELATION
        points = np.empty((self._count, self.prior.dim))
        work_a_step = self.prior.dim * (2 * sites.past.ledger["rows"][0] + 3 * self.prior.dim)
        for start in range(0, self._count, _DRAWS_A_CALL):
            affordable = _WORK_A_PARTICLE // (work_a_step * math.ceil(sites.numbers["steps"][0]))
            sites.model["most_trajectories"] = min(max(affordable, 1), MOST_TRAJECTORIES)
            draw_each(
                sites.state, sites.kernels.draw_address, first, first, points[None, start : start + _DRAWS_A_CALL]
            )
        if sites.is_gaussian(0):  # mirrored pairs make the mean exact
            mirrored = 2 * self._mean - points[: self._count // 2]
            if self.prior.holds(mirrored).all():
                points[-len(mirrored) :] = mirrored
        return points

    @cached_property
    def energies(self) -> np.ndarray:
        return self._energies_at(self.points)

    @cached_property
    def log_evidence(self) -> float:
        """By bridge sampling between the law and the Gaussian (Meng and Wong 1996); or by tempering, if those two
        have too little in common, as among the walls of many dimensions.
        """
        if not self.energy.terms:
            return 0.0
        rng, free = self._generator(1), self.prior.dim - int(self._sites.model["prior"][0] == SIMPLEX)
        root = self._sites.memory[0, VECTORS : VECTORS + self.prior.dim, : self.prior.dim]
        proposals = self._mean + rng.standard_normal(self.points.shape) @ root.T
        points, is_inside = np.vstack([self.points, proposals]), self.prior.holds(proposals)
        energies = np.append(self.energies, np.full(self._count, np.inf))
        energies[self._count :][is_inside] = self._energies_at(proposals[is_inside])
        upper = np.linalg.qr(root[:free].T, mode="r")
        white = solve_triangular(upper, (points - self._mean)[:, :free].T, trans="T")
        log_volume = np.log(np.abs(upper.diagonal()) * math.sqrt(2 * math.pi)).sum() - log_normaliser(self.prior)
        log_ratios = self.prior.log_density(points) - energies + 0.5 * (white**2).sum(axis=0) + log_volume
        log_evidence, overlap = _bridge(*np.split(log_ratios, 2))
        if overlap >= min(_LEAST_OVERLAP, self._count / 8):
            return log_evidence
        effort = Effort(self._sites.settings.effort.threads, lenient=True)
        return Population.from_prior(self.prior, self._count, rng).tempered(self.energy, effort).particles.log_evidence

    @cached_property
    def particles(self) -> Particles:
        particles = at_prior(self.prior, self.points, new_stream(self._generator(2)))
        may_forbid = not self._sites.loss.convex
        return particles._replace(
            energy=self.energies, log_evidence=self.log_evidence, met_forbidden=may_forbid, last_move=self._move
        )

    def as_particles(self) -> Population:
        return Population(self.prior, self.particles, self.energy, self.stages, self.rounds)

    def replicas(self, count: int) -> Iterator["SitePopulation"]:
        """Independent chains."""
        self.check_unchanged("a diagnosis")
        return (SitePopulation(self._sites, replica) for replica in range(1, count + 1))

    def check_unchanged(self, use: str) -> None:
        self._sites.check_unchanged(0)

    @property
    def _mean(self) -> np.ndarray:
        return self._sites.memory[0, MEAN, : self.prior.dim]

    def _energies_at(self, points: np.ndarray) -> np.ndarray:
        self.check_unchanged("a cloud")
        energies = self.energy.evaluate_many(points, self._sites.settings.effort.threads, lenient=True)
        return np.where(np.isnan(energies), np.inf, energies)

    def _generator(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self._sites.past.ledger["seed"][0], self.rounds, self._replica, use])


def _bridge(at_draws: np.ndarray, at_proposals: np.ndarray) -> tuple[float, float]:
    """The log normaliser and the overlap, from the log ratios of the two densities at equally many draws of each."""
    ratios = np.concatenate([at_draws, at_proposals])
    middle = np.median(at_draws)
    reach = np.abs(ratios[np.isfinite(ratios)] - middle).max(initial=0.0) + 1.0

    def imbalance(offset: float) -> float:
        return expit(offset - (at_draws - middle)).sum() - expit((at_proposals - middle) - offset).sum()

    if not imbalance(-reach) < 0 < imbalance(reach):
        return math.nan, 0.0
    offset = brentq(imbalance, -reach, reach, maxiter=2000)
    return float(middle + offset), float(expit(offset - (at_draws - middle)).sum())
