"""Every choice of a start and of a move, and every threshold behind one. The drivers only carry them out.

`starts` says how chains find the posterior, `for_chains` which move they then take, and `for_particles` which moves a
stage of SMC takes. Most choices rest on the acceptance rate of independence proposals from a fitted Student-t, which is
high if the posterior is nearly Gaussian in the prior's free coordinates. A proposal's *weight* is the posterior's
density over the t's. A law is *regular* if it has one mode and one scale, so that one step size serves everywhere.

The limits of what a move can do at all, such as the mixture's dimension, stand in that move's file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from samplers.checks import as_choice
from samplers.losses.conjugate import GaussianLaw, conjugate_law, gram_form
from samplers.losses.rows import RowLoss
from samplers.moves import components
from samplers.moves.approximation import Approximation, can_approximate, has_expansion
from samplers.moves.base import Move, Sample
from samplers.moves.cross_fitted import CrossFitted
from samplers.moves.ensemble import Ensemble
from samplers.moves.exact import Exact
from samplers.moves.fit import MAX_DENSE
from samplers.moves.hmc import HMC
from samplers.moves.independence import Independence
from samplers.moves.mixture import Mixture
from samplers.moves.own import OwnMove
from samplers.moves.pcn import PCN
from samplers.moves.slice import Slice
from samplers.moves.sparse import SparseMetropolis
from samplers.moves.surrogate import Surrogate
from samplers.moves.sweep import Sweep, rows_to_sweep
from samplers.moves.target import Target
from samplers.moves.truncated import TruncatedSlice
from samplers.priors.base import Prior
from samplers.starts.importance import Trial

MOVES: dict[str, Callable[[Target], Move]] = {
    "metropolis": PCN,
    "mixture": Mixture,
    "surrogate": Surrogate,
    "slice": Slice,
    "sweep": Sweep,
    "hmc": HMC,
    "emcee": Ensemble,
}

# Dimensions.
_VERY_FEW_DIMENSIONS = 5  # in which only a curved ridge keeps a fitted Student-t from an ample acceptance rate
_FEW_DIMENSIONS = 10  # in which random points still explore a law, and a Student-t still fits any regular one
MAX_FITTED_DIM = 64  # up to which a thousand points fit a covariance well enough to propose from
_MAX_NEWTON_DIM_WITH_GRADIENT = 200  # above it, HMC's own warm-up arrives sooner

# Starts.
_EXPENSIVE = 2e-5  # seconds a point, as the loss declares. A timed cost must not steer the draws
_MANY_SCREENED = 8192  # points, in few dimensions
_SOME_SCREENED = 1024  # in more dimensions, or where the loss is expensive or there is no mode to miss
_MOST_STARTS = 12  # of Newton's method. They find a basin that holds a quarter of the screened points
_HESSIAN_BUDGET = 1200  # evaluations for one iteration of all those starts
_TEMPERED_PARTICLES, _SWEPT_PARTICLES = 1024, 128  # sweeps need no fitted covariance, and so fewer
FIRST_TRIAL = 512  # independence proposals, which measure their acceptance rate to 0.03
LATER_TRIAL = 1536  # after a refit, and enough for the next one
TRIAL_OF_TAILS = 4096  # as many as a default run has draws
_MOST_REFITS = 8  # each reaches some twice as far into a tail as the last
_NEAR = 0.1  # the share of their ESS that an earlier result's points must keep, to stand for a new posterior
_FAR = 12.0  # nats: a change in energy with this spread takes about as many stages as starting from the prior
_MUCH_WIDER = 0.2  # if one stage can safely make less of a change, many would each miss a little of the new tails
_LEAST_GAIN = 1.1  # in the acceptance rate, for which a refit is worth its trial

# Acceptance rates of independence proposals.
_AMPLE = 0.55  # at which no other move is quicker, and no refit would gain much
_ENOUGH = 0.25  # at which only a move that knows the boundary is quicker
_HOPELESS = 0.03  # at which the fit has missed the law

# Moves.
_OUTLYING = 20.0  # times the median weight. A walker stays as much longer at such a point, in a tail that the t misses
_STICKY = 100.0  # times the median weight. Such a point would fill a few per cent of a run, however it is thinned
_NEARLY_EXACT = 1.0  # the variance of a surrogate's error, in nats, up to which even its far proposals are accepted
_LITTLE_THINNING = 2  # proposals a draw, which cost less than one step of the surrogate
_NEAR_BOUNDARY = 6.0  # standard deviations of one coordinate, from the mean
_MOST_UNEXPLAINED = 0.5  # the share of the energy's variance that it may miss, and still beat a random walk
_OVERFITTING = 0.15  # d^2 over the particles, from which moves fitted to them narrow a cloud by half a per cent
_FEW_ROWS = 4  # for each coordinate. With more, a sweep costs more than it gains on a gradient
_QUARTILES_APART = 1.1  # standard deviations, under the exponential law, which has the heaviest log-concave tail
_JUDGED_POINTS = 100  # fewer do not give the quartiles
_MIXTURE_FITS = 6  # in a stage. Each reaches a little further than the particles that it was fitted to
_MOST_SWEEPS, _MOST_TRAJECTORIES = 40, 20  # in a stage: several times what they take where they work at all
GOOD_WEIGHTS = 0.6  # the ESS's share from which fresh draws replace an online cloud, and last some rounds
_PARTICLES_A_DIMENSION = 4  # with fewer, a cloud does not fit a covariance well enough to propose from


@dataclass(frozen=True)
class Plan:
    """What a sampler did, and why. It is the `plan` of draws or of a cloud, and prints as sentences.

    Attributes
    ----------
    start : str
        How the chains or the particles started.
    move : str
        The name of the move that ran.
    reason : str
        Why that move was chosen.
    vectorised : bool
        Whether every loss ran in vector code, on 16 points at once.
    evaluation : str
        How the loss was evaluated.

    Examples
    --------
    >>> from samplers import Flat, GibbsPosterior, QuadraticLoss
    >>> plan = GibbsPosterior(Flat(1), QuadraticLoss([[1.0]], [0.0])).sample(rng=0).plan
    >>> plan.move, plan.reason
    ('exact', 'the posterior is Gaussian')
    """

    start: str
    move: str
    reason: str
    vectorised: bool
    evaluation: str

    def __str__(self) -> str:
        return f"Start: {self.start}.\nMove: {self.move}, since {self.reason}.\nLoss: {self.evaluation}."


class Choice(NamedTuple):
    move: Move
    reason: str
    # For chains:
    start: np.ndarray | None = None  # a point at which all walkers may start, if it makes no difference
    needs_warm_up: bool = True
    is_provisional: bool = False  # whether `after_window` may still replace it
    # For a stage of SMC:
    most_steps: int = 0  # if fewer than a random walk gets
    least_acceptance: float = 0.0  # of the first step, under which the move is given up
    takes_all_steps: bool = False  # however well mixed the particles seem


def as_method(method: Any) -> Any:
    """A name, or a user's own move."""
    if isinstance(method, str):
        return as_choice("method", method, ("auto", *MOVES))
    if isinstance(method, type):
        raise TypeError(f"method must be an instance, such as {method.__name__}(), and not the class itself")
    if not callable(getattr(method, "propose", None)):
        raise TypeError(f"method must be a name, or an object with propose(points, rng), not {method!r}")
    return method


