"""MCMC draws, and their way into ArviZ."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from samplers.checks import as_count, check_memory
from samplers.folding import folded, principal_axis
from samplers.mcmc.chains import Chains
from samplers.mcmc.runs import Run, joined
from samplers.plan import Plan
from samplers.results import likelihoods
from samplers.results.arviz import as_inference_data
from samplers.results.diagnosis import Diagnosis, diagnose
from samplers.results.funnels import funnel_in_chains
from samplers.results.labels import Labels


@dataclass(frozen=True, eq=False)
class Draws:
    """The draws of MCMC chains after their warm-up, as `GibbsPosterior.sample` returns them.

    Under a `Product` prior, `draws[name]` is one block of the values.

    A pickle or a copy leaves the chains and the loss behind. It cannot be extended, and its `to_arviz` has neither
    the warm-up nor the log likelihood.

    Attributes
    ----------
    values : ndarray
        Shape (chains, draws, dim). The draws, which are folded if the posterior is symmetric.
    energy : ndarray
        Shape (chains, draws). Each draw's `rate * loss`.
    names : tuple of str
        The names of the coordinates.
    method : str
        The name of the method that ran, which is "exact" for independent draws from a Gaussian posterior.
    thin : int
        The number of steps from one draw to the next.
    plan : Plan
        How the chains started and moved, and why.

    Examples
    --------
    >>> from samplers import Gaussian, GibbsPosterior, QuadraticLoss
    >>> draws = GibbsPosterior(Gaussian([0.0], 1.0), QuadraticLoss([[1.0]], [2.0])).sample(rng=0)
    >>> draws.method, draws.mean().round(1), draws.std().round(1)
    ('exact', array([1.]), array([0.7]))
    >>> draws.extend(500).values.shape
    (4, 1500, 1)
    """

    values: np.ndarray = field(repr=False)
    energy: np.ndarray = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    method: str
    thin: int
    plan: Plan | None = field(default=None, repr=False)
    _sparse: bool = field(default=False, repr=False)
    _statistics: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    _convex: bool = field(default=False, repr=False)
    _chains: Chains | None = field(default=None, repr=False)
    _rated_loss: tuple[float, Any] | None = field(default=None, repr=False)  # as the user gave them
    _spans: tuple[tuple[str, slice], ...] = field(default=(), repr=False)
    _rescaled: tuple[int, ...] = field(default=(), repr=False)

    @classmethod
    def _of(cls, chains: Chains, run: Run, labels: Labels, rated_loss: tuple[float, Any]) -> "Draws":
        """A symmetric law's values are folded in place."""
        prior = chains.target.prior
        energy = chains.target.energy
        if energy.symmetric:
            run.values[:] = folded(run.values, principal_axis(run.values))
        for_diagnosis = prior.sparse, run.statistics, energy.convex
        return cls(
            run.values,
            run.energy,
            labels.names,
            chains.move.method or chains.move.name,
            chains.thin,
            chains.plan,
            *for_diagnosis,
            chains,
            rated_loss,
            labels.spans,
            chains.move.rescaled,
        )

    def __getitem__(self, name: str) -> np.ndarray:
        """The values of one block of a `Product` prior, of shape (chains, draws, the block's dim)."""
        return self._labels.block(self.values, name)

    def mean(self) -> np.ndarray:
        """The mean of each coordinate over all chains, of shape (dim,)."""
        return self.values.mean(axis=(0, 1))

    def std(self) -> np.ndarray:
        """The standard deviation of each coordinate over all chains, of shape (dim,)."""
        return self.values.std(axis=(0, 1))

    def extend(self, draws: int = 1000) -> "Draws":
        """Continue the same chains, with their tuning. This object does not change.

        Parameters
        ----------
        draws : int, default 1000
            The number of further draws of each chain.

        Returns
        -------
        Draws
            These draws, followed by the new ones.
        """
        count, length, dim = self.values.shape
        check_memory("the draws", count, length + as_count("draws", draws), dim)
        chains = self._known_chains("extend").twin()
        energy = chains.target.energy
        energy.check_unchanged(self.values[:, -1], self.energy[:, -1], "extend")
        more = chains.run(np.empty((count, draws, dim)))
        more = more._replace(values=folded(more.values, self.mean() if energy.symmetric else None))
        whole = joined([Run(self.values, self.energy, self._statistics), more])
        return replace(self, values=whole.values, energy=whole.energy, _statistics=whole.statistics, _chains=chains)

    def to_arviz(self, warmup: bool = False, log_likelihood: bool | Callable[..., Any] = False) -> Any:
        """Convert the draws for ArviZ.

        Parameters
        ----------
        warmup : bool, default False
            Whether to add the warm-up's draws.
        log_likelihood : callable or bool, default False
            A function of x (dim,), or of x and the posterior's `data`, that returns each row's log likelihood, for
            `loo` and `compare`. `True` takes it from an `EmpiricalRisk` of n rows: `-rate * loss / n`, less the
            constant that makes it a density of y. Your own `Loss`, "hinge" and "zero_one" get no constant.

        Returns
        -------
        arviz.InferenceData or xarray.DataTree
            The first on ArviZ 0.23, and the second on 1.x. It has a variable for each block of a `Product`, or else
            `x`.
        """
        groups = {"posterior": self._labels.variables(self.values), "sample_stats": self._sample_stats()}
        if warmup:
            chains = self._known_chains("to_arviz(warmup=True)")
            run = chains.warm_up_run()
            values = folded(run.values, self.mean() if chains.target.energy.symmetric else None)
            early = replace(self, values=values, energy=run.energy, _statistics=run.statistics)
            groups |= {
                "warmup_posterior": self._labels.variables(values),
                "warmup_sample_stats": Draws._sample_stats(early),
            }
        if log_likelihood is True:
            self._known_chains("to_arviz(log_likelihood=True)")
            groups |= likelihoods.of_risk(self.values, *self._rated_loss or (1.0, None))
        elif log_likelihood is not False:
            energy = None if self._chains is None else self._chains.target.energy
            groups |= likelihoods.of_function(self.values, log_likelihood, energy)
        return as_inference_data(groups, self._labels, method=self.method, thin=self.thin)

    def diagnose(self) -> Diagnosis:
        """Say whether the draws can be trusted, by R-hat, the bulk and tail ESS, HMC's statistics and a funnel test.

        Returns
        -------
        Diagnosis
            The verdict, and what to do if it fails.
        """
        log_density = self._log_prior - self.energy
        if self._invariants:
            series = np.dstack(list(self._invariants.values()))
            names = tuple(self._invariants)
            return diagnose(series, log_density, [], names, False, self._statistics, self.method)
        funnel = [] if self._convex else funnel_in_chains(self.values, self.energy, log_density, self._rescaled)
        return diagnose(self.values, log_density, funnel, self.names, self._sparse, self._statistics, self.method)

    def inclusion(self) -> np.ndarray:
        """Each coordinate's probability of not being 0, of shape (dim,). It is informative under `SparseL1Sphere`."""
        return (self.values != 0).mean(axis=(0, 1))

    @property
    def _labels(self) -> Labels:
        return Labels(self.names, self._spans)

    @cached_property
    def _log_prior(self) -> np.ndarray | float:
        """Found when first needed, since under some priors it takes as long as the sampling."""
        return 0.0 if self._chains is None else self._chains.target.prior.log_density(self.values)

    @cached_property
    def _invariants(self) -> dict[str, np.ndarray]:
        return {} if self._chains is None else self._chains.target.energy.invariants(self.values)

    def __getstate__(self) -> dict[str, Any]:
        """Without the loss, which may not pickle."""
        made_from_it = {"_log_prior": self._log_prior, "_invariants": self._invariants}
        return vars(self) | made_from_it | {"_chains": None, "_rated_loss": None}

    def _known_chains(self, call: str) -> Chains:
        if self._chains is None:
            raise ValueError(
                f"draws that were pickled or copied have left their chains behind: call {call} before that"
            )
        return self._chains

    def _sample_stats(self) -> dict[str, np.ndarray]:
        """Without a momentum, ArviZ's `energy` is the potential alone, and nothing diverges."""
        moved = np.ones(self.energy.shape, dtype=bool)
        moved[:, 1:] = (self.values[:, 1:] != self.values[:, :-1]).any(axis=2)
        lp = self._log_prior - self.energy
        common = {"lp": lp, "rated_loss": self.energy, "moved": moved, "energy": -lp, "diverging": np.zeros_like(moved)}
        return common | self._statistics
