"""Which start and which move to take, as pure functions of facts. `facts.py` measures those, and the drivers act.

`starts` says how chains find the posterior, `for_chains` which move they then take, and `for_particles` which move a
stage of SMC takes next. Most choices rest on the acceptance rate of independence proposals from a fitted Student-t,
which is high if the posterior is nearly Gaussian in the prior's free coordinates. A proposal's *weight* is the
posterior's density over the t's. A law is *regular* if it has one mode and one scale.

The thresholds between methods stand here. The numbers that tune one method, and its limits, stand in its own file.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from samplers.moves.components import MAX_DIM as MAX_MIXTURE_DIM
from samplers.moves.fit import MAX_DENSE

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
_STICKY_IN_MORE = 12.0  # the same beyond few dimensions, where a trial meets far less of a tail than a run does
_NEARLY_EXACT = 1.0  # the variance of a surrogate's error, in nats, up to which even its far proposals are accepted
_LITTLE_THINNING = 2  # proposals a draw, which cost less than one step of the surrogate
_NEAR_BOUNDARY = 6.0  # standard deviations of one coordinate, from the mean
_MOST_UNEXPLAINED = 0.5  # the share of the energy's variance that it may miss, and still beat a random walk
_OVERFITTING = 0.15  # d^2 over the particles, from which moves fitted to them narrow a cloud by half a per cent
_FEW_ROWS = 4  # for each coordinate. With more, a sweep costs more than it gains on a gradient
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
        The move that ran. It is the draws' `method`, except that "metropolis" is one of "independence", "pcn", "sparse"
        and "blockwise".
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


@dataclass
class Facts:
    """What is known of a target before any point of it is."""

    dim: int
    log_concave: bool = False
    differentiable: bool = False
    seconds_a_point: float = 0.0  # as the loss declares
    is_gaussian: bool = False
    is_cut_gaussian: bool = False  # a convex quadratic inside a uniform prior's boundary
    is_convex_risk: bool = False  # with its own Hessian, under a prior that has linear free coordinates
    rows: float = math.inf  # of a linear model that is not symmetric
    can_sweep: bool = False
    can_approximate: bool = False  # by a quadratic, for the surrogate move
    # Of the prior, as `Prior` describes them:
    proper: bool = True
    connected: bool = True
    has_blocks: bool = False
    has_far_modes: bool = False
    hides_mass: bool = False
    needs_sweep: bool = False
    has_slow_sweep: bool = False


class Trial(NamedTuple):
    """How independence proposals fared."""

    acceptance: float = 0.0
    thin: int = 1  # the steps between draws that they would need
    largest_weight: float = math.inf  # over that of the median draw from the target


@dataclass
class Survey:
    """What some points of the law show."""

    boundary_distance: float = math.inf  # from their mean, in the standard deviations of one coordinate
    energy_variance: float = 1.0
    unexplained_variance: float = math.inf  # of the energy, by a convex quadratic
    has_heavy_tails: bool = False
    largest_log_weight: float = 0.0  # under their own Student-t, above their median one
    log_weight_spread: float = 0.0  # below that median, where no missed tail can inflate it


class Found(NamedTuple):
    """What the search for a start has found."""

    modes: int = 1
    trial: Trial = Trial()  # around the only mode, if proposals follow the law there
    has_neck: bool = False  # whether the density keeps rising into a place that holds no mass, as in a funnel


class Progress(NamedTuple):
    """A stage of SMC so far."""

    particles: int
    is_capped: bool = False  # whether `max_moves` is set, which trades accuracy for time
    is_final: bool = False  # whether the cloud is the result. Its tails then matter, which mix long after its bulk
    earlier: str = ""  # the move with which the stage before ended
    moves: tuple[str, ...] = ()  # that have run
    mixed: bool = False  # by the last of them
    has_settled: bool = False  # whether a mixture has run without changing the energies by more than chance does
    components: int = 0  # of the last mixture


class Choice(NamedTuple):
    move: str  # its name in `moves/registry.py`
    reason: str
    # For chains:
    needs_warm_up: bool = True
    is_provisional: bool = False  # whether `after_window` may still replace it
    # For a stage of SMC:
    most_steps: int = 0  # if fewer than a random walk gets
    least_acceptance: float = 0.0  # of the first step, under which the move is given up
    takes_all_steps: bool = False  # however well mixed the particles seem


_STAGE_OF_HMC = Choice("hmc", "independence proposals are rarely accepted", most_steps=_MOST_TRAJECTORIES)
EXACT = Choice("exact", "the posterior is Gaussian")


# How chains start.


def starts(facts: Facts) -> list[str]:
    """The ways to start, of which the first that succeeds is taken. `mcmc/start.py` has them."""
    if must_temper(facts):
        return ["tempering"]
    if not facts.connected or facts.dim > (_MAX_NEWTON_DIM_WITH_GRADIENT if facts.differentiable else MAX_DENSE):
        return ["screening"]
    # A convex risk in few dimensions is as a rule nearly Gaussian, unless a boundary binds.
    if facts.log_concave and facts.is_convex_risk and facts.dim <= MAX_FITTED_DIM:
        return ["variational", "modes"]
    return ["modes"]


def tempers_funnel(facts: Facts) -> bool:
    """If the search for modes ends in a neck. HMC finds its way from random points, and the other moves need help."""
    return _can_temper(facts) and not facts.differentiable


def must_temper(facts: Facts) -> bool:
    """A sparse prior has no coordinates to descend in, and a heavy-tailed one a mode for each set of large effects."""
    has_many_modes = facts.has_far_modes and (facts.dim <= MAX_FITTED_DIM or facts.can_sweep)
    return facts.proper and (has_many_modes or not facts.connected)


def ignores_init(facts: Facts) -> bool:
    """The only mode of a log-concave law is a better start than points that do not follow the law."""
    return facts.log_concave and "modes" in starts(facts)


def is_near(facts: Facts, ess: float, count: int, walkers: int) -> bool:
    """Whether so many earlier points, reweighted to this ESS, can give each walker a start and span every direction."""
    return ess >= max(_NEAR * count, walkers, 2 * facts.dim)


def screened_points(facts: Facts) -> int:
    return _MANY_SCREENED if _may_hide_modes(facts) else _SOME_SCREENED


def scans_plateaus(facts: Facts) -> bool:
    """Whether to look for a narrow dip along the coordinates that the loss ignores at its best mode."""
    return facts.proper and _may_hide_modes(facts)


def _may_hide_modes(facts: Facts) -> bool:
    """Where random points can find them, and are cheap."""
    return facts.dim <= _FEW_DIMENSIONS and not facts.log_concave and facts.seconds_a_point < _EXPENSIVE


def newton_starts(facts: Facts) -> int:
    if facts.log_concave:
        return 1
    # 2 d gradients, each as costly as three losses; or half of the pairs of coordinates.
    evaluations = 6 * facts.dim if facts.differentiable else facts.dim**2 // 2
    return min(max(_HESSIAN_BUDGET // max(evaluations, 1), 1), _MOST_STARTS)


def is_worth_refitting(facts: Facts, trials: Sequence[Trial]) -> bool:
    """Whether to fit the Student-t again, to its own weighted proposals. Where HMC is sure to work, once is enough."""
    most_refits = 1 if facts.log_concave and facts.differentiable else _MOST_REFITS
    if len(trials) > most_refits or facts.dim > MAX_FITTED_DIM:
        return False
    acceptance = trials[-1].acceptance
    # A low rate is too noisy to show that the refits have stopped gaining.
    has_stalled = len(trials) > 2 and follows_target(trials[-1]) and acceptance < _LEAST_GAIN * trials[-2].acceptance
    return 0 < acceptance < _AMPLE and not has_stalled


def must_try_tails(trial: Trial, has_light_tails: bool) -> bool:
    """Before chains rely on proposals, a long trial looks for large weights in the tails, unless there can be none."""
    return trial.acceptance >= _ENOUGH and not has_light_tails


def misses_tails(trial: Trial) -> bool:
    return trial.largest_weight > _OUTLYING


def follows_target(trial: Trial) -> bool:
    """Whether its resampled proposals can stand for draws."""
    return trial.acceptance >= _ENOUGH / 2


def should_temper(facts: Facts, modes: int, trial: Trial) -> bool:
    """Whether the modes disagree or explain the law poorly, and tempering costs less than a long warm-up."""
    is_poor = trial.acceptance < _HOPELESS and not facts.log_concave
    return _can_temper(facts) and (modes > 1 or is_poor)


def _can_temper(facts: Facts) -> bool:
    return facts.proper and facts.dim <= MAX_FITTED_DIM


def tempered_particles(facts: Facts) -> int:
    if facts.can_sweep:
        return _SWEPT_PARTICLES
    return _TEMPERED_PARTICLES // 4 if facts.seconds_a_point >= _EXPENSIVE else _TEMPERED_PARTICLES


# Which move the chains take.


def without_start(facts: Facts, method: Any) -> Choice | None:
    """A move that needs no start near the posterior, if there is one."""
    if method == "auto" and facts.is_gaussian:
        return EXACT
    if method in ("auto", "slice") and facts.is_cut_gaussian:
        return Choice("truncated", "a convex quadratic has slices in closed form in this boundary")
    return None


def named(facts: Facts, method: Any) -> Choice | None:
    """The move that the user asked for."""
    if not isinstance(method, str):
        return Choice("own", "you gave it")
    if method == "metropolis":
        return Choice("pcn", "you named it") if facts.connected else _for_faces(facts, "you named it")
    return None if method == "auto" else Choice(method, "you named it")


def for_chains(facts: Facts, found: Found, survey: Survey) -> Choice:
    """The quickest move that suits the law."""
    if (choice := _for_prior(facts)) is not None:
        return choice
    trial = found.trial
    has_one_mode = found.modes == 1
    is_covered = has_one_mode and _covers_tails(facts, trial)
    # In many dimensions, proposals fail even on a regular law. But under a prior with far modes that is no safe guess,
    # as long as a mixture can be fitted instead.
    too_many_dimensions_to_judge = facts.dim > (MAX_MIXTURE_DIM if facts.has_far_modes else _FEW_DIMENSIONS)
    may_be_regular = (
        has_one_mode and not found.has_neck and (facts.log_concave or is_covered or too_many_dimensions_to_judge)
    )
    # The trial has tuned the proposals, and its resample follows the target already.
    independence = Choice("independence", f"{trial.acceptance:.0%} of independence proposals are accepted", False)

    if is_covered and trial.acceptance >= _AMPLE and not _is_slowed_by_boundary(trial, survey):
        choice = independence
    elif may_be_regular and _suits_surrogate(facts, survey):
        choice = _SURROGATE
    elif is_covered:
        choice = independence
    elif facts.differentiable and has_one_mode and found.has_neck:
        return Choice("hmc", "the law is a funnel, and the loss has a gradient")
    elif facts.differentiable and (may_be_regular or not _can_fit_mixture(facts)):
        return Choice("hmc", "the loss has a gradient, and independence proposals do not suit the law")
    elif may_be_regular and facts.dim <= MAX_DENSE and not (facts.hides_mass or _misses_only_tails(facts, trial)):
        choice = Choice("pcn", "the loss has no gradient, and independence proposals are rarely accepted")
    else:
        return _for_irregular_law(facts, "one Student-t does not cover the law")
    return choice._replace(is_provisional=not facts.log_concave)


def after_window(facts: Facts, move: str, survey: Survey) -> Choice | None:
    """Another move for a provisional one, if the last window of steps in the warm-up shows the need."""
    if move == "surrogate" and not _is_mostly_quadratic(survey):
        return _for_irregular_law(facts, "a quadratic approximates the loss only near its mode")
    if survey.has_heavy_tails:
        return _for_irregular_law(facts, "the law has heavy tails")
    return None


def _covers_tails(facts: Facts, trial: Trial) -> bool:
    """Whether independence proposals can be relied on. The more are accepted, the larger a weight is put up with."""
    if trial.acceptance >= _AMPLE:
        is_strict = not (facts.log_concave or facts.can_approximate) and _FEW_DIMENSIONS < facts.dim <= MAX_MIXTURE_DIM
        return trial.largest_weight < (_STICKY_IN_MORE if is_strict else _STICKY)
    may_be_ridge = facts.dim <= _VERY_FEW_DIMENSIONS and not facts.log_concave
    return trial.acceptance >= _ENOUGH and not (may_be_ridge or misses_tails(trial))


def _misses_only_tails(facts: Facts, trial: Trial) -> bool:
    """Of proposals that do not cover the law. pCN steps from the same Student-t would stick where they do."""
    suits_bulk = trial.acceptance >= (_ENOUGH if trial.largest_weight > _STICKY else _AMPLE)
    return suits_bulk and _can_fit_mixture(facts) and not facts.log_concave


def _is_slowed_by_boundary(trial: Trial, survey: Survey) -> bool:
    """Whether proposals need much thinning near a boundary. The surrogate is then some three times as quick."""
    return trial.thin > _LITTLE_THINNING and survey.boundary_distance < _NEAR_BOUNDARY


def _for_irregular_law(facts: Facts, reason: str) -> Choice:
    """All three adapt to the local scale."""
    if _can_fit_mixture(facts):
        return Choice("mixture", reason)
    return Choice("hmc" if facts.differentiable else "slice", reason)


# How particles reach a new target, and which moves they take.


def restarts_from_prior(spread: float, safe_advance: float) -> bool:
    """Whether a new target is reached sooner, or more exactly, from the prior than by a change in the energies.

    The change has this `spread`. `safe_advance` is the share of it that one stage may make without outrunning the
    particles' tails.
    """
    return spread > _FAR or safe_advance < _MUCH_WIDER


def tries_sites(prior_has_sites: bool, may_be_convex: bool, method: Any, max_moves: int | None) -> bool:
    """Whether online rounds start on sites. A user's loss keeps them for as long as it is convex on every row."""
    return prior_has_sites and may_be_convex and method == "auto" and max_moves is None