# How chains start.


def starts(target: Target) -> list[str]:
    """The ways to start, of which the first that succeeds is taken. `mcmc/start.py` has them."""
    if must_temper(target):
        return ["tempering"]
    if target.prior.dim > (_MAX_NEWTON_DIM_WITH_GRADIENT if target.differentiable else MAX_DENSE):
        return ["screening"]
    # A convex risk in few dimensions is as a rule nearly Gaussian, unless a boundary binds.
    is_convex_risk = has_expansion(target.energy) and target.log_concave and not target.energy.symmetric
    if is_convex_risk and target.prior.linear_map is not None and target.prior.dim <= MAX_FITTED_DIM:
        return ["variational", "modes"]
    return ["modes"]


def must_temper(target: Target) -> bool:
    """A sparse prior has no coordinates to descend in, and a heavy-tailed one a mode for each set of large effects."""
    prior = target.prior
    return not prior.connected or (bool(prior.far_modes) and (prior.dim <= MAX_FITTED_DIM or _can_sweep(target)))


def ignores_init(target: Target) -> bool:
    """The only mode of a log-concave law is a better start than points that do not follow the law."""
    return target.log_concave and "modes" in starts(target)


def is_near(target: Target, ess: float, count: int, walkers: int) -> bool:
    """Whether so many earlier points, reweighted to this ESS, can give each walker a start and span every direction."""
    return ess >= max(_NEAR * count, walkers, 2 * target.prior.dim)


