"""A posterior that moves."""

import copy
from typing import Any

import numpy as np

from samplers.checks import Seed, as_count, as_generator, as_positive, as_threads
from samplers.kernels.random import new_stream
from samplers.losses.energy import Term, make_term
from samplers.losses.function import FunctionLoss
from samplers.losses.rounds import RoundsLoss
from samplers.posterior import GibbsPosterior, posterior_of
from samplers.priors.base import Prior, as_prior
from samplers.results.cloud import Cloud
from samplers.smc.change import Effort
from samplers.smc.population import Population
from samplers.smc.weights import pick


class SMC:
    """Weighted particles that follow exp(-sum of rate * loss) * prior as losses arrive: online EWA.

    Moving the particles replays every past loss, so each must stay a fixed function of x. That happens ever more
    rarely, and losses of one kind merge into one. `max_moves` caps the Metropolis steps of a stage, to trade accuracy
    for time. An update that fails, or that Ctrl-C stops, changes nothing.

    >>> from samplers import L1Ball, QuadraticLoss
    >>> smc = SMC(L1Ball(2), rng=0)
    >>> for _ in range(200):
    ...     smc.update(QuadraticLoss(np.eye(2), [0.5, 0.2]), rate=5.0)
    >>> smc.cloud.mean().round(1)
    array([0.5, 0.2])
    """

    def __init__(
        self,
        prior: Prior,
        particles: int = 1024,
        *,
        rng: Seed = None,
        threads: int | None = None,
        max_moves: int | None = None,
    ) -> None:
        self.prior = as_prior(prior)
        self._effort = Effort(as_threads(threads), None if max_moves is None else as_count("max_moves", max_moves))
        generator = as_generator(rng)
        self._population = Population.from_prior(prior, particles, generator)
        self._draws = new_stream(generator)

    @property
    def cloud(self) -> Cloud:
        """The present particles. Later updates do not change the cloud that is returned."""
        return self._population.cloud

    @property
    def posterior(self) -> GibbsPosterior:
        """The present target, for MCMC and diagnostics."""
        return posterior_of(self._population)

    @property
    def rounds(self) -> int:
        """How many calls of `update` and `retarget` have taken effect."""
        return self._population.rounds

    def draw(self) -> np.ndarray:
        """One particle, chosen by weight. Drawing does not disturb later updates."""
        particles = self._population.particles
        return particles.points[pick(particles.log_weights, self._draws)].copy()

    def update(self, loss: Any, rate: float = 1.0, *, data: Any = None) -> None:
        """Multiply the target by exp(-rate * loss). `data` is copied, so its buffer may be used again."""
        self._population = self._population.updated(self._term(loss, rate, data), self._effort)

    def retarget(self, posterior: GibbsPosterior) -> None:
        """Temper from the present target to `posterior`, which has the same prior.

        It starts from the prior instead if the new target is far away or much wider, or may allow forbidden points.
        """
        if getattr(posterior, "prior", None) != self.prior:
            raise ValueError(f"retarget needs a GibbsPosterior with the same prior, {self.prior!r}")
        self._population = self._population.retargeted(_with_own_data(posterior.term), self._effort)

    def __copy__(self) -> "SMC":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _draws=self._draws.copy())
        return twin

    def _term(self, loss: Any, rate: float, data: Any) -> Term:
        if data is None:
            return make_term(self.prior, loss, rate)
        if as_positive("rate", rate, zero=True):  # at the rate 0, +inf must still forbid a point
            one_round = RoundsLoss.of(loss, data, float(rate), self._population.particles.points[0])
            if one_round is not None:
                return Term(one_round, 1.0, False)
        return make_term(self.prior, loss, rate, copy.deepcopy(data))


def _with_own_data(term: Term) -> Term:
    loss = term.loss
    if not isinstance(loss, FunctionLoss) or loss.data is None:
        return term
    return term._replace(loss=FunctionLoss(loss.function, copy.deepcopy(loss.data), loss.gradient))
