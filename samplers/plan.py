"""Every choice of a start and of a move, and every threshold behind one. The drivers only carry them out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from samplers.checks import as_choice
from samplers.losses.conjugate import gram_form
from samplers.losses.rows import RowLoss
from samplers.moves import components
from samplers.moves.approximation import can_approximate, has_expansion
from samplers.moves.base import Move, Sample
from samplers.moves.cross_fitted import CrossFitted
from samplers.moves.ensemble import Ensemble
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

# Starts.
_FEW_DIMENSIONS = 10  # in which random points can still find a basin that holds a thousandth of the prior
_MANY_SCREENED = 8192  # points, in so few dimensions
_SOME_SCREENED = 1024  # in more, or for an expensive loss
_FEW_SCREENED = 128  # where no mode can be missed
_EXPENSIVE = 2e-5  # seconds a point, as the loss declares. A timed cost must not steer the draws
_MOST_STARTS = 12  # of Newton's method. They find a basin that holds a quarter of the screened points
_HESSIAN_BUDGET = 1200  # evaluations for one iteration of all those starts
_MAX_NEWTON_DIM_WITH_GRADIENT = 200  # above it, HMC's own warm-up arrives sooner
_MAX_TEMPERED_DIM = 64  # above it, tempering a population costs more than a long warm-up
_TEMPERED_PARTICLES, _SWEPT_PARTICLES = 1024, 128  # sweeps need no fitted covariance, and so fewer
_FIRST_TRIAL, _LATER_TRIAL, _TRIAL_OF_TAILS = 512, 1536, 4096  # proposals. The first measures acceptance to 0.03
_MOST_REFITS, _MOST_FULL_TRIALS = 8, 2

# Acceptance rates of independence proposals.
_AMPLE = 0.55  # at which no other move is quicker, and no refit would gain much
_ENOUGH = 0.25  # at which only a move that knows the boundary is quicker
_HOPELESS = 0.03  # at which the resampled proposals no longer follow the target

# Moves.
_OUTLYING = 20.0  # a weight this far above the median holds a walker so much longer, and marks tails that the t misses
_STICKY = 100.0  # and one this far above it holds a few per cent of a whole trial, which no thinning makes good
_NEARLY_EXACT = 1.0  # the variance of a surrogate's error, in nats, up to which most of its longest runs are accepted
_NEAR_BOUNDARY = 6.0  # standard deviations of one coordinate, from the mean
_OVERFITTING = 0.15  # d^2 over the particles, from which moves fitted to them narrow a cloud by half a per cent
_FEW_ROWS = 4  # for each coordinate. With more, a sweep costs more than it gains on a gradient
_QUARTILES_APART = 1.1  # standard deviations, under the exponential law, which has the heaviest log-concave tail
_JUDGED_POINTS = 100  # fewer do not give the quartiles
_MIXTURE_FITS = 6  # in a stage. Each reaches a little further than the particles that it was fitted to
_MOST_SWEEPS, _MOST_TRAJECTORIES = 40, 20  # in a stage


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
    most: int = 0  # steps in a stage of SMC, if fewer than a random walk gets
    needed: float = 0.0  # there, the first step's acceptance rate under which the move is given up
    in_full: bool = False  # and whether it takes all its steps, however mixed the particles seem


def as_method(method: Any) -> Any:
    """A name, or a user's own move."""
    if isinstance(method, str):
        return as_choice("method", method, ("auto", *MOVES))
    if isinstance(method, type):
        raise TypeError(f"method must be an instance, such as {method.__name__}(), and not the class itself")
    if not callable(getattr(method, "propose", None)):
        raise TypeError(f"method must be a name, or an object with propose(points, rng), not {method!r}")
    return method


# Where chains start.


def tries_variational(target: Target) -> bool:
    """A convex risk in few dimensions is as a rule nearly Gaussian, unless a boundary binds."""
    is_risk = has_expansion(target.energy) and target.log_concave and not target.energy.symmetric
    return is_risk and target.prior.linear_map is not None and target.prior.dim <= _MAX_TEMPERED_DIM


