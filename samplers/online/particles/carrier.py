"""The owner of the particles' compiled state, and its door to the general loop."""

import math
from functools import cache
from typing import Any

import numpy as np

from samplers import plan
from samplers._numba.interrupts import SIGNAL_CHECK, uninterrupted
from samplers._numba.lanes import LANES
from samplers._numba.native import BLOCKS, INTEGER, POINT, POINTS, REAL, address_for, type_of
from samplers._numba.pointers import floats_at
from samplers.checks import check_memory
from samplers.kernels.blocks import aligned_empty, out_of_blocks
from samplers.kernels.random import new_streams
from samplers.losses.energy import Term, term_energy
from samplers.moves.fit import Preconditioner
from samplers.online.carrier import Arrays, Carrier, Kernels
from samplers.online.particles import renewal, rounds
from samplers.online.particles.pilots import RECORD_ROWS, first_record, pilot_count
from samplers.online.particles.state import (
    FRESH_DRAWS,
    GENERAL_LOOP,
    MOST_STAGES,
    NUMBERS,
    PCN_STEPS,
    Learners,
    Model,
    State,
    Workspace,
)
from samplers.online.particles.tracker import Pilots, Tracker
from samplers.online.past import ON_PARTICLES, Past, close_round
from samplers.online.settings import Settings
from samplers.priors.free import first_tuning
from samplers.smc.population import Population
from samplers.smc.tempering import NO_MOVE, Particles, Stage

_PAIR = 2 * LANES  # particles come in blocks and their mirror images
_LONG_REPLAY = 5e-3  # seconds, from which threads pay and Ctrl-C should be heard
_COPIES = 4  # of the points, in all their forms, counted as float64
_COMPILED_MOVES = {
    FRESH_DRAWS: ("importance", "fresh draws from a fitted Student-t have even weights"),
    PCN_STEPS: ("pcn", "fresh draws from a fitted Student-t have uneven weights"),
}
_PLAIN_ARRAYS = ("energy", "weights", "tuning", "factor", "stream", "stages", "record")  # saved as they are


