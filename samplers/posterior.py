"""The Gibbs posterior, exp(-rate * loss(x)) * prior(dx)."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.vectorised import repeated_after_withdrawal
from samplers.checks import MAX_CHAINS, Seed, as_count, as_generator, as_threads, check_memory, check_out
from samplers.folding import folded, principal_axis
from samplers.losses.energy import Energy, make_term, usable_threads
from samplers.mcmc.chains import Chains
from samplers.mcmc.start import Init
from samplers.moves.registry import as_method
from samplers.moves.target import Target
from samplers.priors.base import Prior, as_prior
from samplers.progress import progress_bar
from samplers.results.cloud import Cloud
from samplers.results.draws import Draws
from samplers.results.labels import Labels
from samplers.smc.change import Effort
from samplers.smc.population import Population

_MIXES_BADLY = 0.9  # a correlation between successive draws under which 4 x 1,000 of them are worth about 200
_MIRRORED = 16  # draws from the prior, and again from the posterior, at which a declared symmetry is tested
_SAME_ENERGY = 1e-3  # nats
_STREAM_CHAINS = 4  # as in `sample`, so that the warm-up has as many walkers to learn from
_FIRST_BATCH, _LARGEST_BATCH = 256, 4096  # of `stream`: the first draw comes soon, and later calls are rare


class MixingWarning(UserWarning):
    """The warm-up ended with chains that still mix badly.

    `GibbsPosterior.sample` and `GibbsPosterior.stream` warn with it if successive draws have a correlation above 0.9
    even after thinning. Call `diagnose()` before you trust such draws.

    Examples
    --------
    >>> from samplers import Flat
    >>> class TinySteps:
    ...     def propose(self, points, rng):
    ...         return points + 1e-6 * rng.normal(size=points.shape), np.zeros(len(points))
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     draws = GibbsPosterior(Flat(1), lambda x: x[0] ** 2).sample(16, method=TinySteps(), warmup=64, rng=0)
    >>> MixingWarning in [warning.category for warning in caught]
    True
    """


class GibbsPosterior:
    """The Gibbs posterior of a loss under a prior.

    It is the law proportional to::

        exp(-rate * loss(x)) * prior(dx)

    Parameters
    ----------
    prior : Prior
        The prior, whose `dim` is the length of x.
    loss : callable, QuadraticLoss, EmpiricalRisk or object
        A Python or Numba function of x (dim,), or of x and `data`; a `QuadraticLoss`; an `EmpiricalRisk`; the result of
        `from_jax` or `from_torch`; or a loss object, as in the notes. It is only called inside the prior's support, and
        `+inf` forbids a point. NaN is an error where the posterior lies.
    rate : float, default 1.0
        The inverse temperature, at least 0.
    data : object, optional
        The second argument of a loss that is a function.
    gradient : callable, optional
        The gradient (dim,) of a loss that is a function, with the same arguments. It allows HMC.
    names : sequence of str, optional
        A different name for each coordinate. By default they are `x0`, `x1` and so on, or a `Product`'s `beta[0]`.
    symmetric : bool, default False
        Declares that x and -x are one model. Draws are then folded onto the half around their principal axis, whose
        largest coordinate is positive. A prior or a loss that turns out not to be symmetric is refused.

    Attributes
    ----------
    prior : Prior
        The prior.
    names : tuple of str
        The names of the coordinates.

    Notes
    -----
    A loss may be any object whose `evaluate_many(points)` maps float64 points (n, dim) to their losses (n,). It may
    also have:

    - `gradient_many(points)`, which returns the losses (n,) and their gradients (n, dim), and allows HMC.
    - `symmetric`, which is true if x and -x are one model. It is not checked, and counts only under a symmetric prior.
    - `cost`, in seconds a point, which allows threads to split a batch.
    - `merge(rate, other, other_rate)`, which returns one loss equal to `rate * self + other_rate * other`, or `None`.

    Examples
    --------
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
        self._labels = Labels.of(prior, names)
        self.names = self._labels.names
        if symmetric:
            self._check_symmetry(prior.scattered(_MIRRORED, np.random.default_rng(0)))

    @property
    def loss(self) -> Any:
        """The loss, as it was given."""
        return self._loss

    @property
    def rate(self) -> float:
        """The factor on the loss."""
        return self._rate

    @property
    def symmetric(self) -> bool:
        """Whether x and -x are one model, so that draws are folded."""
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
        """Run MCMC chains that start, tune and thin themselves.

        Parameters
        ----------
        draws : int, default 1000
            The number of draws of each chain, after warm-up and thinning.
        chains : int, default 4
            The number of chains, at most 4,096.
        method : str or object, default "auto"
            One of "auto", "metropolis", "mixture", "surrogate", "slice", "sweep", "hmc" and "emcee". A method that does
            not suit the prior or the loss is refused. Your own move is an object whose `propose(points, rng)` returns
            a proposal for each row of points (n, dim), and `log(q(back) / q(forth))` of shape (n,).
        rng : int or numpy.random.Generator, optional
            The seed or the generator.
        init : array_like, Draws or Cloud, optional
            One start (dim,), one for each chain (chains, dim), or the draws or cloud of a nearby posterior under the
            same prior, which spare most of the warm-up.
        warmup : int, optional
            The number of draws that a chain spends on tuning. By default it is as many as the chains need.
        threads : int, optional
            The number of threads. By default it is all cores for a compiled loss or one with a `cost`, or else one.
        progress : bool, default False
            Whether to show a progress bar.
        out : ndarray, optional
            Shape (chains, draws, dim). A C-contiguous float64 array that receives the values.
        client : dask.distributed.Client, optional
            Runs the warmed-up chains on its workers.

        Returns
        -------
        Draws
            The draws. Their `diagnose()` says whether they can be trusted.

        Warns
        -----
        MixingWarning
            If the warm-up ends with chains that mix badly.
        """
        shape = (as_count("chains", chains, 1, MAX_CHAINS), as_count("draws", draws), self.prior.dim)
        check_memory("the draws", *shape)
        if out is not None:
            check_out(out, shape)
        warmup = None if warmup is None else as_count("warmup", warmup, 0)
        method = as_method(method)
        target = self._target(threads)
        self._check_past()
        with progress_bar(progress, "Warming up", None) as report:
            backend = Chains(target, method, chains, _as_init(init), as_generator(rng))
            backend.warm_up(warmup, report)
        with progress_bar(progress, "Sampling", chains * draws) as report:
            run = backend.run(np.empty(shape) if out is None else out, report, client)
        self._warn(backend.correlation, stacklevel=5)  # past the two frames of the decorator
        self._check_symmetry(run.values[:, -1])
        return Draws._of(backend, run, self._labels, (self.rate, self.loss))  # noqa: SLF001

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        """Warm up MCMC chains, and iterate over their draws without end.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed or the generator.

        Returns
        -------
        iterator of ndarray
            Shape (dim,). The draws. They are made in batches, and none is overwritten.
        """
        self._check_past()
        backend = Chains(self._target(None), "auto", _STREAM_CHAINS, None, as_generator(rng))
        backend.warm_up(None)
        self._warn(backend.correlation, stacklevel=3)

        def batches() -> Iterator[np.ndarray]:
            size = _FIRST_BATCH
            axis = None
            while True:
                values = backend.run(np.empty((_STREAM_CHAINS, size // _STREAM_CHAINS, self.prior.dim))).values
                if self.symmetric and axis is None:
                    axis = principal_axis(values)
                yield folded(values, axis).reshape(size, -1)
                size = min(2 * size, _LARGEST_BATCH)

        return chain.from_iterable(batches())

    def sample_smc(
        self, particles: int = 1024, *, rng: Seed = None, threads: int | None = None, progress: bool = False
    ) -> Cloud:
        """Temper particles from the prior to the posterior, by sequential Monte Carlo.

        This estimates the log evidence, and weighs separate modes. The prior must be proper.

        Parameters
        ----------
        particles : int, default 1024
            The number of particles, from 2 to 1,000,000.
        rng : int or numpy.random.Generator, optional
            The seed or the generator.
        threads : int, optional
            The number of threads. By default it is all cores for a compiled loss or one with a `cost`, or else one.
        progress : bool, default False
            Whether to show a progress bar.

        Returns
        -------
        Cloud
            The weighted particles, with their `log_evidence`.
        """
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
        return Cloud(population, self._labels, progress)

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
        energy = Energy(self.term)
        energy.refresh()
        return Target(self.prior, energy, usable_threads(self.term.loss, threads, as_threads(threads)))

    @staticmethod
    def _warn(correlation: float, stacklevel: int) -> None:
        if correlation > _MIXES_BADLY:
            advice = "Check diagnose() before you trust these draws"
            warnings.warn(f"the chains mix badly even after thinning. {advice}", MixingWarning, stacklevel=stacklevel)


def _as_init(init: Any) -> Any:
    """An earlier result as weighted points. Anything else stays as it is."""
    if not isinstance(init, Draws | Cloud):
        return init
    weights = init.weights if isinstance(init, Cloud) else np.ones(init.energy.size)
    return Init(init.values.reshape(len(weights), -1), weights, init.energy.ravel())


def posterior_of(population: Population) -> GibbsPosterior:
    """The target that a population follows."""
    terms = population.energy.terms
    if len(terms) == 1:
        posterior = GibbsPosterior(population.prior, terms[0].loss, terms[0].rate, symmetric=terms[0].symmetric)
    else:
        posterior = GibbsPosterior(population.prior, population.energy)
    posterior._population = population  # noqa: SLF001
    return posterior
