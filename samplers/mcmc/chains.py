"""Chains of any move, and their warm-up. A chain is a group of walkers, whose draws are laid out one after another."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samplers import cluster, plan
from samplers.losses.conjugate import conjugate_law
from samplers.mcmc.start import Start, checked_init, find_start, unfitted
from samplers.moves.base import Move, Sample, Trace
from samplers.moves.exact import Exact
from samplers.moves.target import Target
from samplers.plan import Choice
from samplers.results.cloud import fold
from samplers.results.diagnosis import RARELY_USED
from samplers.results.draws import Run
from samplers.starts.modes import check_integrable

Report = Callable[[int], None]  # told how many more draws are done

_MAX_WINDOWS = 16  # with one move
_SHORTEST_WINDOW = 3  # steps, from fewer of which nothing can be learned
_STEPS_A_DRAW = 0.25  # of each walker, for each draw of a warm-up whose length the user gave
_MOST_THINNER, _MOST_THICKER = 3.0, 0.25  # one window's noisy correlation changes the thinning by this much at most
_SETTLED = 0.5  # a relative change in the thinning that no longer calls for another window
_DRIFT = 0.7  # in standard deviations of the energy, between a window's halves
_STRANDED = 30.0  # nats above the median walker, beyond ten standard deviations of a Gaussian's log density


def silent(done: int) -> None:
    """A report that goes nowhere."""


class Chains:
    """They are at their starts once made, for the caller to warm up."""

    def __init__(self, target: Target, method: Any, count: int, init: Any, rng: np.random.Generator) -> None:
        self.target, self.count, self.rng = target, count, rng
        self.correlation = 0.0  # between successive draws, as the warm-up last measured it
        self.warm_up_runs: list[Run] = []
        self._may_switch = method == "auto"
        prior = target.prior
        given = None if init is None else checked_init(prior, init, count, rng)
        law = conjugate_law(prior, target.energy) if method == "auto" else None
        if law is not None:
            self.move: Move = Exact(target, law)
            self.thin, self._reason, self._start, self._is_ready = (
                1,
                "the posterior is Gaussian",
                "none is needed",
                True,
            )
            return
        choice = plan.without_start(target, method)
        if choice is not None:
            points = prior.scattered(count * choice.move.walkers_a_chain, rng) if given is None else given.points
            start = unfitted(target, points, "random points" if given is None else "your init", rng)
            start.sample.effective = 0.0  # they tell nothing of the law
        else:
            choice = plan.named(target, method)  # which refuses a method that does not suit, before the search
            start = find_start(target, given, rng)
            choice = choice or plan.for_chains(start.sample, start.trial, start.modes, rng)
        self._start, self._on_target = start.description, start.on_target
        self._take_up(choice, start.sample, *self._first_walkers(start, choice.move.walkers_a_chain))
        self._is_ready = not plan.needs_warm_up(self.move)
        if self._is_ready and start.trial is not None:
            self.thin = start.trial.thin

    @property
    def plan(self) -> plan.Plan:
        return plan.Plan(self._start, self.move.name, self._reason, *self.target.energy.evaluation())

    def _first_walkers(self, start: Start, walkers: int) -> tuple[np.ndarray, np.ndarray]:
        """Chain k takes every `count`-th point. With several modes it takes neighbours, so that R-hat can tell."""
        points = start.sample.points
        chosen = (np.arange(self.count)[:, None] + self.count * np.arange(walkers)).ravel() % len(points)
        if start.modes > 1:
            chosen = chosen[np.argsort(points[chosen, points.std(axis=0).argmax()], kind="stable")]
        return points[chosen], start.sample.energy[chosen]

    def _take_up(self, choice: Choice, sample: Sample, points: np.ndarray, energy: np.ndarray) -> None:
        self.move, self._reason, self.thin = choice.move, choice.reason, choice.move.thin
        self._tune(sample, points, energy)

    def _tune(self, sample: Sample, points: np.ndarray, energy: np.ndarray) -> None:
        self.move.tune(sample, self.rng)
        self.move.start(points, energy, self.rng)
        self._sample = sample

    def run(self, values: np.ndarray, report: Report = silent, client: Any = None) -> Run:
        """Fill values (chains, draws, dim)."""
        if client is None:
            return _run(self.move, self.thin, values, self.rng, report)
        cluster.ready_workers(client)
        shared = client.submit(_same, self.move, pure=False)
        jobs = [(shared, self.thin, k, values.shape[1:], rng) for k, rng in enumerate(self.rng.spawn(self.count))]
        results = []
        for future in [client.submit(_run_one_chain, *job, pure=False) for job in jobs]:
            results += cluster.gather(client, [future])
            report(values.shape[1])
        runs, points, energy = zip(*results, strict=True)
        if not isinstance(self.move, Exact):
            self.move.start(np.concatenate(points), np.concatenate(energy), self.rng)
        values[:] = np.concatenate([run.values for run in runs])
        statistics = {name: np.concatenate([run.statistics[name] for run in runs]) for name in runs[0].statistics}
        return Run(values, np.concatenate([run.energy for run in runs]), statistics)

    def twin(self) -> "Chains":
        """Chains that go on as these would, and leave them as they are."""
        twin = copy.copy(self)
        twin.move, twin.rng = copy.copy(self.move), copy.deepcopy(self.rng)
        return twin

    def warm_up(self, draws: int | None) -> None:
        """Tune after each window, and thin until successive draws are nearly independent.

        With no number of draws, go on until the thinning has settled and the energy has stopped drifting.
        """
        left = math.inf if draws is None else math.ceil(_STEPS_A_DRAW * draws)
        self._windows = 0  # with the present move
        if isinstance(self.move, Exact) or (self._is_ready and draws is None):
            left = 0
        while left and self._windows < _MAX_WINDOWS:
            steps = self.move.window
            if draws is not None:
                steps = math.ceil(left / min(_MAX_WINDOWS - self._windows, math.ceil(left / steps)))
            run = self.run(np.empty((self.count, steps * self.move.walkers_a_chain, self.target.prior.dim)))
            self.warm_up_runs.append(run)
            left, self._windows = left - steps, self._windows + 1
            settled = steps >= _SHORTEST_WINDOW and self._learn_from(run, steps, last=not left)
            if settled and draws is None and self._windows >= self.move.min_windows + (not self._on_target):
                break
        self.warm_up_length = draws
        self.move.adapting = False
        if self.warm_up_runs and not self.target.prior.proper:
            fit = self._sample.fit
            check_integrable(self.target, fit.frame, fit.mean, fit.widest_axes())

    def _learn_from(self, run: Run, steps: int, *, last: bool) -> bool:
        """Tune and thin. Returns whether the chains have settled."""
        move, dim = self.move, self.target.prior.dim
        values, energy = run.values.reshape(-1, steps, dim), run.energy.reshape(-1, steps)
        walkers = self._unstranded()
        values, energy = values[np.unique(walkers)], energy[np.unique(walkers)]
        early, late = energy[:, : steps // 2], energy[:, steps // 2 :]
        drifting = abs(early.mean() - late.mean()) > _DRIFT * late.std() + 1e-3
        correlation, kept = self._correlation(values, energy), slice(steps // 2 if drifting else 0, None)
        effective = max(energy[:, kept].size * (1 - correlation) / (1 + correlation), len(energy) / 2, 2.0)
        sample = self._sample.moved_to(values[:, kept].reshape(-1, dim), energy[:, kept].ravel())
        sample.effective = effective

        diverged = bool(
            run.statistics.get("diverging", np.zeros(run.energy.shape, bool)).reshape(-1, steps)[:, steps // 2 :].any()
        )
        may_switch = self._may_switch and not (drifting or last) and self._windows >= move.min_windows
        better = plan.after_window(move, sample, diverged) if may_switch else None
        if better is not None:
            self._take_up(better, sample, move.points[walkers], move.energy[walkers])
            self._windows = 0
            return False
        self._tune(sample, move.points[walkers], move.energy[walkers])

        ratio = min(max(math.log(move.correlation) / math.log(correlation), _MOST_THICKER), _MOST_THINNER)
        if drifting or self._windows < 2 - self._on_target:  # a new fit is the cheaper cure
            ratio = min(ratio, 1.0 if self.thin >= move.max_thin / 8 else 2.0)
        thin = min(max(round(self.thin * ratio + 0.25), 1), move.max_thin)
        change, self.thin = thin / self.thin, thin
        self.correlation = correlation**change
        return not drifting and abs(change - 1) <= _SETTLED

    def _unstranded(self) -> np.ndarray:
        """The walker that each goes on as. One that a poor start has left far above its chain's others copies one."""
        heights = (self.move.energy - self.target.prior.log_density(self.move.points)).reshape(self.count, -1)
        walkers = np.arange(heights.size).reshape(heights.shape)
        highest = np.median(heights, axis=1, keepdims=True) + _STRANDED + 10 * math.sqrt(self.target.prior.dim)
        for own, is_stranded in zip(walkers, heights > highest, strict=True):
            if is_stranded.any() and not self._on_target:
                own[is_stranded] = self.rng.choice(own[~is_stranded], is_stranded.sum())
        return walkers.ravel()

    def _correlation(self, values: np.ndarray, energy: np.ndarray) -> float:
        """The largest autocorrelation at lag 1, less its noise, over the coordinates, their sizes and the energy.

        The sizes show a walker that sticks in the tails. Under a heavy-tailed prior the tails are drawn in first, since
        among a thousand coordinates one always has an outlier that stays.
        """
        values = fold(values.copy()) if self.target.energy.symmetric else values
        if self.target.prior.sparse:
            values = values[..., (values != 0).mean(axis=(0, 1)) > RARELY_USED]
        if self.target.prior.far_modes:
            values = np.arcsinh(values / (np.abs(values).mean(axis=(0, 1)) + 1e-300))
        centred, largest = values - values.mean(axis=(0, 1)), -1.0
        for series in (centred, np.abs(centred), energy[..., None]):
            variances, jumps = series.var(axis=(0, 1)), np.diff(series, axis=1)
            squares = np.einsum("ijk,ijk->k", jumps, jumps) / jumps[..., :1].size if jumps.size else variances
            largest = max(largest, (1 - squares[variances > 0] / (2 * variances[variances > 0])).max(initial=-1.0))
        if not np.diff(values, axis=1).any() and not self.target.prior.sparse:
            largest = 1.0
        largest -= (1 - largest) * math.sqrt(2 * math.log(2 * values.shape[2] + 1) / energy.size)
        return min(max(largest, 0.01), 0.999)  # so that its logarithm is finite and not 0