class ParticleCarrier(Carrier):
    code = ON_PARTICLES
    needs_no_undo = True
    _kernels = rounds.learn, rounds.draw, rounds.predict

    def __init__(self, settings: Settings, past: Past, draw_streams: np.ndarray) -> None:
        """With no particles yet."""
        super().__init__(settings, past, draw_streams)
        prior = settings.prior
        loss = settings.loss
        size = len(past.ledger)
        has_one_mode = prior.log_concave and loss.convex
        self._pilots = pilot_count(settings.particles) if settings.follows_leader and not has_one_mode else 0
        self.learners = _empty_learners(settings, self._pilots, size)
        self._general_moves = np.full((size, 2), NO_MOVE, object)  # the name of the general loop's last, and its reason
        self.arrays = (*self.learners, self._general_moves)
        self._callbacks = self._replay, self._general_round  # kept, since kernels know only their ids
        replay, parameters = loss.replay_kernel()
        renews = bool(replay) and plan.renews_in_kernel(
            prior.dim, prior.free_map is not None, settings.particles, settings.effort.method
        )
        self._model = Model(
            particles=settings.particles,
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
            replay_in_python=id(self._callbacks[0]),
            general_round=id(self._callbacks[1]),
            signal_check=SIGNAL_CHECK,
        )
        self.state = self.new_state()
        if renews:
            self._model = self._model._replace(renew=_renewal_address(self.kernels))
            self.state = self.state._replace(model=self._model)
        self.thread_safe = bool(replay) and prior.thread_safe
        self.work_a_round = self.learners.points[0].size

    def new_state(self) -> State:
        count = self.learners.energy.shape[1]
        record = self.learners.record.shape[1:]
        workspace = Workspace(np.empty(count), np.empty(count, np.float32), np.empty(record))
        return State(self.past.ledger, self.draw_streams, self.learners, self._model, workspace)

    def start_from_prior(self, rng: np.random.Generator) -> None:
        """All learners. Under a symmetric prior the particles start in mirrored pairs, which makes its mean exact."""
        prior = self.settings.prior
        learners = self.learners
        size = len(self.past.ledger)
        mirrored = prior.symmetric and not prior.hides_mass
        count = learners.energy.shape[1] // (2 if mirrored else 1)
        draws = prior.sample(size * count, rng=rng)
        learners.stream[:] = new_streams(rng, size)
        rounds.fill_from_rows(draws.reshape(size, count, -1), mirrored, learners.points)
        if self._pilots:
            pilots = prior.sample(size * self._pilots, rng=rng)
            rounds.fill_from_rows(pilots.reshape(size, self._pilots, -1), False, learners.pilots)
            learners.record[:] = first_record(np.zeros(self._pilots), 0.0, 0)
        learners.weights[:, : self.settings.particles] = 1 / self.settings.particles
        rounds.set_all_offsets(learners.points, learners.offsets, learners.frame)

    def start_again(self, k: int) -> None:
        """Temper learner k from the prior to the law of its rows."""
        entry = self.past.ledger[k]
        energy = self.past.energy(k)
        rng = np.random.default_rng([entry["seed"], entry["rounds"]])
        population = Population.from_prior(self.settings.prior, self.settings.particles, rng)
        if energy.terms:
            population = population.tempered(energy, self.settings.effort)
        self.start_from(k, Tracker(population._replace(rounds=int(entry["rounds"]))))

    def start_from(self, k: int, tracker: Tracker) -> None:
        """Learner k takes the particles of the general loop."""
        self._write(k, tracker.with_pilots(self.settings.effort) if self._pilots else tracker)

    def tracker(self, k: int) -> Tracker:
        """Learner k as the general loop takes it."""
        learners = self.learners
        prior, loss, count, *_ = self.settings
        numbers = learners.numbers[k]
        weights = learners.weights[k, :count].astype(np.float64)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights / weights.sum())
        particles = Particles(
            points=out_of_blocks(learners.points[k], count).copy(),
            log_weights=log_weights,
            energy=learners.energy[k, :count].copy(),
            log_evidence=float(numbers["log_evidence"]),
            preconditioner=Preconditioner.first(prior),
            step=float(numbers["step"]),
            stream=learners.stream[k].copy(),
            met_forbidden=not loss.convex,
            unmixed=int(numbers["unmixed"]),
            last_move=_COMPILED_MOVES.get(numbers["last_move"], tuple(self._general_moves[k])),
        )
        stages = tuple(
            Stage(level, ess, int(moves)) for level, ess, moves in learners.stages[k, : numbers["stage_count"]].tolist()
        )
        pilots = None
        if self._pilots:
            pilots = Pilots(out_of_blocks(learners.pilots[k], self._pilots), learners.record[k].copy())
        population = Population(prior, particles, self.past.energy(k), stages, int(self.past.ledger["rounds"][k]))
        return Tracker(population, pilots, float(numbers["staleness"]))

    def saved(self, which: np.ndarray) -> Arrays:
        learners = self.learners
        numbers = {name: learners.numbers[name][which] for name in NUMBERS.names or ()}
        arrays = {name: getattr(learners, name)[which] for name in _PLAIN_ARRAYS}
        points = {name: _as_rows(getattr(learners, name)[which]) for name in ("points", "pilots")}
        return numbers | arrays | points | {"general_move": self._general_moves[which]}

    def restore(self, which: np.ndarray, saved: Arrays) -> None:
        learners = self.learners
        if saved["stage_count"].max() > MOST_STAGES:
            raise ValueError("the count of stages is impossible")
        if saved["weights"].min() < 0 or not np.allclose(saved["weights"].sum(axis=1), 1.0, atol=1e-3):
            raise ValueError("the particles' weights do not sum to 1")
        for name in NUMBERS.names or ():
            learners.numbers[name][which] = saved[name]
        for name in _PLAIN_ARRAYS:
            getattr(learners, name)[which] = saved[name]
        self._general_moves[which] = saved["general_move"]
        for k, points, pilots in zip(which.tolist(), saved["points"], saved["pilots"], strict=True):
            self._place(k, points, pilots)

    def _place(self, k: int, points: np.ndarray, pilots: np.ndarray | None) -> None:
        learners = self.learners
        own = slice(k, k + 1)
        rounds.fill_from_rows(points[None], False, learners.points[own])
        rounds.set_all_offsets(learners.points[own], learners.offsets[own], learners.frame[own])
        if self._pilots and pilots is not None:
            rounds.fill_from_rows(pilots[None], False, learners.pilots[own])

    @uninterrupted
    def _write(self, k: int, tracker: Tracker, round_to_close: tuple[int, float, float] | None = None) -> None:
        learners = self.learners
        count = self.settings.particles
        particles = tracker.population.particles
        padded = np.minimum(np.arange(learners.energy.shape[1]), count - 1)
        self._place(k, particles.points[padded], tracker.pilots and tracker.pilots.points)
        learners.stream[k] = particles.stream
        learners.energy[k] = particles.energy[padded]
        learners.weights[k, :count] = np.exp(particles.log_weights)
        if self._pilots and tracker.pilots is not None:
            learners.record[k] = tracker.pilots.record
        stages = tracker.population.stages[-MOST_STAGES:]
        learners.stages[k, : len(stages)] = np.reshape(stages, (-1, 3))
        numbers = learners.numbers[k]
        numbers["stage_count"] = len(stages)
        numbers["staleness"] = tracker.staleness
        numbers["last_move"] = GENERAL_LOOP
        for field in ("log_evidence", "step", "unmixed"):
            numbers[field] = getattr(particles, field)
        self._general_moves[k] = particles.last_move
        if round_to_close is not None:
            close_round.py_func(self.past.ledger.view(np.recarray)[k], *round_to_close)

    # Kernels call these two. Any call lets a waiting Ctrl-C through.

    def _replay(self, rows: int, count: int, scale: float, blocks: int, block_count: int, out: int) -> None:
        prior = self.settings.prior
        loss = self.settings.loss
        term = Term(loss.with_rows(floats_at(rows, (count, loss.width))), scale, False)
        points = out_of_blocks(floats_at(blocks, (block_count, prior.dim, LANES)), block_count * LANES)
        floats_at(out, (len(points),))[:] = term_energy(term, points, self.settings.effort.threads) if count else 0.0

    def _general_round(self, k: int, added: int, kept: float, rate: float) -> None:
        entry = self.past.ledger[k]
        new = self.settings.loss.with_rows(self.past.rows(k, added)[entry["rows"] :])
        term = Term(new.times(entry["scale"] * kept), 1.0, False)
        tracker = self.tracker(k).updated(term, self.settings.effort, kept, watched=bool(self._pilots))
        self._write(k, tracker, (added, kept, rate))


