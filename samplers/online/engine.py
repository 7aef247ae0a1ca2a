"""Independent learners with the same settings, each on the carrier that suits its law."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from samplers import plan
from samplers._numba.interrupts import SIGNAL_CHECK, uninterrupted
from samplers._numba.vectorised import is_in_use
from samplers.kernels.random import new_streams
from samplers.kernels.threads import run_jobs
from samplers.losses.rows import RowLoss
from samplers.online.carrier import LEARNED, NEEDS_PARTICLES, Carrier, Stream, draw_each, predict_each, run_stream
from samplers.online.particles.carrier import ParticleCarrier
from samplers.online.particles.tracker import Tracker
from samplers.online.past import HISTORY_FIELDS, LEAVING_SITES, ON_PARTICLES, ON_SITES, Past
from samplers.online.settings import Settings
from samplers.online.sites.carrier import SiteCarrier
from samplers.online.sites.cloud import SitePopulation
from samplers.online.sites.priors import has_sites
from samplers.online.sites.state import NOTE_COLUMNS, SITE_COLUMNS

Contents = dict[str, Any]  # of some learners, as plain arrays by name

_WORK_A_THREAD = 2_000_000  # multiplications: about half a millisecond
_SECONDS_A_CALL = 0.05  # for which `run` goes on before Ctrl-C is heard
_LARGEST_SEED = 2**63


class Engine:
    """Whoever reads or changes the learners from Python holds `lock`."""

    def __init__(self, settings: Settings, seeds: np.ndarray, draw_streams: np.ndarray, reserved_rows: int = 0) -> None:
        """With no laws yet, and with room for so many rows of each learner."""
        prior = settings.prior
        loss = settings.loss
        effort = settings.effort
        self.settings = settings
        self.draw_streams = draw_streams
        self.lock = threading.RLock()
        may_be_convex = isinstance(loss, RowLoss) and (loss.convex or loss.loss.function is not None)
        self.tries_sites = plan.tries_sites(has_sites(prior), may_be_convex, effort.method, effort.max_moves)
        self.past = Past(
            settings, NOTE_COLUMNS if self.tries_sites and not loss.is_squared else 0, seeds, reserved_rows
        )
        self.past.ledger["carrier"] = ON_SITES if self.tries_sites else ON_PARTICLES
        self._carriers = self.past.ledger["carrier"]
        self._handles = list(filter(is_in_use, loss.handles))

    @cached_property
    def sites(self) -> SiteCarrier:
        return SiteCarrier(self.settings, self.past, self.draw_streams)

    @cached_property
    def particles(self) -> ParticleCarrier:
        return ParticleCarrier(self.settings, self.past, self.draw_streams)

    def carrier(self, k: int) -> Carrier:
        return self.particles if self._carriers[k] else self.sites

    def rounds(self, which: Any) -> Any:
        return self.past.ledger["rounds"][which]

    # Making and copying.

    @classmethod
    def from_prior(cls, settings: Settings, size: int, rng: np.random.Generator, reserved_rows: int = 0) -> "Engine":
        settings.prior.check_proper("an online learner")
        engine = cls(settings, rng.integers(_LARGEST_SEED, size=size), new_streams(rng, size), reserved_rows)
        if engine.tries_sites:
            engine.sites.start_from_prior()
        else:
            engine.particles.start_from_prior(rng)
        return engine

    @classmethod
    def from_tracker(cls, settings: Settings, tracker: Tracker, draw_streams: np.ndarray) -> "Engine":
        """One learner that goes on from a population, whose energy is nothing or one loss of the settings' kind."""
        population = tracker.population
        seeds = np.random.default_rng(population.particles.stream[0, 0]).integers(_LARGEST_SEED, size=1)
        engine = cls(settings, seeds, draw_streams)
        history = engine.past.ledger[HISTORY_FIELDS][0].copy()
        history["rounds"] = population.rounds
        rows = engine.past.rows(0)
        for term in population.energy.terms:
            rows = term.loss.times(term.rate).table.values
        history["rows"] = len(rows)
        engine.past.write(0, history, rows)
        if not engine.move_to_sites(0):
            engine.particles.start_from(0, tracker)
        return engine

    def move_to_sites(self, k: int) -> bool:
        """If they can carry the learner's rows. Otherwise it is left to its particles."""
        is_carried = self.tries_sites and self.sites.start_again(k)
        self._carriers[k] = ON_SITES if is_carried else ON_PARTICLES
        return is_carried

    def contents(self, which: np.ndarray) -> Contents:
        """A copy of these learners."""
        past = self.past
        contents = dict[str, Any](sites=None, particles=None)
        for carrier, places in self._groups(which):
            saved = contents["sites" if carrier.code == ON_SITES else "particles"] = carrier.saved(which[places])
            if carrier.code == ON_SITES:
                saved["of_rows"] = np.concatenate([past.notes(k)[:, :SITE_COLUMNS] for k in which[places]])
        history = {name: past.ledger[name][which] for name in HISTORY_FIELDS}
        rows = np.concatenate([past.rows(k) for k in which])
        return contents | {"history": history, "rows": rows, "draw_generators": self.draw_streams[which]}

    @classmethod
    def from_contents(cls, settings: Settings, contents: Contents) -> "Engine":
        history = contents["history"]
        sites = contents["sites"]
        engine = cls(settings, history["seed"], contents["draw_generators"].copy())
        first_site = 0
        for k, rows in enumerate(np.split(contents["rows"], history["rows"].cumsum()[:-1])):
            engine.past.write(k, tuple(history[name][k] for name in HISTORY_FIELDS), rows)
            if history["carrier"][k] == ON_SITES:
                engine.past.notes(k)[:, :SITE_COLUMNS] = sites["of_rows"][first_site : first_site + len(rows)]
                first_site += len(rows)
        for carrier, places in engine._groups(np.arange(len(history["seed"]))):
            carrier.restore(places, sites if carrier.code == ON_SITES else contents["particles"])
        return engine

    def copy(self, which: np.ndarray | None = None) -> "Engine":
        return Engine.from_contents(*self._parts(which))

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine.from_contents, self._parts(None)

    def _parts(self, which: np.ndarray | None) -> tuple[Settings, Contents]:
        return self.settings, self.contents(np.arange(len(self._carriers)) if which is None else which)

    # Reading.

    def population(self, k: int) -> Any:
        """Learner k as a `Population`, or what stands for one. Later rounds do not change it."""
        if self._carriers[k]:
            return self.particles.tracker(k).population
        return SitePopulation(self.copy(np.array([k])).sites)

    def tracker(self, k: int) -> Tracker:
        """Learner k as the general loop takes it."""
        return self.particles.tracker(k) if self._carriers[k] else Tracker(self.population(k).as_particles())

    def draw(self, which: np.ndarray) -> np.ndarray:
        out = np.empty((len(which), 1, self.settings.prior.dim))
        for carrier, places in self._groups(which):
            draw_each(carrier.access, carrier.kernels.draw_address, which, places, out)
        return out[:, 0]

    def draw_one(self, k: int) -> np.ndarray:
        carrier = self.carrier(k)
        out = np.empty(self.settings.prior.dim)
        carrier.kernels.draw_one(carrier.access, carrier.kernels.draw_address, k, out)
        return out

    def predict(self, which: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The laws' means (learners, rows) of x . theta, for rows X (learners, rows, dim)."""
        X = np.ascontiguousarray(X)  # the kernels read a row by its address
        out = np.empty(X.shape[:2])
        for carrier, places in self._groups(which):
            predict_each(carrier.access, carrier.kernels.predict_address, which, places, X, out)
        return out

    # Learning.

    def try_row(self, k: int, x: np.ndarray, y: float, weight: float, rate: float) -> bool:
        """One round in one compiled call. False, having changed nothing, if the row needs more than that."""
        carrier = self.carrier(k)
        kernels = carrier.kernels
        return (
            carrier.needs_no_undo
            and kernels.learn_row(carrier.access, kernels.learn_address, k, x, y, weight, rate) == LEARNED
        )

    def learn(self, k: int, rows: np.ndarray, rate: float) -> None:
        """One round on checked rows in the table's form."""
        if len(rows) == 1 and self.carrier(k).needs_no_undo and self._learn_rows(k, rows, rate) == LEARNED:
            return
        which = np.array([k])
        with self.undone_on(BaseException, which, one_round=True):
            self.past.reserve(which, len(rows))
            if self._learn_rows(k, rows, rate) == NEEDS_PARTICLES:
                self._move_to_particles(k)
                self._learn_rows(k, rows, rate)

    def _learn_rows(self, k: int, rows: np.ndarray, rate: float) -> int:
        carrier = self.carrier(k)
        return carrier.kernels.learn_rows(carrier.access, carrier.kernels.learn_address, k, rows, rate)

    def play(self, stream: Stream, end: int) -> None:
        """Up to this round of the stream. A learner may be named more than once."""
        which = stream.which
        names, repeats = np.unique(which, return_counts=True) if len(which) > 1 else (which, 1)
        rounds = end - int(stream.learned.min())
        self.past.reserve(names, repeats * rounds)
        while stream.learned.min() < end:
            for carrier, places in self._groups(which):
                threads = min(self.settings.effort.threads, len(places))
                threads = min(threads, 1 + rounds * len(places) * carrier.work_a_round // _WORK_A_THREAD)
                self._play_on(carrier, stream, places, end, threads if len(names) == len(which) else 1)
            for k in names[self._carriers[names] == LEAVING_SITES].tolist():
                self._move_to_particles(k)

    @staticmethod
    def _play_on(carrier: Carrier, stream: Stream, places: np.ndarray, end: int, threads: int) -> None:
        kernels = carrier.kernels
        draw = kernels.draw_address if stream.draws.size else 0  # so that it is compiled only if it is needed
        addresses = kernels.learn_address, draw, kernels.predict_address
        if threads == 1 or not carrier.thread_safe:
            return run_stream(carrier.access, carrier.code, addresses, stream, places, end)
        parts = np.array_split(places, threads)
        run_jobs(
            [partial(run_stream, carrier.new_access(), carrier.code, addresses, stream, part, end) for part in parts],
            threads,
        )

    def run(self, stream: Stream, undo: Callable[[], None]) -> None:
        """The whole stream, a piece at a time. Ctrl-C leaves all learners after the same round."""
        which = stream.which
        length = stream.y.shape[1]
        if not self.past.compacts:  # every row will be kept, so the tables grow once and not in each piece
            self.past.reserve(which, length)
        first = 0
        rounds = 1
        while first < length:
            end = min(first + rounds, length)
            start = time.perf_counter()
            if (self._carriers[which] == ON_SITES).any():
                self._play_whole(stream, end, undo)
            else:
                with self.undone_on(KeyboardInterrupt, which, one_round=False) if len(which) > 1 else nullcontext():
                    self.play(stream, end)
            is_quick = time.perf_counter() - start < _SECONDS_A_CALL
            first = end
            rounds = 4 * rounds if is_quick else max(rounds // 2, 1)

    @uninterrupted
    def _play_whole(self, stream: Stream, end: int, undo: Callable[[], None]) -> None:
        """Sites can go back only to the start of a call. So Ctrl-C waits, unless the user's own loss raises it."""
        try:
            self.play(stream, end)
        except KeyboardInterrupt:
            undo()
            raise

    @contextmanager
    def undone_on(self, failure: type[BaseException], which: np.ndarray, *, one_round: bool) -> Iterator[Any]:
        """Put these learners back if the block fails so. `one_round` says that none of them learns more than that."""
        past = self.past
        past.compact(which)  # so that one round leaves the rows as they are
        history = past.ledger[HISTORY_FIELDS][which]
        draw_streams = self.draw_streams[which]
        copied = which.tolist() if past.compacts and not one_round else ()
        tables = {k: (past.ledger[HISTORY_FIELDS][k].copy(), past.rows(k).copy(), past.notes(k).copy()) for k in copied}
        carriers = {carrier: carrier.undo_for(which[places]) for carrier, places in self._groups(which)}

        @uninterrupted
        def undo() -> None:
            past.ledger[HISTORY_FIELDS][which] = history
            self.draw_streams[which] = draw_streams
            for k, own in tables.items():
                past.write(k, *own)
            for undo_carrier in carriers.values():
                undo_carrier()

        checks = [carrier.model["signal_check"] for carrier in carriers if isinstance(carrier, SiteCarrier)]
        try:
            for check in checks:
                check[0] = SIGNAL_CHECK
            yield undo
        except failure:
            undo()
            raise
        finally:
            for check in checks:
                check[0] = 0

    def check_lanes(self) -> None:
        """If the vectorised loss has been withdrawn, the laws may be wrong: find each anew."""
        if all(map(is_in_use, self._handles)):
            return
        for k in range(len(self._carriers)):
            if self._carriers[k] or not self.sites.start_again(k):
                self._move_to_particles(k)
        self._handles = list(filter(is_in_use, self._handles))

    def _move_to_particles(self, k: int) -> None:
        self.particles.start_again(k)
        self._carriers[k] = ON_PARTICLES

    def _groups(self, which: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """Each carrier that has any of these learners, with their places among them."""
        on_sites = self._carriers[which] == ON_SITES
        if on_sites.any():
            yield self.sites, on_sites.nonzero()[0]
        if not on_sites.all():
            yield self.particles, (~on_sites).nonzero()[0]
