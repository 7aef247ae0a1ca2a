"""Weighted particles."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from samplers.losses.energy import Energy
from samplers.moves.fit import folding_axis
from samplers.moves.target import folded
from samplers.plan import Plan
from samplers.priors.base import Prior
from samplers.progress import progress_bar
from samplers.results.arviz import as_inference_data
from samplers.results.diagnosis import Diagnosis
from samplers.results.populations import POPULATIONS, Replica, diagnose_populations, evidence_error

_CHAINS = 4  # populations that go to ArviZ


def fold(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Replace x by -x, in place, wherever it points away from the points' principal axis."""
    points = values.reshape(-1, values.shape[-1])
    axis = folding_axis(points, np.ones(len(points)) if weights is None else weights)
    points *= np.where(np.einsum("ij,j->i", points, axis) < 0, -1.0, 1.0)[:, None]
    points += 0.0  # no negative zeros
    return values


class Origin(Protocol):
    """The population behind a cloud."""

    @property
    def prior(self) -> Prior: ...

    @property
    def energy(self) -> Energy: ...

    @property
    def rounds(self) -> int: ...

    @property
    def plan(self) -> Plan: ...

    def replicas(self, count: int, report: Callable[[float], None]) -> "list[Cloud]":
        """Independent clouds of the same size and target. `report` is told of each."""


class Cloud:
    """Weighted particles that approximate a posterior, from `sample_smc` or from an online learner's `cloud`.

    Particles share ancestors, so a cloud cannot judge itself. The first use of `diagnose`, `to_arviz` or
    `log_evidence_error` tempers seven more populations from the prior. A pickle or a copy leaves the loss behind, so
    use these first.

    Attributes
    ----------
    weights : ndarray
        Shape (particles,). The weights of the `values`, which sum to 1.
    energy : ndarray
        Shape (particles,). Each particle's `rate * loss`.
    log_evidence : float
        An estimate of `log E_prior[exp(-rate * loss)]`.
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

    def __init__(
        self,
        points: np.ndarray,
        weights: np.ndarray,
        log_evidence: float,
        symmetric: bool,
        stages: tuple[Any, ...],
        energy: np.ndarray | None = None,
        origin: Origin | None = None,
        unmixed: int = 0,
        names: tuple[str, ...] | None = None,
        progress: bool = False,
    ) -> None:
        self._origin = origin
        self._progress = progress
        self._rounds = 0 if origin is None else origin.rounds
        self._unmixed = unmixed
        self._names = names
        self._points = points
        self._symmetric = symmetric
        self.weights = weights
        self.log_evidence = log_evidence
        self.stages = stages
        self.energy = np.zeros(len(weights)) if energy is None else energy

    @cached_property
    def values(self) -> np.ndarray:
        """The particles, of shape (particles, dim), which are folded if the posterior is symmetric."""
        return fold(self._points.copy(), self.weights) if self._symmetric else self._points.copy()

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
    def plan(self) -> Plan | None:
        """The `Plan`, which says how the particles were last moved and why, and how the loss was evaluated."""
        return None if self._origin is None else self._origin.plan

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coordinates."""
        return self._names or tuple(f"x{j}" for j in range(self._points.shape[1]))

    @property
    def log_evidence_error(self) -> float:
        """The standard error of `log_evidence`, from its spread over eight independent populations."""
        return evidence_error(self._populations, alike=self._rounds == 1)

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
        populations, convex = self._populations, self._origin is not None and self._origin.energy.convex
        return diagnose_populations(populations, self.names, not self._points.all(), convex, self._rounds == 1)

    def to_arviz(self) -> Any:
        """Convert the cloud for ArviZ, as four chains.

        Each chain is resampled from a population of its own, and the first from this one. Together they hold as many
        draws as this cloud has particles, so ArviZ's errors are about this cloud's.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first on ArviZ 0.23, and the second on 1.x. The variable is `x`, over the named `coordinate`.
        """
        rng, length = np.random.default_rng(0), -(-len(self.weights) // _CHAINS)
        series = np.array([replica.series[replica.resampled(length, rng)] for replica in self._populations[:_CHAINS]])
        groups = {"posterior": {"x": series[..., :-1]}, "sample_stats": {"lp": series[..., -1]}}
        evidence = {"log_evidence": self.log_evidence, "log_evidence_error": self.log_evidence_error}
        return as_inference_data(groups, self.names, method="smc", **evidence)

    @cached_property
    def _populations(self) -> list[Replica]:
        if self._origin is None:
            raise ValueError("a cloud that was pickled or copied has left its loss behind: call diagnose() before that")
        axis = self.mean() if self._symmetric else np.zeros(self._points.shape[1])
        with progress_bar(self._progress, "Tempering more populations to compare", POPULATIONS - 1) as report:
            clouds = (self, *self._origin.replicas(POPULATIONS - 1, report))
        return [Cloud._as_replica(cloud, self._origin.prior, axis) for cloud in clouds]

    def _as_replica(self, prior: Prior, axis: np.ndarray) -> Replica:
        log_density = np.where(self.weights > 0, prior.log_density(self._points) - self.energy, 0.0)
        series = np.column_stack([folded(self._points, axis), log_density])
        return Replica(series, self.energy, self.weights, self.log_evidence, self._unmixed)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": None, "plan": self.plan}  # it holds the loss, which may not pickle

    def __repr__(self) -> str:
        return f"<Cloud of {len(self.weights)} particles, log evidence {self.log_evidence:.6g}>"
