"""A posterior that moves: online EWA under any losses."""

import copy
from typing import Any

import numpy as np

from samplers.calls.function import FunctionLoss
from samplers.checks import Seed, as_count, as_discount, as_generator, as_positive, as_threads
from samplers.kernels.random import new_streams
from samplers.losses.autodiff import BoundLoss
from samplers.losses.energy import Term, make_term
from samplers.losses.rounds import RoundsLoss
from samplers.losses.table import TableLoss, fits_in_weights
from samplers.moves.registry import as_method
from samplers.online.engine import Engine
from samplers.online.particles.tracker import Tracker
from samplers.online.settings import Settings
from samplers.posterior import GibbsPosterior, posterior_of
from samplers.priors.base import Prior, as_prior
from samplers.results.cloud import Cloud
from samplers.smc.change import Effort
from samplers.smc.population import Population
from samplers.smc.weights import pick


class SMC:
    """Online EWA under any losses, by sequential Monte Carlo.

    After t updates the weighted particles follow the law proportional to::

        exp(-sum_s discount**(t - s) * rate_s * loss_s(x)) * prior(dx)

    Moving the particles replays every past loss, so each must stay a fixed function of x. That happens ever more
    rarely, and losses of one kind merge into one. The particles follow a change of leader, as the exact law does. While
    every loss is an `EmpiricalRisk` with one `Loss`, the rounds are those of `OnlineEWA`. An update that fails, or that
    Ctrl-C stops, changes nothing.

    Parameters
    ----------
    prior : Prior
        A proper prior.
    particles : int, default 1024
        The number of particles, from 2 to 1,000,000.
    rng : int or numpy.random.Generator, optional
        The seed or the generator.
    threads : int, optional
        The number of threads. By default it is all cores.
    max_moves : int, optional
        A cap on the MCMC steps of a tempering stage, which trades accuracy for time.
    discount : float, default 1.0
        The share of the past that each round keeps, above 0 and at most 1.
    method : str or object, default "auto"
        The move, as in `GibbsPosterior.sample`.

    Attributes
    ----------
    prior : Prior
        The prior.

    Examples
    --------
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
        discount: float = 1.0,
        method: Any = "auto",
    ) -> None:
        self.prior = as_prior(prior)
        max_moves = None if max_moves is None else as_count("max_moves", max_moves)
        self._effort = Effort(as_threads(threads), max_moves, method=as_method(method))
        self._discount = as_discount(discount)
        generator = as_generator(rng)
        population = Population.from_prior(prior, particles, generator)
        self._inside = population.particles.points[0].copy()  # any point of the support
        # While all losses are rows of one table, the compiled engine carries the law.
        self._state: Tracker | Engine = Tracker(population)
        self._draws = new_streams(generator, 1)

    @property
    def cloud(self) -> Cloud:
        """The present law, as a `Cloud` that later updates do not change."""
        return Cloud(self._population())

    @property
    def posterior(self) -> GibbsPosterior:
        """The present target, as a `GibbsPosterior` for MCMC and diagnostics."""
        return posterior_of(self._population())

    @property
    def rounds(self) -> int:
        """How many calls of `update` and `retarget` have taken effect."""
        state = self._state
        return state.population.rounds if isinstance(state, Tracker) else int(state.rounds(0))

    def draw(self) -> np.ndarray:
        """Draw one point from the present law. Drawing does not change later updates.

        Returns
        -------
        ndarray
            Shape (dim,). The draw.
        """
        state = self._state
        if isinstance(state, Tracker):
            particles = state.population.particles
            return particles.points[pick(particles.log_weights, self._draws[0])].copy()
        with state.lock:
            return state.draw_one(0)

    def update(self, loss: Any, rate: float = 1.0, *, data: Any = None) -> None:
        """Discount the past losses, and multiply the target by `exp(-rate * loss)`.

        Parameters
        ----------
        loss : callable, QuadraticLoss, EmpiricalRisk or object
            This round's loss, as in `GibbsPosterior`. It must stay a fixed function of x.
        rate : float, default 1.0
            The factor on this loss, at least 0.
        data : object, optional
            The second argument of a loss that is a function. It is copied, so its buffer may be used again.
        """
        term = self._term(loss, rate, data)
        engine = self._engine_for(term)
        if engine is None:
            self._state = self._tracker().updated(term, self._effort, self._discount)
            return
        with engine.lock:
            engine.learn(0, term.loss.table.values, 1.0)
            engine.check_lanes()
        self._state = engine

    def retarget(self, posterior: GibbsPosterior) -> None:
        """Temper from the present target to another, which replaces all past losses. No discount applies.

        It starts from the prior instead if the new target is far away or much wider, or may allow forbidden points.

        Parameters
        ----------
        posterior : GibbsPosterior
            The new target, which must have the same prior.
        """
        if getattr(posterior, "prior", None) != self.prior:
            raise ValueError(f"retarget needs a GibbsPosterior with the same prior, {self.prior!r}")
        self._state = self._tracker().retargeted(_with_own_data(posterior.term, self.prior), self._effort)

    def __copy__(self) -> "SMC":
        twin = object.__new__(type(self))
        state = self._state
        twin.__setstate__(vars(self) | {"_state": state if isinstance(state, Tracker) else state.copy()})
        return twin

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """An engine draws from the same stream as the general loop does before and after it."""
        state = attributes["_state"]
        vars(self).update(
            attributes, _draws=state.draw_streams if isinstance(state, Engine) else attributes["_draws"].copy()
        )

    def _population(self) -> Any:
        state = self._state
        if isinstance(state, Tracker):
            return state.population
        with state.lock:
            return state.population(0)

    def _tracker(self) -> Tracker:
        state = self._state
        if isinstance(state, Tracker):
            return state
        with state.lock:
            return state.tracker(0)

    def _engine_for(self, term: Term) -> Engine | None:
        """The engine that can take this term, if the past and the term are rows of one compiled loss."""
        state = self._state
        loss = term.loss
        if not isinstance(loss, TableLoss) or term.rate != 1:
            return None
        if isinstance(state, Engine):
            return state if state.settings.loss.kind == loss.kind else None
        past = state.population.energy.terms
        fits = all(getattr(old.loss, "kind", None) == loss.kind and fits_in_weights(old.rate) for old in past)
        if len(past) > 1 or not fits:
            return None
        count = len(state.population.particles.points)
        return Engine.from_tracker(Settings(self.prior, loss, count, self._discount, self._effort), state, self._draws)

    def _term(self, loss: Any, rate: float, data: Any) -> Term:
        if data is None:
            return make_term(self.prior, loss, rate)
        if fits_in_weights(as_positive("rate", rate, zero=True)):  # at the rate 0, +inf must still forbid a point
            one_round = RoundsLoss.of(loss, data, float(rate), self._inside)
            if one_round is not None:
                return Term(one_round, 1.0, False)
        return make_term(self.prior, loss, rate, copy.deepcopy(data))


def _with_own_data(term: Term, prior: Prior) -> Term:
    loss = term.loss
    if isinstance(loss, BoundLoss):
        return term._replace(loss=BoundLoss(loss.loss, copy.deepcopy(loss.data), prior))
    if not isinstance(loss, FunctionLoss) or loss.data is None:
        return term
    return term._replace(loss=FunctionLoss(loss.function, copy.deepcopy(loss.data), loss.gradient))
