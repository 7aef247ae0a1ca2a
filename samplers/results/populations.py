"""A verdict on a cloud, from how far independent populations of the same size agree with it."""

import math
from typing import NamedTuple

import numpy as np

from samplers.checks import most_particles
from samplers.folding import folded
from samplers.results.diagnosis import LOG_DENSITY, Diagnosis, arviz_statistics, worth_judging
from samplers.results.findings import Finding
from samplers.results.funnels import funnel_findings
from samplers.smc.population import Population
from samplers.starts.importance import resample

POPULATIONS = 8  # with the cloud's own. Two of their standard deviations then cover its error 19 times in 20
_MIN_ESS = 100  # of one population: its means are then within a tenth of a standard deviation
_MAX_EVIDENCE_ERROR = 1.0  # nats. Beyond it the estimate is also biased downwards, by half its variance
_AGREEING = 0.3  # nats between an online cloud's log evidence and the others', within which it has lost little mass
_ROUNDING = 1e-10  # relative. Populations of a Gaussian law agree to the last digit, which need not be right
_OUTLYING = 4.0  # standard deviations of the other populations


class Replica(NamedTuple):
    """One population. The last column of `series` is the log density, and the others are the coordinates."""

    series: np.ndarray
    energy: np.ndarray
    weights: np.ndarray
    log_evidence: float
    unmixed: int  # stages that ran out of moves
    invariants: dict[str, np.ndarray]  # which are judged in place of the coordinates, if there are any

    @classmethod
    def of(cls, population: Population, axis: np.ndarray | None) -> "Replica":
        particles = population.particles
        weights = np.exp(population.particles.log_weights)
        log_density = np.where(weights > 0, population.prior.log_density(particles.points) - particles.energy, 0.0)
        series = np.column_stack([folded(particles.points, axis), log_density])
        invariants = population.energy.invariants(particles.points)
        return cls(series, particles.energy, weights, particles.log_evidence, particles.unmixed, invariants)

    def with_invariant_series(self) -> "Replica":
        return self._replace(series=np.column_stack([*self.invariants.values(), self.series[:, -1]]))

    def resampled(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The positions of equally weighted particles, chosen systematically, in random order."""
        shuffled = rng.permutation(len(self.weights))
        return rng.permutation(shuffled[resample(self.weights[shuffled], count, rng)])


def evidence_error(replicas: list[Replica], alike: bool) -> float:
    """Of the first population. Unless all were made `alike`, it has errors of its own, which its gap to them shows."""
    own, *others = logs = [replica.log_evidence for replica in replicas]
    gap = abs(own - np.mean(others))
    spread = np.std(others, ddof=1)
    error = np.std(logs, ddof=1) if alike and gap <= _OUTLYING * spread else np.hypot(gap, spread)
    return float(max(error, _ROUNDING * abs(own)))


def diagnose_populations(
    replicas: list[Replica], names: tuple[str, ...], sparse: bool, convex: bool, alike: bool
) -> Diagnosis:
    """`ess` is the number of independent draws whose mean varies as the populations' do; `tail_ess`, whose variance.

    Unless all were made `alike`, the first is an online cloud. What an old stage of it missed shows beside the others.
    """
    count = len(replicas[0].weights)
    dim = len(names)
    rng = np.random.default_rng(0)
    if invariants := replicas[0].invariants:
        names = tuple(invariants)
        sparse = False
        replicas = [replica.with_invariant_series() for replica in replicas]
    chosen = [replica.resampled(count, rng) for replica in replicas]
    draws = np.array([replica.series[own] for replica, own in zip(replicas, chosen, strict=True)])
    energy = np.array([replica.energy[own] for replica, own in zip(replicas, chosen, strict=True)])
    centre = draws.mean(axis=(0, 1))
    ess = _worth(replicas, [replica.series for replica in replicas])
    tail = _worth(replicas, [(replica.series - centre) ** 2 for replica in replicas])
    rhat = arviz_statistics(draws)[2]
    judged = worth_judging(draws, sparse)
    labels = np.array([*names, LOG_DENSITY])[judged]
    least = np.minimum(ess, tail)[judged]
    findings = []
    error = evidence_error(replicas, alike)
    unmixed = replicas[0].unmixed
    if unmixed and (alike or error > _AGREEING or any(replica.unmixed for replica in replicas[1:])):
        observation = (
            f"In {unmixed} of the stages the particles ran out of moves before they had mixed, so part of the law may "
            "be missing."
        )
        findings.append(Finding("unmixed", observation))
    if judged.any() and least.min() < _MIN_ESS:
        observation = (
            f"Separate populations disagree about {labels[least.argmin()]}: each is worth only {least.min():.0f} "
            f"independent draws, and should reach {_MIN_ESS}."
        )
        findings.append(_shortage(observation, count, dim, _MIN_ESS / max(least.min(), 1)))
    if error > _MAX_EVIDENCE_ERROR:
        observation = f"Separate populations disagree about the log evidence, by {error:.1f}."
        findings.append(_shortage(observation, count, dim, (error / _MAX_EVIDENCE_ERROR) ** 2))
    if not (convex or invariants):
        findings += funnel_findings(draws[..., :-1], energy, draws[..., -1])
    return Diagnosis(findings, ess[:-1], rhat[:-1], tail[:-1], judged[:-1])


def _shortage(observation: str, count: int, dim: int, shortfall: float) -> Finding:
    """It advises twice as many particles as seem to be needed, if the limits allow them."""
    if not 4 * count * shortfall <= most_particles(dim):  # rounding up to a power of 2 may double them again
        return Finding("beyond_particles", observation)
    return Finding("too_few_particles", observation, particles=count * 2 ** math.ceil(math.log2(2 * shortfall)))


def _worth(replicas: list[Replica], columns: list[np.ndarray]) -> np.ndarray:
    """The ESS of each column's mean, which is never above that of the first population's weights."""
    means = np.array([replica.weights @ own for replica, own in zip(replicas, columns, strict=True)])
    squares = [
        replica.weights @ (own - means.mean(axis=0)) ** 2 for replica, own in zip(replicas, columns, strict=True)
    ]
    between = means.var(axis=0, ddof=1)
    most = 1 / (replicas[0].weights ** 2).sum()
    return np.minimum(
        np.divide(np.mean(squares, axis=0), between, out=np.full(len(between), most), where=between > 0), most
    )
