"""Chains of any move, and their warm-up."""

import copy
import math
from typing import Any

import numpy as np

from samplers import plan
from samplers.facts import SampleSurvey, TargetFacts
from samplers.folding import folded, principal_axis
from samplers.mcmc.runs import Report, Run, joined, run_here, run_on_workers, silent
from samplers.mcmc.start import Start, anywhere, checked_init, find_start
from samplers.moves.base import Move, Sample
from samplers.moves.registry import new_move
from samplers.moves.target import Target
from samplers.plan import Choice
from samplers.priors.sparse_sphere import RARELY_USED
from samplers.starts.integrability import check_cones, check_rays

_MAX_WINDOWS = 16  # with one move
_SHORTEST_WINDOW = 3  # steps, from fewer of which nothing can be learned
_STEPS_A_DRAW = 0.25  # of each walker, for each draw of a warm-up whose length the user gave
_MOST_THINNER, _MOST_THICKER = 3.0, 0.25  # one window's noisy correlation changes the thinning by this much at most
_SETTLED = 0.5  # a relative change in the thinning that no longer calls for another window
_DRIFT = 0.7  # in standard deviations of the energy, between a window's halves
_RAYS = 8  # from one point of the warm-up through others, along which an improper posterior is looked for
_STRANDED = 30.0  # nats above the median walker, beyond ten standard deviations of a Gaussian's log density
_STRANDED_IN_FUNNEL = 8.0  # median gaps, if that is more: five standard deviations of a log density that varies widely