def newton_starts(target: Target) -> int:
    """How many starts Newton's method gets. With none, the chains start by tempering or from screened points."""
    dim = target.prior.dim
    if must_temper(target) or dim > (_MAX_NEWTON_DIM_WITH_GRADIENT if target.differentiable else MAX_DENSE):
        return 0
    if target.log_concave:
        return 1
    evaluations = 6 * dim if target.differentiable else dim * dim // 2  # 2 d gradients, each as costly as three losses
    return min(max(_HESSIAN_BUDGET // max(evaluations, 1), 1), _MOST_STARTS)


def screening(target: Target) -> int:
    if target.log_concave:
        return _FEW_SCREENED
    is_worth_many = target.prior.dim <= _FEW_DIMENSIONS and target.energy.declared_cost < _EXPENSIVE
    return _MANY_SCREENED if is_worth_many else _SOME_SCREENED


def must_temper(target: Target) -> bool:
    """A sparse prior has no coordinates to descend in, and a heavy-tailed one a mode for each set of large effects."""
    prior = target.prior
    return not prior.connected or (bool(prior.far_modes) and (prior.dim <= _MAX_TEMPERED_DIM or _can_sweep(target)))


def should_temper(target: Target, modes: int, trial: Trial) -> bool:
    """Whether the modes disagree or explain the law poorly, and there is a prior to temper from."""
    is_poor = trial.acceptance < _HOPELESS and not target.log_concave
    return target.prior.proper and target.prior.dim <= _MAX_TEMPERED_DIM and (modes > 1 or is_poor)


def tempered_particles(target: Target) -> int:
    is_expensive = target.energy.declared_cost >= _EXPENSIVE
    return _SWEPT_PARTICLES if _can_sweep(target) else _TEMPERED_PARTICLES // (4 if is_expensive else 1)


def next_trial(target: Target, trials: list[Trial]) -> tuple[int, bool]:
    """The size of the next trial of independence proposals, or 0 to stop; and whether to refit before it."""
    if not trials:
        return _FIRST_TRIAL, False
    last, full_trials = trials[-1], sum(len(trial.weights) == _TRIAL_OF_TAILS for trial in trials)
    if full_trials:
        tries_again = full_trials < _MOST_FULL_TRIALS and last.largest_weight > _OUTLYING
        return (_TRIAL_OF_TAILS if tries_again else 0), True
    # A low rate is too noisy to show that the refits have stopped gaining.
    is_stuck = len(trials) > 2 and _ENOUGH / 2 < last.acceptance < 1.1 * trials[-2].acceptance
    can_improve = 0 < last.acceptance < _AMPLE and target.prior.dim <= _MAX_TEMPERED_DIM and not is_stuck
    if can_improve and len(trials) <= (1 if target.log_concave and target.differentiable else _MOST_REFITS):
        return _LATER_TRIAL, True
    needs_tails = not last.fit.frame.keeps_light_tails(target) and last.acceptance >= _ENOUGH
    return (_TRIAL_OF_TAILS if needs_tails else 0), len(trials) > 1


def follows_target(trial: Trial) -> bool:
    """Whether its resampled proposals can stand for draws."""
    return trial.acceptance >= _ENOUGH / 2


# Which move the chains take.


def without_start(target: Target, method: Any) -> Choice | None:
    """A move that needs no start near the posterior, if there is one."""
    quadratic = gram_form(target.prior, target.energy) if method in ("auto", "slice") and target.prior.uniform else None
    if quadratic is None or not quadratic.is_convex():
        return None
    return Choice(
        TruncatedSlice(target, quadratic), "a convex quadratic has slices in closed form within this boundary"
    )


def named(target: Target, method: Any) -> Choice | None:
    """The move that the user asked for. It raises if that does not suit."""
    if not isinstance(method, str):
        return Choice(OwnMove(target, method), "you gave it")
    if method == "metropolis" and not target.prior.connected:
        return Choice(SparseMetropolis(target), "you named it", in_full=True)
    return None if method == "auto" else Choice(MOVES[method](target), "you named it")


def for_chains(sample: Sample, trial: Trial | None, modes: int, rng: np.random.Generator) -> Choice:
    """`trial` is of independence proposals around the only mode, if there was one."""
    target = sample.target
    if (choice := _for_prior(target)) is not None:
        return choice
    acceptance = 0.0 if trial is None or modes > 1 else trial.acceptance
    needed = _AMPLE if target.prior.dim <= _FEW_DIMENSIONS / 2 else _ENOUGH  # in so few, less marks a curved ridge
    largest_weight = trial.largest_weight if trial is not None and acceptance >= needed else np.inf
    is_covered = target.log_concave or largest_weight < (_STICKY if acceptance >= _AMPLE else _OUTLYING)
    may_be_smooth = modes == 1 and (is_covered or not _can_mix(target) or _is_many(target))
    is_quick = is_covered and acceptance >= _AMPLE and trial is not None and (trial.thin <= 2 or not _binds(sample))
    if may_be_smooth and not is_quick and (surrogate := _close_surrogate(sample, rng)) is not None:
        return surrogate
    if is_covered and acceptance >= _ENOUGH:
        return Choice(Independence(target), f"{acceptance:.0%} of independence proposals are accepted")
    if target.differentiable and (may_be_smooth or not _can_mix(target)):
        return Choice(
            HMC(target), "the loss has a gradient, and the law is too far from a Gaussian to propose from one"
        )
    if may_be_smooth and target.prior.dim <= MAX_DENSE and not target.prior.hides_mass:
        return Choice(PCN(target), "the loss has no gradient, and independence proposals are rarely accepted")
    return _for_rough_law(target, "one Student-t does not cover the law")


def after_window(move: Move, sample: Sample, diverged: bool) -> Choice | None:
    """Another move for chains that chose their own, if a window of the warm-up shows the need."""
    target = sample.target
    if isinstance(move, Mixture | Slice | Sweep | SparseMetropolis | TruncatedSlice) or target.log_concave:
        return None
    if diverged:
        return _for_rough_law(target, "HMC diverged")
    if not isinstance(move, HMC) and _has_heavy_tails(sample.points):
        return _for_rough_law(target, "the law has heavy tails")
    return None


def needs_warm_up(move: Move) -> bool:
    """Independence proposals were tuned by their trial, and its resampled proposals are on the target already."""
    return not isinstance(move, Independence)


# Which moves a stage of SMC takes.


class StageProgress(Protocol):
    """Resampled particles, and how the moves so far have fared."""

    sample: Sample
    mixed: bool
    drifted: bool  # whether the last move changed the energies by more than chance does
    is_rough: bool  # whether one Student-t failed to cover the law
    is_capped: bool  # whoever caps the moves has traded accuracy for time
    is_read: bool  # whether the cloud is made to be read. Its tails then matter, which mix long after its bulk


def for_particles(stage: StageProgress, method: Any, step_size: float, rng: np.random.Generator) -> Iterator[Choice]:
    """Moves to make in turn. Each is chosen after the one before has run."""
    target = stage.sample.target
    only = without_start(target, method) or named(target, method)
    if only is not None:
        yield only
        return
    by_prior = _for_prior(target)
    if by_prior is not None or _has_few_rows(target):
        yield by_prior or Choice(Sweep(target), "the rows are few for the dimension", _MOST_SWEEPS // 4)
        if stage.mixed or not target.prior.connected or (by_prior and not _can_mix(target)):
            return

    overfits = target.prior.dim**2 > _OVERFITTING * len(stage.sample.points) and not stage.is_capped
    walk = CrossFitted(target) if overfits else PCN(target)
    has_rival = not stage.is_capped and (target.differentiable or can_approximate(target))
    walk.step_size = 1.0 if has_rival else step_size
    yield Choice(walk, "one Student-t fits the particles", needed=(_AMPLE if overfits else _ENOUGH) * has_rival)
    if has_rival and not stage.mixed:
        rival = _close_surrogate(stage.sample, rng)
        if rival is None and target.differentiable and (target.log_concave or not _can_mix(target)):
            rival = Choice(HMC(target), "independence proposals are rarely accepted", _MOST_TRAJECTORIES)
        yield rival or Choice(walk, "one Student-t fits the particles")

    if target.log_concave or stage.is_capped:
        return
    if not _can_mix(target):
        # No move here reaches a mode that lies far out in one coordinate.
        stage.mixed &= not (target.prior.hides_mass and _has_heavy_tails(stage.sample.points))
    elif target.prior.far_modes or not (stage.mixed and _covers(stage.sample, rng)):
        mixture, settled, stage.is_rough = Mixture(target), False, True
        for _ in range(_MIXTURE_FITS):
            yield Choice(
                mixture, "one Student-t does not cover the law", 10 + 2 * target.prior.dim, in_full=stage.is_read
            )
            settled = settled or not stage.drifted
            if settled and stage.mixed and (not stage.is_read or (mixture.size == 1 and not target.prior.far_modes)):
                break
        stage.mixed &= settled


# What both share.


def _for_prior(target: Target) -> Choice | None:
    """A sparse or heavy-tailed prior has moves that take a coefficient in or out at once."""
    if target.prior.needs_sweep and _can_sweep(target):
        return Choice(Sweep(target), "the prior has its own sweep for a linear model", _MOST_SWEEPS)
    if not target.prior.connected:
        # A support changes too rarely for a correlation to say when it has mixed.
        return Choice(SparseMetropolis(target), "the prior's coordinates can be exactly 0", in_full=True)
    return None


def _for_rough_law(target: Target, reason: str) -> Choice:
    return Choice(Mixture(target) if _can_mix(target) else Slice(target), reason)


def _close_surrogate(sample: Sample, rng: np.random.Generator) -> Choice | None:
    """Against a boundary it beats every other move, if a quadratic explains the energy."""
    target = sample.target
    has_better = target.differentiable and target.prior.dim > _MAX_TEMPERED_DIM
    if has_better or not can_approximate(target):
        return None
    move = Surrogate(target)
    move.tune(sample, rng)
    assert move.approximation is not None
    needs_exact = target.differentiable or _can_mix(target)
    if move.approximation.residual_variance < _NEARLY_EXACT or (move.approximation.is_close and not needs_exact):
        return Choice(move, "a quadratic approximates the loss well, and proposals from it stay inside the constraint")
    return None


def _binds(sample: Sample) -> bool:
    prior, points = sample.target.prior, sample.points
    return prior.uniform and bool(
        prior.room(points.mean(axis=0), np.diag(points.std(axis=0) + 1e-300)).min() < _NEAR_BOUNDARY
    )


def _can_sweep(target: Target) -> bool:
    return rows_to_sweep(target.prior, target.energy) is not None


def _has_few_rows(target: Target) -> bool:
    losses, dim = [term.loss for term in target.energy.terms], target.prior.dim
    if _can_mix(target) or target.energy.symmetric or not all(isinstance(loss, RowLoss) for loss in losses):
        return False
    return sum(len(loss.table.values) for loss in losses) <= _FEW_ROWS * dim and _can_sweep(target)


def _is_many(target: Target) -> bool:
    """Whether proposals fail for the number of dimensions alone, and so tell nothing of the law's shape."""
    return target.prior.dim > _FEW_DIMENSIONS and not target.prior.far_modes


def _can_mix(target: Target) -> bool:
    return target.prior.dim <= components.MAX_DIM


def _covers(sample: Sample, rng: np.random.Generator) -> bool:
    """False if the tails are heavy, or if the t is far too thin at some particle.

    In more dimensions the weights vary more widely even under a Gaussian, which the lower half of them shows.
    """
    walk = PCN(sample.target)
    walk.tune(sample, rng)
    walk.start(sample.points, sample.energy, rng)
    log_weights = walk.log_weights()
    low, median = np.quantile(log_weights, [0.16, 0.5])
    usual = (median - low) * len(sample.points[0]) / _FEW_DIMENSIONS
    return bool(log_weights.max() - median < np.log(_OUTLYING) + usual) and not _has_heavy_tails(walk.points)


def _has_heavy_tails(points: np.ndarray) -> bool:
    """A log-concave law has at most the mass exp(1 - t) beyond t standard deviations (Lovasz and Vempala 2007)."""
    if len(points) < _JUDGED_POINTS:
        return False
    lowest, lower, median, upper, highest = np.sort(points, axis=0)[np.arange(5) * (len(points) - 1) // 4]
    furthest = np.maximum(highest - median, median - lowest)
    return bool((furthest > (1 + np.log(points.size)) * (upper - lower) / _QUARTILES_APART).any())