def _run(move: Move, thin: int, values: np.ndarray, rng: np.random.Generator, report: Report) -> Run:
    """The last walker of a chain makes a few draws too many, unless the walkers divide the chain's length."""
    chains, draws, dim = values.shape
    walkers = move.walkers_a_chain
    steps = -(-draws // walkers)
    whole = values if steps * walkers == draws else np.empty((chains, steps * walkers, dim))
    trace, reported = Trace(whole.reshape(-1, steps, dim), np.empty((chains * walkers, steps)), {}), 0
    for written in move.fill(trace, thin, rng):
        report(chains * draws * written // steps - reported)
        reported = chains * draws * written // steps
    if whole is not values:
        values[:] = whole[:, :draws]

    def by_chain(series: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(series.reshape(chains, -1)[:, :draws])

    return Run(values, by_chain(trace.energy), {name: by_chain(series) for name, series in trace.statistics.items()})


def _same(value: Any) -> Any:
    """As a Dask task, this keeps a value where the scheduler can rebuild it after losing a worker."""
    return value


def _run_one_chain(
    move: Move, thin: int, k: int, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[Run, Any, Any]:
    """On a worker. Returns the run, and its walkers' last points and energies."""
    move, own = copy.copy(move), slice(k * move.walkers_a_chain, (k + 1) * move.walkers_a_chain)
    move.start(move.points[own], move.energy[own], rng)
    return _run(move, thin, np.empty((1, *shape)), rng, silent), move.points, move.energy