def renews_in_kernel(dim: int, has_compiled_map: bool, particles: int, method: Any) -> bool:
    """Whether an online round first tries its own compiled moves, which are three times as quick as these."""
    return has_compiled_map and method == "auto" and dim <= min(MAX_FITTED_DIM, particles / _PARTICLES_A_DIMENSION)


def for_particles(facts: Facts, method: Any, stage: Progress, survey: Survey) -> Choice | None:
    """The stage's next move, or None if it is over."""
    if (only := without_start(facts, method) or named(facts, method)) is not None:
        return None if stage.moves else only
    if stage.earlier == "hmc":  # the law only grows harder for the moves that it has beaten
        return None if stage.moves else _STAGE_OF_HMC
    by_prior = _for_prior(facts)
    if (first := by_prior or _for_few_rows(facts)) is not None:
        if not stage.moves:
            return first
        has_no_rival = by_prior is not None and not (facts.connected and _can_fit_mixture(facts))
        if len(stage.moves) == 1 and (stage.mixed or has_no_rival):
            return None
        stage = stage._replace(moves=stage.moves[1:])
    return _for_bulk(facts, stage, survey) or _for_tails(facts, stage, survey)


def has_mixed(facts: Facts, stage: Progress, survey: Survey) -> bool:
    """Of a stage that is over. Only a sweep or a mixture reaches a mode that lies far out in one coordinate."""
    if stage.moves[-1] == "mixture" and len(stage.moves) > 1:
        return stage.mixed and stage.has_settled
    may_miss_modes = facts.hides_mass and facts.connected and not (_can_fit_mixture(facts) or stage.is_capped)
    return stage.mixed and not (may_miss_modes and stage.moves[-1] != "sweep" and survey.has_heavy_tails)


