"""A posterior that moves."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from samplers.checks import MAX_PARTICLES, Seed, as_count, as_generator, as_threads, check_room
from samplers.kernels.random import new_stream
from samplers.losses.calls import FunctionLoss
from samplers.losses.energy import Energy, Term, make_term, term_energy
from samplers.moves.shape import Shape
from samplers.priors.laws import Prior, as_prior
from samplers.results.cloud import Cloud
from samplers.smc.tempering import Change, Particles, Stage, from_prior, safe_advance, temper
from samplers.smc.weights import resample

if TYPE_CHECKING:
    from samplers.posterior import GibbsPosterior

_FAR = 12.0  # a change in energy with this spread takes about as many stages as starting from the prior
_MUCH_WIDER = 0.2  # each stage towards a wider law misses a little of its tails, so many such stages are avoided


class SMC:
    """Weighted particles that follow exp(-sum of rate * loss) * prior as losses arrive: online EWA.

    Moving the particles replays every past loss, so each must stay a fixed function of x. That happens ever more
    rarely, and quadratic losses merge into one. `max_moves` caps the Metropolis steps of a stage, to trade accuracy
    for time. An update that fails changes nothing.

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
        self.prior, self._threads = as_prior(prior), as_threads(threads)
        self._max_moves = None if max_moves is None else as_count("max_moves", max_moves)
        check_room("the particles", 8, as_count("particles", particles, 2, MAX_PARTICLES), prior.dim)
        generator = as_generator(rng)
        self._particles, self._draws = from_prior(prior, particles, generator), new_stream(generator)
        self._energy = Energy()
        self._stages: list[Stage] = []
        self._on_level: Callable[[float], None] | None = None

    @property
    def cloud(self) -> Cloud:
        """The present particles. Later updates do not change the cloud that is returned."""
        points, log_weights, _, log_evidence, *_ = self._particles
        return Cloud(points, np.exp(log_weights), log_evidence, self._energy.symmetric, tuple(self._stages))

    @property
    def posterior(self) -> "GibbsPosterior":
        """The present target, for MCMC and diagnostics."""
        from samplers.posterior import GibbsPosterior

        terms = self._energy.terms
        if len(terms) == 1:
            return GibbsPosterior(self.prior, terms[0].loss, terms[0].rate, symmetric=terms[0].symmetric)
        return GibbsPosterior(self.prior, self._energy)

    def draw(self) -> np.ndarray:
        """One particle, chosen by weight. Drawing does not disturb later updates."""
        return self._particles.points[resample(np.exp(self._particles.log_weights), 1, self._draws)[0]].copy()

    def update(self, loss: Any, rate: float = 1.0, *, data: Any = None) -> None:
        """Multiply the target by exp(-rate * loss). `data` is copied, so its buffer may be used again."""
        term = make_term(self.prior, loss, rate, copy.deepcopy(data))
        first = term_energy(term, self._particles.points, self._threads)
        change = Change(self._energy, Energy(term), False, self._threads, self._max_moves, self._check_history)
        self._temper(self._particles, first, change, self._energy.plus(term))

    def retarget(self, posterior: "GibbsPosterior") -> None:
        """Temper from the present target to `posterior`, which has the same prior.

        It starts from the prior instead if the new target is far away or much wider, or may allow forbidden points.
        """
        if getattr(posterior, "prior", None) != self.prior:
            raise ValueError(f"retarget needs a GibbsPosterior with the same prior, {self.prior!r}")
        old, new, particles = self._energy, Energy(_frozen(posterior._term)), self._particles
        first = new.evaluate_many(particles.points, self._threads)
        if old.terms:
            alive = np.isfinite(first) & np.isfinite(particles.log_weights)
            first[alive] -= particles.energy[alive]
            far = not alive.any() or first[alive].std() > _FAR or safe_advance(first[alive]) < _MUCH_WIDER
            if far or particles.met_forbidden:
                rng = np.random.default_rng(particles.stream.ravel())
                old, particles = Energy(), from_prior(self.prior, len(first), rng)
                first = new.evaluate_many(particles.points, self._threads)
        self._temper(particles, first, Change(old, new, True, self._threads, self._max_moves, self._on_level), new)

    def _temper(self, particles: Particles, first: np.ndarray, change: Change, energy: Energy) -> None:
        self._particles, self._stages, self._energy = *temper(self.prior._geometry, particles, first, change), energy

    def _check_history(self, level: float) -> None:
        """Catch a past loss that has changed, as a lambda does that reads a loop's variable."""
        if any(isinstance(term.loss, FunctionLoss) for term in self._energy.terms):
            k = int(self._particles.log_weights.argmax())
            then, now = self._particles.energy[k], self._energy.evaluate_many(self._particles.points[k : k + 1])[0]
            if abs(now - then) > 1e-3 + 1e-6 * abs(then):
                raise ValueError(
                    f"the past losses summed to {then:.6g} at a particle, and now to {now:.6g}. Each must stay a fixed "
                    "function of x: pass what changes from round to round as data="
                )


def _frozen(term: Term) -> Term:
    """The term with its own copy of the user's data."""
    if not isinstance(term.loss, FunctionLoss) or term.loss.data is None:
        return term
    return term._replace(loss=FunctionLoss(term.loss.function, copy.deepcopy(term.loss.data), term.loss.gradient))


def smc_state(smc: SMC) -> dict[str, Any]:
    """All of an SMC's state but its prior and losses, as numbers and arrays."""
    return {**smc._particles._asdict(), "shape": smc._particles.shape._asdict(), "draws": smc._draws.copy()}


def restore_smc(smc: SMC, state: dict[str, Any], losses: list[Any]) -> None:
    """Put a new SMC into a saved state, whose target was the sum of these losses."""
    state = dict(state)
    smc._draws, shape = state.pop("draws"), Shape(**state.pop("shape"))
    smc._particles = Particles(shape=shape, **state)
    smc._energy = Energy(*(make_term(smc.prior, loss, 1.0) for loss in losses))


def smc_losses(smc: SMC) -> list[Any]:
    """The losses that make up the present target, after merging."""
    return [term.loss for term in smc._energy.terms]


def smc_particles(smc: SMC) -> tuple[np.ndarray, np.ndarray]:
    """The points, not folded and not copied, and their log weights."""
    return smc._particles.points, smc._particles.log_weights