class Chains:
    """They are at their starts once made, for the caller to warm up."""

    def __init__(self, target: Target, method: Any, count: int, init: Any, rng: np.random.Generator) -> None:
        self.target = target
        self.count = count
        self.rng = rng
        self.correlation = 0.0  # between successive draws, as the warm-up last measured it
        self._warm_up_runs: list[Run] = []
        given = None if init is None else checked_init(target.prior, init, count, rng)
        self._facts = facts = TargetFacts(target)
        choice = plan.without_start(facts, method)
        if choice is not None:
            move = new_move(choice.move, target, method)
            start = anywhere(target, given, count * move.walkers_a_chain, rng)
        elif (choice := plan.named(facts, method)) is not None:
            move = new_move(choice.move, target, method)  # one that does not suit is refused before the search
            start = find_start(target, given, rng)
        else:
            start = find_start(target, given, rng)
            choice = plan.for_chains(facts, start.found, SampleSurvey(start.sample, rng))
            move = new_move(choice.move, target, method)
        self._start = start.description
        self._on_target = start.on_target
        self._has_neck = start.found.has_neck
        self._adopt(choice, move, start.sample, *self._first_walkers(start, move.walkers_a_chain))
        if not choice.needs_warm_up:
            self.thin = start.found.trial.thin

    @property
    def plan(self) -> plan.Plan:
        return plan.Plan(self._start, self.move.name, self._choice.reason, *self.target.energy.evaluation())

    def run(self, values: np.ndarray, report: Report = silent, client: Any = None) -> Run:
        """Fill values (chains, draws, dim)."""
        if client is not None:
            return run_on_workers(self.move, self.thin, values, self.rng, report, client)
        return run_here(self.move, self.thin, values, self.rng, report)

    def twin(self) -> "Chains":
        """Chains that go on as these would, and leave them as they are."""
        twin = copy.copy(self)
        twin.move = copy.copy(self.move)
        twin.rng = copy.deepcopy(self.rng)
        return twin

    def warm_up(self, draws: int | None, report: Report = silent) -> None:
        """Tune after each window, and thin until successive draws are nearly independent.

        With no number of draws, go on until the thinning has settled and the energy has stopped drifting.
        """
        if draws is None:
            steps_left = math.inf if self._choice.needs_warm_up else 0
        else:
            steps_left = math.ceil(_STEPS_A_DRAW * draws)
        while steps_left and self.move.window and self._windows < _MAX_WINDOWS:
            steps = self.move.window
            if draws is not None:  # equal windows that use up the steps
                steps = math.ceil(steps_left / min(_MAX_WINDOWS - self._windows, math.ceil(steps_left / steps)))
            run = self.run(np.empty((self.count, steps * self.move.walkers_a_chain, self.target.prior.dim)), report)
            if not self.target.prior.proper:
                check_cones(self.target, self.move.points)
            self._warm_up_runs.append(run)
            self._windows += 1
            steps_left -= steps
            has_settled = steps >= _SHORTEST_WINDOW and self._learn_from(run, steps, is_last=not steps_left)
            if has_settled and draws is None and self._windows >= self.move.min_windows + (not self._on_target):
                break
        self._warm_up_length = draws
        self.move.adapting = False
        if self._warm_up_runs and not self.target.prior.proper:
            points = self._sample.points
            check_rays(self.target, points[0], points[-_RAYS:] - points[0])

    def warm_up_run(self) -> Run:
        """Without the few draws by which whole steps of all walkers passed the number that was asked for."""
        if not self._warm_up_runs:
            return Run(np.empty((self.count, 0, self.target.prior.dim)), np.empty((self.count, 0)), {})
        values, energy, statistics = joined(self._warm_up_runs)
        kept = np.s_[:, : self._warm_up_length]
        return Run(values[kept], energy[kept], {name: series[kept] for name, series in statistics.items()})

    def _first_walkers(self, start: Start, walkers: int) -> tuple[np.ndarray, np.ndarray]:
        """Chain k takes every `count`-th point. With several modes it takes neighbours, so that R-hat can tell."""
        points = start.sample.points
        chosen = (np.arange(self.count)[:, None] + self.count * np.arange(walkers)).ravel() % len(points)
        if start.found.modes > 1:
            chosen = chosen[np.argsort(points[chosen, points.std(axis=0).argmax()], kind="stable")]
        return points[chosen], start.sample.energy[chosen]

    def _adopt(self, choice: Choice, move: Move, sample: Sample, points: np.ndarray, energy: np.ndarray) -> None:
        self._choice = choice
        self.move = move
        self.thin = move.thin
        self._windows = 0  # of the warm-up, with this move
        self._tune(sample, points, energy)

    def _tune(self, sample: Sample, points: np.ndarray, energy: np.ndarray) -> None:
        self.move.tune(sample, self.rng)
        self.move.start(points, energy, self.rng)
        self._sample = sample

    def _learn_from(self, run: Run, steps: int, *, is_last: bool) -> bool:
        """Tune and thin, or change the move. Returns whether the chains have settled."""
        move = self.move
        dim = self.target.prior.dim
        walkers = self._unstranded()
        values = run.values.reshape(-1, steps, dim)[np.unique(walkers)]
        energy = run.energy.reshape(-1, steps)[np.unique(walkers)]
        early = energy[:, : steps // 2]
        late = energy[:, steps // 2 :]
        is_drifting = abs(early.mean() - late.mean()) > _DRIFT * late.std() + 1e-3
        correlation = _autocorrelation(self.target, values, energy)

        kept = np.s_[:, steps // 2 if is_drifting else 0 :]
        sample = self._sample.moved_to(values[kept].reshape(-1, dim), energy[kept].ravel())
        sample.effective = max(len(sample.points) * (1 - correlation) / (1 + correlation), len(energy) / 2, 2.0)

        may_change = self._choice.is_provisional and not (is_drifting or is_last) and self._windows >= move.min_windows
        if may_change and (better := plan.after_window(self._facts, move.name, SampleSurvey(sample, self.rng))):
            successor = new_move(better.move, self.target, "auto")
            self._adopt(better, successor, sample, move.points[walkers], move.energy[walkers])
            return False
        self._tune(sample, move.points[walkers], move.energy[walkers])
        has_rough_fit = is_drifting or (self._windows == 1 and not self._on_target)
        return abs(self._rethin(correlation, has_rough_fit) - 1) <= _SETTLED and not is_drifting

    def _rethin(self, correlation: float, has_rough_fit: bool) -> float:
        """Aim at the move's `draw_correlation`. Returns the factor by which the thinning has changed."""
        wanted = math.log(self.move.draw_correlation) / math.log(correlation)
        factor = min(max(wanted, _MOST_THICKER), _MOST_THINNER)
        if has_rough_fit:  # the next fit is a cheaper cure than much thinning
            factor = min(factor, 1.0 if self.thin >= self.move.max_thin / 8 else 2.0)
        thin = min(max(round(self.thin * factor + 0.25), 1), self.move.max_thin)
        change = thin / self.thin
        self.thin = thin
        self.correlation = correlation**change
        return change

    def _unstranded(self) -> np.ndarray:
        """The walker that each goes on as. One that a poor start has left far above its chain's others copies one.

        So does one that has fallen far below them into a funnel's neck, from where it would take minutes to return.
        """
        heights = (self.move.energy - self.target.prior.log_density(self.move.points)).reshape(self.count, -1)
        walkers = np.arange(heights.size).reshape(heights.shape)
        gaps = heights - np.median(heights, axis=1, keepdims=True)
        furthest = _STRANDED + 10 * math.sqrt(self.target.prior.dim)
        if self._has_neck:
            gaps = np.abs(gaps)
            furthest = max(furthest, _STRANDED_IN_FUNNEL * np.median(gaps))
        for own, is_stranded in zip(walkers, gaps > furthest, strict=True):
            if is_stranded.any() and not self._on_target:
                own[is_stranded] = self.rng.choice(own[~is_stranded], is_stranded.sum())
        return walkers.ravel()


def _autocorrelation(target: Target, values: np.ndarray, energy: np.ndarray) -> float:
    """The largest at lag 1, less its noise, over the coordinates, their sizes and the energy.

    `values` is (walkers, steps, dim). The sizes show a walker that sticks in the tails. Under a heavy-tailed prior the
    tails are drawn in first, since among a thousand coordinates one always has an outlier that stays.
    """
    if invariants := target.energy.invariants(values):
        values = np.dstack(list(invariants.values()))
    elif target.energy.symmetric:
        values = folded(values, principal_axis(values))
    if target.prior.sparse:
        values = values[..., (values != 0).mean(axis=(0, 1)) > RARELY_USED]
    if target.prior.far_modes:
        values = np.arcsinh(values / (np.abs(values).mean(axis=(0, 1)) + 1e-300))
    is_frozen = not (np.diff(values, axis=1).any() or target.prior.sparse)
    centred = values - values.mean(axis=(0, 1))
    largest = 1.0 if is_frozen else -1.0
    for series in (centred, np.abs(centred), energy[..., None]):
        variances = series.var(axis=(0, 1))
        increments = np.diff(series, axis=1)
        squares = np.einsum("ijk,ijk->k", increments, increments) / math.prod(increments.shape[:2])
        varies = (variances > 0) & (variances < np.inf)
        largest = (1 - squares[varies] / (2 * variances[varies])).max(initial=largest)
    largest -= (1 - largest) * math.sqrt(2 * math.log(2 * values.shape[2] + 1) / energy.size)
    return min(max(largest, 0.01), 0.999)  # so that its logarithm is finite and not 0
