"""Weighted particles."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from samplers.folding import folded, principal_axis
from samplers.plan import Plan
from samplers.progress import progress_bar
from samplers.results import likelihoods
from samplers.results.arviz import as_inference_data
from samplers.results.diagnosis import Diagnosis
from samplers.results.findings import suspecting
from samplers.results.labels import Labels
from samplers.results.populations import POPULATIONS, Replica, diagnose_populations, evidence_error
from samplers.smc.population import Population

_CHAINS = 4  # populations that go to ArviZ


class Cloud:
    """Weighted particles that approximate a posterior, from `sample_smc` or from an online learner's `cloud`.

    Particles share ancestors, so a cloud cannot judge itself. The first use of `diagnose`, `to_arviz` or
    `log_evidence_error` makes seven more, independent populations. A pickle or a copy leaves the loss behind, so
    use these first. Under a `Product` prior, `cloud[name]` is one block of the values.

    Attributes
    ----------
    weights : ndarray
        Shape (particles,). The weights of the `values`, which sum to 1.
    stages : tuple
        The tempering stages of the last change of target. Each has the `level`, which is the share of the change that
        it reached, the `ess` there, and the number of `moves` that followed.

    Examples
    --------
    >>> from samplers import Gaussian, GibbsPosterior, QuadraticLoss
    >>> cloud = GibbsPosterior(Gaussian([0.0], 1.0), QuadraticLoss([[1.0]], [2.0])).sample_smc(rng=0)
    >>> cloud.values.shape
    (1024, 1)
    >>> bool(abs(cloud.log_evidence - (1 - np.log(2) / 2)) < 0.15)  # the exact value
    True
    """

    def __init__(self, population: Population, labels: Labels | None = None, progress: bool = False) -> None:
        self._population: Population | None = population
        self._given_labels = labels
        self._progress = progress
        self._points = population.points
        self._symmetric = population.energy.symmetric
        self._is_from_prior = population.rounds == 1  # in one change of target, as the other populations are
        self.weights = np.exp(population.log_weights)
        self.stages = population.stages

    @cached_property
    def energy(self) -> np.ndarray:
        """Each particle's `rate * loss`, of shape (particles,)."""
        assert self._population is not None  # a copy has its energies already
        return self._population.energies.copy()

    @cached_property
    def log_evidence(self) -> float:
        """An estimate of `log E_prior[exp(-rate * loss)]`."""
        assert self._population is not None
        return self._population.log_evidence

    @cached_property
    def values(self) -> np.ndarray:
        """The particles, of shape (particles, dim), which are folded if the posterior is symmetric."""
        return folded(self._points, principal_axis(self._points, self.weights) if self._symmetric else None).copy()

    def __getitem__(self, name: str) -> np.ndarray:
        """The particles' values in one block of a `Product` prior, of shape (particles, the block's dim)."""
        return self._labels.block(self.values, name)

    def mean(self) -> np.ndarray:
        """The weighted mean of each coordinate, of shape (dim,)."""
        return np.einsum("i,ij->j", self.weights, self.values)

    def std(self) -> np.ndarray:
        """The weighted standard deviation of each coordinate, of shape (dim,)."""
        return np.sqrt(np.einsum("i,ij->j", self.weights, (self.values - self.mean()) ** 2))

    def inclusion(self) -> np.ndarray:
        """Each coordinate's probability of not being 0, of shape (dim,). It is informative under `SparseL1Sphere`."""
        return np.minimum(np.einsum("i,ij->j", self.weights, self._points != 0), 1.0)

    @cached_property
    def plan(self) -> Plan:
        """The `Plan`, which says how the particles were last moved and why, and how the loss was evaluated."""
        assert self._population is not None  # a copy has its plan already
        return self._population.plan

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coordinates."""
        return self._labels.names

    @cached_property
    def _labels(self) -> Labels:
        assert self._population is not None  # a copy has its labels already
        return self._given_labels or Labels.of(self._population.prior)

    @property
    def log_evidence_error(self) -> float:
        """The standard error of `log_evidence`, from its spread over eight independent populations."""
        return evidence_error(self._replicas, alike=self._is_from_prior)

    def diagnose(self) -> Diagnosis:
        """Say whether the cloud can be trusted, by comparing it with seven independent populations.

        Returns
        -------
        Diagnosis
            The verdict, and what to do if it fails.
        """
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        """A copy that was made after the replicas can still be judged."""
        is_convex = self._population is not None and self._population.energy.convex
        is_sparse = not self._points.all()
        verdict = diagnose_populations(self._replicas, self.names, is_sparse, is_convex, self._is_from_prior)
        return replace(verdict, findings=suspecting(self.plan.move, verdict.findings))

    def to_arviz(self, log_likelihood: Callable[..., Any] | None = None) -> Any:
        """Convert the cloud for ArviZ, as four chains.

        Each chain is resampled from a population of its own, and the first from this one. Together they hold as many
        draws as this cloud has particles, so ArviZ's errors are about this cloud's.

        Parameters
        ----------
        log_likelihood : callable, optional
            A function of x (dim,), or of x and the posterior's `data`, that returns each row's log likelihood.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first on ArviZ 0.23, and the second on 1.x. It has a variable for each block of a `Product`, or else
            `x`.
        """
        rng = np.random.default_rng(0)
        length = -(-len(self.weights) // _CHAINS)
        series = np.array([replica.series[replica.resampled(length, rng)] for replica in self._replicas[:_CHAINS]])
        groups = {"posterior": self._labels.variables(series[..., :-1]), "sample_stats": {"lp": series[..., -1]}}
        if log_likelihood is not None:
            energy = None if self._population is None else self._population.energy
            groups |= likelihoods.of_function(series[..., :-1], log_likelihood, energy)
        evidence = {"log_evidence": self.log_evidence, "log_evidence_error": self.log_evidence_error}
        return as_inference_data(groups, self._labels, method="smc", **evidence)

    @cached_property
    def _replicas(self) -> list[Replica]:
        if self._population is None:
            raise ValueError("a cloud that was pickled or copied has left its loss behind: call diagnose() before that")
        axis = self.mean() if self._symmetric else None
        replicas = [Replica.of(self._population, axis)]
        with progress_bar(self._progress, "Making more populations to compare", POPULATIONS - 1) as report:
            for population in self._population.replicas(POPULATIONS - 1):
                replicas.append(Replica.of(population, axis))
                report(1)
        return replicas

    def __getstate__(self) -> dict[str, Any]:
        """The population holds the loss, which may not pickle."""
        made_from_it = {"plan": self.plan, "energy": self.energy, "log_evidence": self.log_evidence}
        made_from_it["_labels"] = self._labels
        return vars(self) | made_from_it | {"_population": None}

    def __repr__(self) -> str:
        return f"<Cloud of {len(self.weights)} particles in {self._points.shape[1]} dimensions>"
