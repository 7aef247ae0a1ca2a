"""The owner of the compiled round's state, and its door to the general loop."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from samplers import plan
from samplers._numba.interrupts import uninterrupted
from samplers._numba.lanes import LANES
from samplers._numba.native import (
    BLOCKS,
    INTEGER,
    POINT,
    POINTS,
    REAL,
    STRIDED_POINT,
    address_for,
    entry_point,
    type_of,
)
from samplers._numba.pointers import floats_at
from samplers._numba.vectorised import is_in_use
from samplers.checks import check_room
from samplers.kernels.blocks import aligned_empty, out_of_blocks
from samplers.kernels.random import new_streams
from samplers.kernels.threads import run_jobs
from samplers.losses.energy import Energy, Term, term_energy
from samplers.losses.table import TableLoss
from samplers.moves.fit import Preconditioner
from samplers.online import renewal, rounds
from samplers.online.past import SPARE_ROWS, compact_all
from samplers.online.pilots import RECORD_ROWS, first_record, pilot_count
from samplers.online.state import (
    FRESH_DRAWS,
    GENERAL_ROUND,
    MOST_STAGES,
    NUMBERS,
    PCN_STEPS,
    REPLAY,
    Learners,
    Model,
    Room,
)
from samplers.online.tracker import Pilots, Tracker
from samplers.priors.base import Prior
from samplers.priors.free import first_tuning
from samplers.smc.change import Effort
from samplers.smc.population import Population
from samplers.smc.tempering import NO_MOVE, Particles, Stage

_PAIR = 2 * LANES  # particles come in blocks and their mirror images
_LONG_REPLAY = 5e-3  # seconds, from which threads pay and Ctrl-C should be heard
_WORK_A_THREAD = 2_000_000  # rounds * particles * dim: about half a millisecond
_COPIES = 4  # of the points, in all their forms, counted as float64
_COMPILED_MOVES = {
    FRESH_DRAWS: ("importance", "fresh draws from a fitted Student-t have even weights"),
    PCN_STEPS: ("metropolis", "fresh draws from a fitted Student-t have uneven weights"),
}

LastMove = tuple[str, str]  # a name, and the reason for that move


class Settings(NamedTuple):
    prior: Prior
    loss: TableLoss  # any of the right kind. Its rows do not count
    particles: int
    discount: float = 1.0
    effort: Effort = Effort()
    follows_leader: bool = True

    @property
    def pilots(self) -> int:
        is_needed = self.follows_leader and not (self.prior.log_concave and self.loss.convex)
        return pilot_count(self.particles) if is_needed else 0


class Engine:
    """Independent learners with the same settings. Whoever reads or changes them from Python holds `lock`."""

    def __init__(
        self, settings: Settings, learners: Learners, tables: list[np.ndarray], general_moves: list[LastMove]
    ) -> None:
        """It takes the arrays over. Each table holds at least its learner's past rows."""
        prior, loss = settings.prior, settings.loss
        self.settings = settings
        self.learners = learners
        self.general_moves = general_moves  # the general loop's last, for each learner
        self.lock = threading.RLock()
        self._tables = tables
        self._spare: Learners | None = None
        self._handles = list(filter(is_in_use, loss.handles))
        learners.numbers["table"] = [table.ctypes.data for table in tables]
        learners.numbers["capacity"] = [len(table) for table in tables]
        replay, parameters = loss.replay_kernel()
        renews = bool(replay) and plan.renews_in_kernel(prior, settings.particles, settings.effort.method)
        self.model = Model(
            particles=settings.particles,
            width=loss.width,
            discount=settings.discount,
            is_squared=loss.is_squared,
            labels=loss.labels,
            replay=replay,
            loss_parameters=parameters,
            long_replay=math.ceil(_LONG_REPLAY / (settings.particles * (loss.row_cost or 1.0))),
            to_points=_to_points_address(prior.free_map.to_points) if renews else 0,
            to_free=_to_free_address(prior.free_map.to_free) if renews else 0,
            prior_parameters=prior.free_map.parameters if renews else np.empty((0, 0)),
            renew=0,
            good_ess=plan.GOOD_WEIGHTS * settings.particles,
            max_moves=settings.effort.max_moves or 0,
            has_far_modes=prior.hides_mass,
            owner=id(self),
        )
        self.room = self.new_room()
        self.kernels = _kernels(self)
        if renews:
            self.model = self.model._replace(renew=self.kernels.renew_address)

    @classmethod
    def from_prior(cls, settings: Settings, size: int, rng: np.random.Generator) -> "Engine":
        """Under a symmetric prior the particles start in mirrored pairs, which makes its mean exact."""
        settings.prior.check_proper("an online learner")
        prior, learners = settings.prior, empty_learners(settings, size)
        mirrored = prior.symmetric and not prior.hides_mass
        count = learners.energy.shape[1] // (2 if mirrored else 1)
        draws, learners.stream[:] = prior.sample(size * count, rng=rng), new_streams(rng, size)
        rounds.fill_from_rows(draws.reshape(size, count, -1), mirrored, learners.points)
        if settings.pilots:
            pilots = prior.sample(size * settings.pilots, rng=rng)
            rounds.fill_from_rows(pilots.reshape(size, settings.pilots, -1), False, learners.pilots)
            learners.record[:] = first_record(np.zeros(settings.pilots), 0.0, 0)
        learners.weights[:, : settings.particles] = 1 / settings.particles
        rounds.set_all_offsets(learners)
        return cls(settings, learners, list(np.empty((size, SPARE_ROWS, settings.loss.width))), [NO_MOVE] * size)

    @classmethod
    def from_tracker(cls, settings: Settings, tracker: Tracker) -> "Engine":
        """One learner that goes on from a population, whose energy is nothing or one loss of the settings' kind."""
        table = np.empty((0, settings.loss.width))
        for term in tracker.population.energy.terms:
            table = term.loss.times(term.rate).table.values
        learners = _as_learner(settings, tracker.with_pilots(settings.effort) if settings.pilots else tracker)
        learners.numbers["rows"] = len(table)
        return cls(settings, learners, [table], [tracker.population.particles.last_move])

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.settings, *self.contents())

    def contents(self, which: np.ndarray | None = None) -> tuple[Learners, list[np.ndarray], list[LastMove]]:
        """A copy of these learners, by default all, as the constructor takes them."""
        which = np.arange(len(self._tables)) if which is None else which
        learners = _taken(self.learners, which, empty_learners(self.settings, len(which)))
        tables = [self._tables[k][:rows].copy() for k, rows in zip(which, learners.numbers["rows"], strict=True)]
        return learners, tables, [self.general_moves[k] for k in which]

    def copy(self, which: np.ndarray | None = None) -> "Engine":
        return Engine(self.settings, *self.contents(which))

    def new_room(self) -> Room:
        size, record = self.learners.energy.shape[1], self.learners.record.shape[1:]
        return Room(np.empty(size), np.empty(size, np.float32), np.empty(record), np.empty((1, self.model.width)))

    def tracker(self, k: int) -> Tracker:
        """Learner k as a value that later rounds do not change."""
        learners, (prior, loss, count, *_) = self.learners, self.settings
        numbers, weights = learners.numbers[k], learners.weights[k, :count].astype(np.float64)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights / weights.sum())
        particles = Particles(
            points=out_of_blocks(learners.points[k], count).copy(),
            log_weights=log_weights,
            energy=learners.energy[k, :count].copy(),
            log_evidence=float(numbers["log_evidence"]),
            preconditioner=Preconditioner.first(prior.dim),
            step=float(numbers["step"]),
            stream=learners.stream[k].copy(),
            met_forbidden=not loss.convex,
            unmixed=int(numbers["unmixed"]),
            last_move=_COMPILED_MOVES.get(numbers["last_move"], self.general_moves[k]),
        )
        rows = self._tables[k][: numbers["rows"]]  # only a compaction ever changes rows that were written
        past = loss.with_rows(rows.copy() if self._compacts else rows)
        energy = Energy(Term(past, float(numbers["scale"]), False)) if len(rows) else Energy()
        stages = tuple(
            Stage(level, ess, int(moves)) for level, ess, moves in learners.stages[k, : numbers["stages"]].tolist()
        )
        pilots = None
        if learners.pilots.size:
            pilots = Pilots(out_of_blocks(learners.pilots[k], self.settings.pilots), learners.record[k].copy())
        population = Population(prior, particles, energy, stages, int(numbers["rounds"]))
        return Tracker(population, pilots, float(numbers["freshness"]))

    def reserve(self, which: np.ndarray, more: np.ndarray | int) -> None:
        """Room for so many more rows in each of these learners' tables."""
        numbers = self.learners.numbers
        needed = numbers["rows"][which] + more
        is_short = needed > numbers["capacity"][which]
        if is_short.any():
            check_room("the past rows", int(needed.max()), self.model.width)
            self._grow(which[is_short], needed[is_short])

    @uninterrupted
    def _grow(self, which: np.ndarray, needed: np.ndarray) -> None:
        numbers = self.learners.numbers
        for k, rows, length in zip(which.tolist(), numbers["rows"][which].tolist(), needed.tolist(), strict=True):
            table = np.empty((max(length, 2 * rows), self.model.width))
            table[:rows] = self._tables[k][:rows]
            numbers["table"][k], numbers["capacity"][k], self._tables[k] = table.ctypes.data, len(table), table

    def learn(self, rows: np.ndarray) -> None:
        """One round of the first learner, at the rate 1, on rows in the table's form."""
        while self.kernels.learn(self.learners, self.model, self.room, 0, rows, 1.0) == rounds.NO_ROOM:
            self.reserve(np.zeros(1, np.int64), len(rows))

    def predict(self, which: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The posterior means (learners, rows) of x . theta, for rows X (learners, rows, dim)."""
        out = np.empty(X.shape[:2])
        rounds.predict_each(self.learners, which, X, out)
        return out

    def predict_and_learn(self, X: np.ndarray, y: np.ndarray, weight: float) -> np.ndarray:
        """The first learner's prediction before each of these checked rows, which it learns at the rate 1."""
        ones = np.ones((1, len(y)))
        stream = rounds.Stream(X[None], y[None], weight * ones, ones, np.empty(ones.shape), np.empty((1, 0, 0)))
        self.play(np.zeros(1, np.int64), stream, self.learners.stream, 0, len(y))
        return stream.predictions[0]

    def play(self, which: np.ndarray, stream: rounds.Stream, draw_streams: np.ndarray, first: int, end: int) -> None:
        """These rounds of a stream, which has rows for each entry of `which`. A learner may be named more than once."""
        names, repeats = np.unique(which, return_counts=True) if len(which) > 1 else (which, 1)
        self.reserve(names, repeats * (end - first))
        work = (end - first) * len(which) * self.learners.points[0].size
        can_share = self.model.replay and self.settings.prior.thread_safe and len(names) == len(which)
        threads = min(self.settings.effort.threads, len(which), 1 + work // _WORK_A_THREAD) if can_share else 1

        def job(part: slice, room: Room) -> None:
            own = rounds.Stream(*(array[part] for array in stream))
            rounds.run_stream(self.learners, self.model, room, draw_streams, which[part], own, first, end)

        if threads == 1:
            return job(slice(None), self.room)
        ends = np.linspace(0, len(which), threads + 1).astype(int)
        run_jobs([partial(job, slice(*ends[k : k + 2]), self.new_room()) for k in range(threads)], threads)

    @contextmanager
    def undone_on(self, failure: type[BaseException], which: np.ndarray, *, one_round: bool) -> Iterator[None]:
        """Put these learners back if the block fails so. `one_round` says that none of them learns more than that."""
        if self._compacts:
            compact_all(self.learners, self.model, which)  # so that one round leaves the rows as they are
        if one_round and len(which) > 1:  # which comes so often that fresh memory would cost more than the round
            self._spare = self._spare or empty_learners(self.settings, len(self._tables))
            saved = _taken(self.learners, which, Learners(*(array[: len(which)] for array in self._spare)))
        else:
            saved = Learners(*(array[which] for array in self.learners))
        copies_rows = self._compacts and not one_round
        tables = {k: self._tables[k][: self.learners.numbers["rows"][k]].copy() for k in which if copies_rows}
        try:
            yield
        except failure:
            self._write(which, saved, tables)
            raise

    @property
    def _compacts(self) -> bool:
        return self.model.is_squared or self.model.discount < 1

    @uninterrupted
    def _write(self, which: Any, arrays: Sequence[np.ndarray], tables: dict[int, np.ndarray]) -> None:
        """Overwrite these learners, as one step. Their tables stay where they are."""
        for field in ("table", "capacity"):
            arrays[0][field] = self.learners.numbers[field][which]
        for target, source in zip(self.learners, arrays, strict=True):
            target[which] = source
        for k, rows in tables.items():
            self._tables[k][: len(rows)] = rows

    def check_lanes(self) -> None:
        """If the vectorised loss has been withdrawn, the weights may be wrong: temper every learner anew."""
        if all(map(is_in_use, self._handles)):
            return
        for k in range(len(self._tables)):
            numbers, population = self.learners.numbers[k], self.tracker(k).population
            fresh = Tracker(population.afresh(population.energy, self.settings.effort))
            self._commit(
                k, fresh.with_pilots(self.settings.effort) if self.settings.pilots else fresh, 0, 1.0, numbers["rate"]
            )
        self._handles = list(filter(is_in_use, self._handles))

    def __call__(self, request: int, *details: Any) -> None:
        """What kernels ask of Python. Any call lets a waiting Ctrl-C through."""
        if request == REPLAY:
            self._replay(*details)
        elif request == GENERAL_ROUND:
            self._general_round(*details)

    def _replay(self, rows: int, count: int, scale: float, blocks: int, block_count: int, out: int) -> None:
        loss = self.settings.loss.with_rows(floats_at(rows, (count, self.model.width)))
        points = out_of_blocks(floats_at(blocks, (block_count, self.settings.prior.dim, LANES)), block_count * LANES)
        floats_at(out, (len(points),))[:] = (
            term_energy(Term(loss, scale, False), points, self.settings.effort.threads) if count else 0.0
        )

    def _general_round(self, k: int, added: int, kept: float, rate: float) -> None:
        numbers = self.learners.numbers[k]
        new = self.settings.loss.with_rows(self._tables[k][numbers["rows"] : numbers["rows"] + added])
        term = Term(new.times(numbers["scale"] * kept), 1.0, False)
        tracker = self.tracker(k).updated(term, self.settings.effort, kept, watched=bool(self.settings.pilots))
        self._commit(k, tracker, added, kept, rate)

    def _commit(self, k: int, tracker: Tracker, added: int, kept: float, rate: float) -> None:
        learner, old = _as_learner(self.settings, tracker), self.learners.numbers[k]
        carried = old["rows"] + added, old["compact_at"], old["scale"] * kept, rate
        learner.numbers[["rows", "compact_at", "scale", "rate"]] = carried
        learner.tuning[0], learner.factor[0] = self.learners.tuning[k], self.learners.factor[k]
        self._write([k], learner, {})
        self.general_moves[k] = tracker.population.particles.last_move


def empty_learners(settings: Settings, size: int) -> Learners:
    """Before any round, and with no particles yet."""
    prior, count = settings.prior, -(-settings.particles // _PAIR) * _PAIR
    check_room("the particles", _COPIES, size, count + settings.pilots, prior.dim)
    numbers = np.zeros(size, NUMBERS)
    numbers[["scale", "rate", "freshness", "step"]] = 1.0
    numbers["compact_at"] = SPARE_ROWS + prior.dim
    shape = (size, count // LANES, prior.dim, LANES)
    return Learners(
        numbers=numbers,
        points=aligned_empty(shape),
        offsets=aligned_empty(shape, np.float32),
        frame=np.empty((size, 2, prior.dim)),
        energy=np.zeros((size, count)),
        weights=np.zeros((size, count), np.float32),
        tuning=np.tile(first_tuning(prior.dim), (size, 1)),
        factor=np.tile(np.eye(prior.dim if prior.dim <= plan.MAX_FITTED_DIM else 0), (size, 1, 1)),
        stream=np.empty((size, 4, LANES), np.uint64),
        stages=np.zeros((size, MOST_STAGES, 3)),
        pilots=np.empty((size, settings.pilots // LANES, prior.dim, LANES)),
        record=np.zeros((size, RECORD_ROWS, settings.pilots)),
    )


def _taken(learners: Learners, which: np.ndarray, out: Learners) -> Learners:
    for source, target in zip(learners, out, strict=True):
        np.take(source, which, axis=0, out=target, mode="clip")  # the default mode copies twice
    return out


def _as_learner(settings: Settings, tracker: Tracker) -> Learners:
    count, learner = settings.particles, empty_learners(settings, 1)
    population, particles = tracker.population, tracker.population.particles
    learner.stream[0] = particles.stream
    padded = np.minimum(np.arange(learner.energy.shape[1]), count - 1)
    rounds.fill_from_rows(particles.points[None, padded], False, learner.points)
    rounds.set_all_offsets(learner)
    learner.energy[0], learner.weights[0, :count] = particles.energy[padded], np.exp(particles.log_weights)
    if settings.pilots and tracker.pilots is not None:
        rounds.fill_from_rows(tracker.pilots.points[None], False, learner.pilots)
        learner.record[0] = tracker.pilots.record
    stages = population.stages[-MOST_STAGES:]
    learner.stages[0, : len(stages)] = np.reshape(stages, (-1, 3))
    numbers = learner.numbers
    numbers["rounds"], numbers["stages"], numbers["freshness"] = population.rounds, len(stages), tracker.freshness
    for field in ("log_evidence", "step", "unmixed"):
        numbers[field] = getattr(particles, field)
    return learner


@cache
def _to_points_address(kernel: Any) -> int:
    return address_for(kernel, POINTS, POINT, BLOCKS, BLOCKS, POINT)


@cache
def _to_free_address(kernel: Any) -> int:
    return address_for(kernel, POINTS, POINT, type_of(True), BLOCKS, BLOCKS, type_of(np.empty((4, LANES), np.uint64)))


class _Kernels:
    """The compiled round, bound to its types, which are the same for every engine. Each is compiled on first use."""

    def __init__(self, engine: Engine) -> None:
        self._state = tuple(map(type_of, (engine.learners, engine.model, engine.room)))
        self._cloud = tuple(map(type_of, (engine.learners.points, engine.learners.weights, engine.learners.stream)))

    @cached_property
    def learn(self) -> Any:
        return entry_point(rounds.learn, *self._state, INTEGER, POINTS, REAL)

    @cached_property
    def learn_row(self) -> Any:
        return entry_point(rounds.learn_row, *self._state, *_ROW_TYPES)

    @cached_property
    def learn_row_address(self) -> int:
        return address_for(rounds.learn_row, *self._state, *_ROW_TYPES)

    @cached_property
    def draw(self) -> Any:
        return entry_point(rounds.draw_one, *self._cloud, INTEGER, POINT)

    @cached_property
    def renew_address(self) -> int:
        return address_for(renewal.temper, *self._state, INTEGER, INTEGER, REAL, REAL)


_ROW_TYPES = (INTEGER, STRIDED_POINT, REAL, REAL, REAL)
_shared: list[_Kernels] = []


def _kernels(engine: Engine) -> _Kernels:
    if not _shared:
        _shared.append(_Kernels(engine))
    return _shared[0]