def screened_points(target: Target) -> int:
    is_worth_many = target.prior.dim <= _FEW_DIMENSIONS and not (target.log_concave or _is_expensive(target))
    return _MANY_SCREENED if is_worth_many else _SOME_SCREENED


def newton_starts(target: Target) -> int:
    if target.log_concave:
        return 1
    dim = target.prior.dim
    evaluations = 6 * dim if target.differentiable else dim * dim // 2  # 2 d gradients, each as costly as three losses
    return min(max(_HESSIAN_BUDGET // max(evaluations, 1), 1), _MOST_STARTS)


def is_worth_refitting(target: Target, trials: list[Trial]) -> bool:
    """Whether to fit the Student-t again, to its own weighted proposals. Where HMC is sure to work, once is enough."""
    most_refits = 1 if target.log_concave and target.differentiable else _MOST_REFITS
    if len(trials) > most_refits or target.prior.dim > MAX_FITTED_DIM:
        return False
    acceptance = trials[-1].acceptance
    # A low rate is too noisy to show that the refits have stopped gaining.
    has_stalled = len(trials) > 2 and follows_target(trials[-1]) and acceptance < _LEAST_GAIN * trials[-2].acceptance
    return 0 < acceptance < _AMPLE and not has_stalled


def must_try_tails(target: Target, trial: Trial) -> bool:
    """Before chains rely on proposals, a long trial looks for large weights in the tails, unless there can be none."""
    return trial.acceptance >= _ENOUGH and not trial.fit.frame.keeps_light_tails(target)


def misses_tails(trial: Trial) -> bool:
    return trial.largest_weight > _OUTLYING


def follows_target(trial: Trial) -> bool:
    """Whether its resampled proposals can stand for draws."""
    return trial.acceptance >= _ENOUGH / 2


def should_temper(target: Target, modes: int, trial: Trial) -> bool:
    """Whether the modes disagree or explain the law poorly, and tempering costs less than a long warm-up."""
    is_poor = trial.acceptance < _HOPELESS and not target.log_concave
    return target.prior.proper and target.prior.dim <= MAX_FITTED_DIM and (modes > 1 or is_poor)


def tempered_particles(target: Target) -> int:
    if _can_sweep(target):
        return _SWEPT_PARTICLES
    return _TEMPERED_PARTICLES // 4 if _is_expensive(target) else _TEMPERED_PARTICLES


# Which move the chains take.


def exact_law(target: Target, method: Any) -> GaussianLaw | None:
    """The posterior, if it is Gaussian and the user has asked for no move."""
    return conjugate_law(target.prior, target.energy) if method == "auto" else None


def without_start(target: Target, method: Any) -> Choice | None:
    """A move that needs no start near the posterior, if there is one."""
    if (law := exact_law(target, method)) is not None:
        return Choice(Exact(target, law), Exact.reason, start=law.mean)
    if method not in ("auto", "slice") or not target.prior.uniform:
        return None
    quadratic = gram_form(target.prior, target.energy)
    if quadratic is None or not quadratic.is_convex():
        return None
    return Choice(TruncatedSlice(target, quadratic), "a convex quadratic has slices in closed form in this boundary")


def named(target: Target, method: Any) -> Choice | None:
    """The move that the user asked for. It raises if that does not suit."""
    if not isinstance(method, str):
        return Choice(OwnMove(target, method), "you gave it")
    if method == "metropolis" and not target.prior.connected:
        return Choice(SparseMetropolis(target), "you named it", takes_all_steps=True)
    return None if method == "auto" else Choice(MOVES[method](target), "you named it")


def for_chains(sample: Sample, trial: Trial | None, modes: int, rng: np.random.Generator) -> Choice:
    """The quickest move that suits the law. `trial` is of independence proposals around its only mode, if any."""
    target = sample.target
    if (choice := _for_prior(target)) is not None:
        return choice
    acceptance = 0.0 if trial is None else trial.acceptance
    is_covered = modes == 1 and trial is not None and _covers_tails(target, trial)
    # In many dimensions, proposals fail even on a regular law. But under a prior with far modes that is no safe guess,
    # as long as a mixture can be fitted instead.
    has_excuse = target.prior.dim > (components.MAX_DIM if target.prior.far_modes else _FEW_DIMENSIONS)
    may_be_regular = modes == 1 and (target.log_concave or is_covered or has_excuse)

    if is_covered and acceptance >= _AMPLE and not _is_slowed_by_boundary(sample, trial):
        choice = _independence(target, acceptance)
    elif may_be_regular and (surrogate := _close_surrogate(sample, rng)) is not None:
        choice = surrogate
    elif is_covered:
        choice = _independence(target, acceptance)
    elif target.differentiable and (may_be_regular or not _can_fit_mixture(target)):
        choice = Choice(HMC(target), "the loss has a gradient, and independence proposals do not suit the law")
    elif may_be_regular and target.prior.dim <= MAX_DENSE and not target.prior.hides_mass:
        choice = Choice(PCN(target), "the loss has no gradient, and independence proposals are rarely accepted")
    else:
        return _for_irregular_law(target, "one Student-t does not cover the law")
    return choice._replace(is_provisional=not target.log_concave)


def after_window(move: Move, sample: Sample, diverged: bool) -> Choice | None:
    """Another move for a provisional one, if the last window of steps in the warm-up shows the need."""
    if diverged:
        return _for_irregular_law(sample.target, "HMC diverged")
    if isinstance(move, Surrogate) and not _is_close(move.approximation):
        return _for_irregular_law(sample.target, "a quadratic approximates the loss only near its mode")
    if not isinstance(move, HMC) and _has_heavy_tails(sample.points):
        return _for_irregular_law(sample.target, "the law has heavy tails")
    return None


def _covers_tails(target: Target, trial: Trial) -> bool:
    """Whether independence proposals can be relied on. The more are accepted, the larger a weight is put up with."""
    if trial.acceptance >= _AMPLE:
        return trial.largest_weight < _STICKY
    may_be_ridge = target.prior.dim <= _VERY_FEW_DIMENSIONS and not target.log_concave
    return trial.acceptance >= _ENOUGH and not (may_be_ridge or misses_tails(trial))


def _is_slowed_by_boundary(sample: Sample, trial: Trial | None) -> bool:
    """Whether proposals need much thinning near a boundary. The surrogate is then some three times as quick."""
    prior, points = sample.target.prior, sample.points
    if trial is None or trial.thin <= _LITTLE_THINNING or not prior.uniform:
        return False
    return bool(prior.room(points.mean(axis=0), np.diag(points.std(axis=0) + 1e-300)).min() < _NEAR_BOUNDARY)


def _independence(target: Target, acceptance: float) -> Choice:
    """The trial has tuned the proposals, and its resample follows the target already."""
    reason = f"{acceptance:.0%} of independence proposals are accepted"
    return Choice(Independence(target), reason, needs_warm_up=False)


def _for_irregular_law(target: Target, reason: str) -> Choice:
    """These two adapt to the local scale."""
    return Choice(Mixture(target) if _can_fit_mixture(target) else Slice(target), reason)


# How particles reach a new target, and which moves they take.


class StageProgress(Protocol):
    """Resampled particles, and how the moves so far have fared. The driver updates it after each move that it makes.

    The plan writes what only it can know: `step_size`, `is_irregular`, and that particles are not `mixed` after all.
    """

    sample: Sample
    step_size: float  # of the last pCN steps, which the next stage starts with
    mixed: bool
    drifted: bool  # whether the last move changed the energies by more than chance does
    is_irregular: bool  # whether one Student-t failed to cover the law
    is_capped: bool  # whether `max_moves` is set, which trades accuracy for time
    is_final: bool  # whether the cloud is the result. Its tails then matter, which mix long after its bulk


def restarts_from_prior(change: np.ndarray, safe_advance: float) -> bool:
    """Whether a new target is reached sooner, or more exactly, from the prior than by this change in the energies.

    `safe_advance` is the share of the change that one stage may make without outrunning the particles' tails.
    """
    return not len(change) or change.std() > _FAR or safe_advance < _MUCH_WIDER


def tries_sites(prior_has_sites: bool, loss: Any, method: Any, max_moves: int | None) -> bool:
    """Whether online rounds start on sites. A user's loss keeps them for as long as it is convex on every row."""
    may_be_convex = isinstance(loss, RowLoss) and (loss.convex or loss.loss.function is not None)
    return prior_has_sites and may_be_convex and method == "auto" and max_moves is None


def renews_in_kernel(prior: Prior, particles: int, method: Any) -> bool:
    """Whether an online round first tries its own compiled moves, which are three times as quick as these."""
    can_fit = prior.dim <= min(MAX_FITTED_DIM, particles / _PARTICLES_A_DIMENSION)
    return can_fit and prior.free_map is not None and method == "auto"


def for_particles(stage: StageProgress, method: Any, rng: np.random.Generator) -> Iterator[Choice]:
    """Moves to make in turn. Each is chosen after the one before has run."""
    target = stage.sample.target
    if (only := without_start(target, method) or named(target, method)) is not None:
        yield only
        return
    if (by_prior := _for_prior(target)) is not None:
        yield by_prior
        if stage.mixed or not (target.prior.connected and _can_fit_mixture(target)):
            return
    elif _has_few_rows(target):
        yield Choice(Sweep(target), "the rows are few for the dimension", most_steps=_MOST_SWEEPS // 4)
        if stage.mixed:
            return
    yield from _for_bulk(stage, rng)
    if not (target.log_concave or stage.is_capped):
        yield from _for_tails(stage, rng)


def _for_bulk(stage: StageProgress, rng: np.random.Generator) -> Iterator[Choice]:
    """pCN steps, unless another move is eligible and does better.

    In that case pCN starts with its longest step, which is an independence proposal, and is given up if few of those
    are accepted. It is taken up again if the other moves turn out not to suit either.
    """
    target, reason = stage.sample.target, "one Student-t fits the particles"
    overfits = target.prior.dim**2 > _OVERFITTING * len(stage.sample.points) and not stage.is_capped
    walk = CrossFitted(target) if overfits else PCN(target)
    if stage.is_capped or not (target.differentiable or can_approximate(target)):
        walk.step_size = stage.step_size
        yield Choice(walk, reason)
    else:
        yield Choice(walk, reason, least_acceptance=_AMPLE if overfits else _ENOUGH)
        if not stage.mixed:
            choice = _close_surrogate(stage.sample, rng)
            if choice is None and target.differentiable and (target.log_concave or not _can_fit_mixture(target)):
                choice = Choice(
                    HMC(target), "independence proposals are rarely accepted", most_steps=_MOST_TRAJECTORIES
                )
            yield choice or Choice(walk, reason)
    stage.step_size = walk.step_size


def _for_tails(stage: StageProgress, rng: np.random.Generator) -> Iterator[Choice]:
    """Where one Student-t does not cover the law, a mixture is fitted and run until the energy stops drifting."""
    target = stage.sample.target
    if not _can_fit_mixture(target):
        # No move here reaches a mode that lies far out in one coordinate.
        stage.mixed &= not (target.prior.hides_mass and _has_heavy_tails(stage.sample.points))
        return
    if not target.prior.far_modes and stage.mixed and _covers_particles(stage.sample, rng):
        return
    mixture, most_steps = Mixture(target), 10 + 2 * target.prior.dim  # each coordinate is then redrawn a few times
    choice = Choice(mixture, "one Student-t does not cover the law", most_steps=most_steps)
    stage.is_irregular, has_settled = True, False
    for _ in range(_MIXTURE_FITS):
        yield choice._replace(takes_all_steps=stage.is_final)
        has_settled = has_settled or not stage.drifted
        needs_every_fit = stage.is_final and (mixture.size > 1 or target.prior.far_modes)
        if has_settled and stage.mixed and not needs_every_fit:
            break
    stage.mixed &= has_settled


def _has_few_rows(target: Target) -> bool:
    losses = [term.loss for term in target.energy.terms]
    if _can_fit_mixture(target) or target.energy.symmetric or not all(isinstance(loss, RowLoss) for loss in losses):
        return False
    return sum(len(loss.table.values) for loss in losses) <= _FEW_ROWS * target.prior.dim and _can_sweep(target)


def _covers_particles(sample: Sample, rng: np.random.Generator) -> bool:
    """False if the tails are heavy, or if the Student-t is far too thin at some particle.

    Even under a Gaussian, the log weights spread further in more dimensions. So the limit on the largest is raised by
    their standard deviation, times the dimension over _FEW_DIMENSIONS. That deviation is measured below the median,
    where no missed tail can inflate it.
    """
    walk = PCN(sample.target)
    walk.tune(sample, rng)
    walk.start(sample.points, sample.energy, rng)
    log_weights = walk.log_weights()
    one_deviation_below, median = np.quantile(log_weights, [0.16, 0.5])
    usual = (median - one_deviation_below) * sample.target.prior.dim / _FEW_DIMENSIONS
    return bool(log_weights.max() - median < np.log(_OUTLYING) + usual) and not _has_heavy_tails(walk.points)


# What chains and particles share.


def _for_prior(target: Target) -> Choice | None:
    """A sparse or heavy-tailed prior has moves that take a coefficient in or out at once."""
    if target.prior.needs_sweep and _can_sweep(target):
        return Choice(Sweep(target), "the prior has its own sweep for a linear model", most_steps=_MOST_SWEEPS)
    if not target.prior.connected:
        # A support changes too rarely for a correlation to say when it has mixed.
        return Choice(SparseMetropolis(target), "the prior's coordinates can be exactly 0", takes_all_steps=True)
    return None


def _close_surrogate(sample: Sample, rng: np.random.Generator) -> Choice | None:
    """Against a boundary it beats every other move, if a quadratic explains the energy. In many dimensions HMC wins."""
    target = sample.target
    if not can_approximate(target) or (target.differentiable and target.prior.dim > MAX_FITTED_DIM):
        return None
    move = Surrogate(target)
    move.tune(sample, rng)
    has_no_rival = not (target.differentiable or _can_fit_mixture(target))  # but for a random walk
    if move.approximation.residual_variance < _NEARLY_EXACT or (_is_close(move.approximation) and has_no_rival):
        return Choice(move, "a quadratic approximates the loss well, and proposals from it stay inside the constraint")
    return None


def _is_close(approximation: Approximation) -> bool:
    return approximation.residual_variance < max(_MOST_UNEXPLAINED * approximation.energy_variance, _NEARLY_EXACT)


def _can_sweep(target: Target) -> bool:
    return rows_to_sweep(target.prior, target.energy) is not None


def _can_fit_mixture(target: Target) -> bool:
    return target.prior.dim <= components.MAX_DIM


def _is_expensive(target: Target) -> bool:
    return target.energy.declared_cost >= _EXPENSIVE


def _has_heavy_tails(points: np.ndarray) -> bool:
    """A log-concave law has at most the mass exp(1 - t) beyond t standard deviations (Lovasz and Vempala 2007)."""
    if len(points) < _JUDGED_POINTS:
        return False
    lowest, lower, median, upper, highest = np.sort(points, axis=0)[np.arange(5) * (len(points) - 1) // 4]
    furthest = np.maximum(highest - median, median - lowest)
    return bool((furthest > (1 + np.log(points.size)) * (upper - lower) / _QUARTILES_APART).any())
