"""The Gibbs posterior, exp(-rate * loss(x)) * prior(dx)."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import Seed, as_count, as_generator, as_threads, check_room
from samplers.losses.calls import FunctionLoss
from samplers.losses.energy import Energy, make_term
from samplers.mcmc.methods import make_chains
from samplers.priors.geometry import GAUSSIAN, SPARSE
from samplers.priors.laws import Prior, as_prior, check_out
from samplers.progress import progress_bar
from samplers.results.cloud import Cloud, fold
from samplers.results.draws import Draws
from samplers.smc.online import SMC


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
        self._loss, self._term = loss, make_term(prior, loss, rate, data, gradient, symmetric)
        self.names = tuple(f"x{j}" for j in range(prior.dim)) if names is None else tuple(map(str, names))
        if len(set(self.names)) != prior.dim or len(self.names) != prior.dim:
            raise ValueError(f"names must be {prior.dim} different names, one for each coordinate, not {names!r}")

    @property
    def loss(self) -> Any:
        return self._loss

    @property
    def rate(self) -> float:
        return self._term.rate

    @property
    def symmetric(self) -> bool:
        return self._term.symmetric

    def sample(
        self,
        draws: int = 1000,
        *,
        chains: int = 4,
        method: str = "auto",
        rng: Seed = None,
        init: ArrayLike | None = None,
        warmup: int | None = None,
        threads: int | None = None,
        progress: bool = False,
        out: np.ndarray | None = None,
        client: Any = None,
    ) -> Draws:
        """Run MCMC chains that start, tune and thin themselves. Ask the result to `diagnose()` itself.

        `method` is "auto", "metropolis", "slice", "hmc" or "emcee". `init` is one start, or one for each chain.
        `warmup` is the number of draws a chain spends on tuning; by default, as many as it needs. `out`, of shape
        (chains, draws, dim), receives the values. A `dask.distributed` client runs the warmed-up chains on its workers.
        """
        shape = (as_count("chains", chains, 1, 4096), as_count("draws", draws), self.prior.dim)
        check_room("the draws", *shape)
        if out is not None:
            check_out(out, shape)
        warmup = None if warmup is None else as_count("warmup", warmup, 0)
        count = self._threads(threads)
        with progress_bar(progress, "Sampling", chains * draws) as report:
            backend = make_chains(self.prior, self._term, method, chains, init, as_generator(rng), count)
            backend.warm_up(warmup, count)
            values = np.empty(shape) if out is None else out
            energy = backend.run(values, count, report, client)
        self._warn(backend.correlation)
        kind, _, roots, centre = self.prior._geometry
        log_prior = -0.5 * (((values - centre) * roots) ** 2).sum(axis=2) if kind == GAUSSIAN else 0.0
        values = fold(values) if self.symmetric else values
        return Draws(values, energy, self.names, backend.name, backend.thin, log_prior, kind == SPARSE)

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        """An endless iterator over the thinned states of one warmed-up chain, made in batches and never overwritten."""
        backend = make_chains(self.prior, self._term, "auto", 1, None, as_generator(rng), self._threads(None))
        backend.window *= 4
        backend.warm_up(None, 1)
        self._warn(backend.correlation)

        def batches() -> Iterator[np.ndarray]:
            size, axis = 256, None
            while True:
                values = np.empty((1, size, self.prior.dim))
                backend.run(values, 1, lambda done: None)
                if self.symmetric:
                    axis = fold(values).mean(axis=(0, 1)) if axis is None else axis
                    values[values @ axis < 0] *= -1
                yield values[0]
                size = min(2 * size, 4096)

        return chain.from_iterable(batches())

    def sample_smc(
        self, particles: int = 1024, *, rng: Seed = None, threads: int | None = None, progress: bool = False
    ) -> Cloud:
        """Temper particles from the prior. The cloud has the log evidence, and weighs separate modes."""
        smc = SMC(self.prior, particles, rng=rng, threads=threads)
        with progress_bar(progress, "Tempering", 1.0) as report:
            levels = [0.0]

            def on_level(level: float) -> None:
                report(level - levels[-1])
                levels.append(level)

            smc._on_level = on_level
            smc.retarget(self)
            on_level(1.0)
        return smc.cloud

    def _threads(self, threads: int | None) -> int:
        """All cores by default, but one for a loss that may hold the GIL or not be thread-safe."""
        terms = self._term.loss.terms if isinstance(self._term.loss, Energy) else (self._term,)
        safe = all(
            term.loss.native is not None
            if isinstance(term.loss, FunctionLoss)
            else getattr(term.loss, "cost", None) is not None
            for term in terms
        )
        return as_threads(threads) if safe or threads is not None else 1

    @staticmethod
    def _warn(correlation: float) -> None:
        if correlation > 0.9:
            advice = "Check diagnose() before you trust these draws"
            warnings.warn(f"the chains mix badly even after thinning. {advice}", MixingWarning, stacklevel=3)