def _empty_learners(settings: Settings, pilots: int, size: int) -> Learners:
    prior = settings.prior
    count = -(-settings.particles // _PAIR) * _PAIR
    check_memory("the particles", _COPIES, size, count + pilots, prior.dim)
    numbers = np.zeros(size, NUMBERS)
    numbers["step"] = 1.0
    shape = (size, count // LANES, prior.dim, LANES)
    return Learners(
        numbers=numbers,
        points=aligned_empty(shape),
        offsets=aligned_empty(shape, np.float32),
        frame=np.empty((size, 2, prior.dim)),
        energy=np.zeros((size, count)),
        weights=np.zeros((size, count), np.float32),
        tuning=first_tuning(prior.dim)[None].repeat(size, axis=0),
        factor=np.eye(prior.dim if prior.dim <= plan.MAX_FITTED_DIM else 0)[None].repeat(size, axis=0),
        stream=np.empty((size, 4, LANES), np.uint64),
        stages=np.zeros((size, MOST_STAGES, 3)),
        pilots=np.empty((size, pilots // LANES, prior.dim, LANES)),
        record=np.zeros((size, RECORD_ROWS, pilots)),
    )


def _as_rows(blocks: np.ndarray) -> np.ndarray:
    """(learners, blocks, dim, LANES) as (learners, points, dim)."""
    size, count, dim, _ = blocks.shape
    return blocks.transpose(0, 1, 3, 2).reshape(size, count * LANES, dim)


@cache
def _renewal_address(kernels: Kernels) -> int:
    return address_for(renewal.temper, kernels.state_type, INTEGER, INTEGER, REAL, REAL)


@cache
def _to_points_address(kernel: Any) -> int:
    return address_for(kernel, POINTS, POINT, BLOCKS, BLOCKS, POINT)


@cache
def _to_free_address(kernel: Any) -> int:
    return address_for(kernel, POINTS, POINT, type_of(True), BLOCKS, BLOCKS, type_of(np.empty((4, LANES), np.uint64)))
