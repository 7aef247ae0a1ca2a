"""The Gibbs posterior, exp(-rate * loss(x)) * prior(dx)."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.vectorised import repeated_after_withdrawal
from samplers.checks import MAX_CHAINS, Seed, as_count, as_generator, as_threads, check_out, check_room
from samplers.losses.energy import Energy, make_term, usable_threads
from samplers.mcmc.chains import Chains
from samplers.mcmc.origin import ChainOrigin
from samplers.moves.target import Target
from samplers.plan import as_method
from samplers.priors.base import Prior, as_prior
from samplers.progress import progress_bar
from samplers.results.cloud import Cloud, fold
from samplers.results.draws import Draws
from samplers.smc.change import Effort
from samplers.smc.population import Population

_MIXES_BADLY = 0.9  # a correlation between successive draws under which 4 x 1,000 of them are worth about 200
_MIRRORED = 16  # draws from the prior, and again from the posterior, at which a declared symmetry is tested
_SAME_ENERGY = 1e-3  # nats
_STREAM_CHAINS = 4  # as in `sample`, so that the warm-up has as many walkers to learn from
_FIRST_BATCH, _LARGEST_BATCH = 256, 4096  # of `stream`: the first draw comes soon, and later calls are rare


class MixingWarning(UserWarning):
    """The warm-up ended with chains that still mix badly."""


class GibbsPosterior:
    """The law proportional to exp(-rate * loss(x)) * prior(dx).

    `loss` is a Python or Numba function of x (or of x and `data`), a `QuadraticLoss`, an `EmpiricalRisk`, or an object
    with `evaluate_many`. It is only called inside the prior's support; +inf forbids a point, and NaN is an error.
    `gradient` takes the same arguments as the function. `symmetric=True` declares that x and -x are one model: draws
    are then folded onto the half around their principal axis, whose largest coordinate is positive.

    >>> from samplers import L1Ball
    >>> posterior = GibbsPosterior(L1Ball(2), lambda x: (x[0] - 0.3) ** 2 + (x[1] - 0.1) ** 2, rate=200)
    >>> posterior.sample(rng=0).values.mean(axis=(0, 1)).round(1)
    array([0.3, 0.1])
    """

    _population: Population | None = None  # whose target this is, if it came from one

    def __init__(
        self,
        prior: Prior,
        loss: Any,
        rate: float = 1.0,
        *,
        data: Any = None,
        gradient: Any = None,
        names: Sequence[str] | None = None,
        symmetric: bool = False,
    ) -> None:
        self.prior = as_prior(prior)
        self.term = make_term(prior, loss, rate, data, gradient, symmetric)
        self._loss = loss
        self._rate = float(rate)
        self.names = tuple(f"x{j}" for j in range(prior.dim)) if names is None else tuple(map(str, names))
        if len(set(self.names)) != prior.dim or len(self.names) != prior.dim:
            raise ValueError(f"names must be {prior.dim} different names, one for each coordinate, not {names!r}")
        if symmetric:
            self._check_symmetry(prior.scattered(_MIRRORED, np.random.default_rng(0)))

    @property
    def loss(self) -> Any:
        return self._loss

    @property
    def rate(self) -> float:
        return self._rate

    @property
    def symmetric(self) -> bool:
        return self.term.symmetric

    @repeated_after_withdrawal
    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        method: Any = "auto",
        rng: Seed = None,
        init: ArrayLike | Draws | Cloud | None = None,
        warmup: int | None = None,
        threads: int | None = None,
        progress: bool = False,
        out: np.ndarray | None = None,
        client: Any = None,
    ) -> Draws:
        """Run MCMC chains that start, tune and thin themselves. Ask the result to `diagnose()` itself.

        `method` is "auto", "metropolis", "mixture", "surrogate", "slice", "sweep", "hmc", "emcee", or your own move: an
        object whose `propose(points, rng)` returns a proposal for each row, and log q(back)/q(forth). `init` is one
        start, one for each chain, or the draws or cloud of a nearby posterior, which spare most of the warm-up.
        `warmup` is the number of draws a chain spends on tuning; by default, as many as it needs. `out`, of shape
        (chains, draws, dim), receives the values. A `dask.distributed` client runs the warmed-up chains on its workers.
        """
        shape = (as_count("chains", chains, 1, MAX_CHAINS), as_count("draws", draws), self.prior.dim)
        check_room("the draws", *shape)
        if out is not None:
            check_out(out, shape)
        warmup = None if warmup is None else as_count("warmup", warmup, 0)
        method, target = as_method(method), self._target(threads)
        self._check_past()
        with progress_bar(progress, "Warming up", None):
            backend = Chains(target, method, chains, init, as_generator(rng))
            backend.warm_up(warmup)
        with progress_bar(progress, "Sampling", chains * draws) as report:
            run = backend.run(np.empty(shape) if out is None else out, report, client)
        self._warn(backend.correlation, stacklevel=4)  # past the decorator
        self._check_symmetry(run.values[:, -1])
        return ChainOrigin(backend, self.names, self.loss, self.rate).draws(run)

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        """An endless iterator over the draws of warmed-up chains, made in batches and never overwritten."""
        self._check_past()
        backend = Chains(self._target(None), "auto", _STREAM_CHAINS, None, as_generator(rng))
        backend.warm_up(None)
        self._warn(backend.correlation, stacklevel=3)

        def batches() -> Iterator[np.ndarray]:
            size, axis = _FIRST_BATCH, None
            while True:
                values = backend.run(np.empty((_STREAM_CHAINS, size // _STREAM_CHAINS, self.prior.dim))).values
                if self.symmetric:
                    axis = fold(values).mean(axis=(0, 1)) if axis is None else axis
                    values[values @ axis < 0] *= -1
                yield values.reshape(size, -1)
                size = min(2 * size, _LARGEST_BATCH)

        return chain.from_iterable(batches())

    def sample_smc(
        self, particles: int = 1024, *, rng: Seed = None, threads: int | None = None, progress: bool = False
    ) -> Cloud:
        """Temper particles from the prior. The cloud has the log evidence, and weighs separate modes."""
        self.prior.check_proper("sample_smc")
        count = self._target(threads).threads
        self._check_past()
        population = Population.from_prior(self.prior, particles, as_generator(rng))
        with progress_bar(progress, "Tempering", 1.0) as report:
            levels = [0.0]

            def reach(level: float) -> None:
                report(level - levels[-1])
                levels.append(level)

            population = population.retargeted(self.term, Effort(count, before_moving=reach, lenient=True))
            reach(1.0)
        self._check_symmetry(population.particles.points[:_MIRRORED])
        return population.named_cloud(self.names, progress)

    def _check_past(self) -> None:
        """Refuse to replay the losses of an online learner if they have changed since it met them."""
        if self._population is not None:
            self._population.check_unchanged("a posterior to replay them")

    def _check_symmetry(self, points: np.ndarray) -> None:
        """A loss that declares its own symmetry is believed, since it may be expensive or have seeded noise."""
        if not self.symmetric or getattr(self._loss, "symmetric", False):
            return
        here, mirrored = Energy(self.term).evaluate_many(np.concatenate([points, -points])).reshape(2, -1)
        if (wrong := ~np.isclose(here, mirrored, rtol=1e-6, atol=_SAME_ENERGY)).any():
            k = wrong.argmax()
            raise ValueError(
                f"symmetric=True says that x and -x are one model, but rate * loss is {here[k]:.6g} at x = "
                f"{np.array2string(points[k], precision=4, threshold=10)} and {mirrored[k]:.6g} at -x"
            )

    def _target(self, threads: int | None) -> Target:
        return Target(self.prior, Energy(self.term), usable_threads(self.term.loss, threads, as_threads(threads)))

    @staticmethod
    def _warn(correlation: float, stacklevel: int) -> None:
        if correlation > _MIXES_BADLY:
            advice = "Check diagnose() before you trust these draws"
            warnings.warn(f"the chains mix badly even after thinning. {advice}", MixingWarning, stacklevel=stacklevel)


def posterior_of(population: Population) -> GibbsPosterior:
    """The target that a population follows."""
    terms = population.energy.terms
    if len(terms) == 1:
        posterior = GibbsPosterior(population.prior, terms[0].loss, terms[0].rate, symmetric=terms[0].symmetric)
    else:
        posterior = GibbsPosterior(population.prior, population.energy)
    posterior._population = population  # noqa: SLF001
    return posterior