def _for_few_rows(facts: Facts) -> Choice | None:
    if _can_fit_mixture(facts) or facts.rows > _FEW_ROWS * facts.dim or not facts.can_sweep:
        return None
    if facts.has_slow_sweep and facts.differentiable:
        return None
    return Choice("sweep", "the rows are few for the dimension", most_steps=_MOST_SWEEPS // 4)


def _for_bulk(facts: Facts, stage: Progress, survey: Survey) -> Choice | None:
    """pCN steps, unless another move is eligible and does better.

    In that case pCN starts with its longest step, which is an independence proposal, and is given up if few of those
    are accepted. It is taken up again if the other moves turn out not to suit either.
    """
    overfits = facts.dim**2 > _OVERFITTING * stage.particles and not stage.is_capped
    walk = Choice("cross-fitted" if overfits else "pcn", "one Student-t fits the particles")
    has_rival = (facts.differentiable or facts.can_approximate) and not stage.is_capped
    if not stage.moves:
        return walk._replace(least_acceptance=_AMPLE if overfits else _ENOUGH) if has_rival else walk
    if len(stage.moves) > 1 or stage.mixed or not has_rival:
        return None
    if _suits_surrogate(facts, survey):
        return _SURROGATE
    if facts.differentiable and (facts.log_concave or not _can_fit_mixture(facts)):
        return _STAGE_OF_HMC
    return walk


def _for_tails(facts: Facts, stage: Progress, survey: Survey) -> Choice | None:
    """Where one Student-t does not cover the law, a mixture is fitted and run until the energy stops drifting."""
    fits = stage.moves.count("mixture")
    if facts.log_concave or stage.is_capped or not _can_fit_mixture(facts) or fits == _MIXTURE_FITS:
        return None
    if not fits and not facts.has_far_modes and stage.mixed and _covers_particles(facts, survey):
        return None
    needs_every_fit = stage.is_final and (stage.components > 1 or facts.has_far_modes)
    if fits and stage.has_settled and stage.mixed and not needs_every_fit:
        return None
    steps = 10 + 2 * facts.dim  # each coordinate is then redrawn a few times
    return Choice("mixture", "one Student-t does not cover the law", most_steps=steps, takes_all_steps=stage.is_final)


def _covers_particles(facts: Facts, survey: Survey) -> bool:
    """False if the tails are heavy, or if the Student-t is far too thin at some particle.

    Even under a Gaussian, the log weights spread further in more dimensions, so the limit on the largest rises.
    """
    usual = survey.log_weight_spread * facts.dim / _FEW_DIMENSIONS
    return survey.largest_log_weight < math.log(_OUTLYING) + usual and not survey.has_heavy_tails


# What chains and particles share.

_SURROGATE = Choice(
    "surrogate", "a quadratic approximates the loss well, and proposals from it stay inside the constraint"
)


def _for_prior(facts: Facts) -> Choice | None:
    """A sparse or heavy-tailed prior has moves that take a coefficient in or out at once."""
    if facts.needs_sweep and facts.can_sweep:
        return Choice("sweep", "the prior has its own sweep for a linear model", most_steps=_MOST_SWEEPS)
    return None if facts.connected else _for_faces(facts, "the prior's coordinates can be exactly 0")


def _for_faces(facts: Facts, reason: str) -> Choice:
    """A support changes too rarely for a correlation to say when it has mixed."""
    return Choice("blockwise" if facts.has_blocks else "sparse", reason, takes_all_steps=True)


def _suits_surrogate(facts: Facts, survey: Survey) -> bool:
    """Against a boundary it beats every other move, if a quadratic explains the energy. In many dimensions HMC wins."""
    if not facts.can_approximate or (facts.differentiable and facts.dim > MAX_FITTED_DIM):
        return False
    has_no_rival = not (facts.differentiable or _can_fit_mixture(facts))  # but for a random walk
    return survey.unexplained_variance < _NEARLY_EXACT or (has_no_rival and _is_mostly_quadratic(survey))


def _is_mostly_quadratic(survey: Survey) -> bool:
    return survey.unexplained_variance < max(_MOST_UNEXPLAINED * survey.energy_variance, _NEARLY_EXACT)


def _can_fit_mixture(facts: Facts) -> bool:
    return facts.dim <= MAX_MIXTURE_DIM
