"""Online EWA over the weights of a linear model, one row at a time.

While the weights of the particles hold up, a row only reweights them, and a vector kernel runs through such rows in
float32. A row that would collapse the weights goes through the tempering loop instead.
"""

import copy
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline, kernel, lean_kernel
from samplers._numba.lanes import LANES, full, scratch, total, view
from samplers._numba.maths import rough_exp2
from samplers.kernels.blocks import in_blocks
from samplers.kernels.random import seed_stream
from samplers.losses.energy import Energy, make_term
from samplers.losses.formulas import loss_value
from samplers.losses.pointwise import Loss
from samplers.losses.risk import EmpiricalRisk
from samplers.priors.base import Prior, fill_draws
from samplers.results.cloud import Cloud
from samplers.smc.change import Change, Effort
from samplers.smc.population import Population
from samplers.smc.tempering import Particles, at_prior, temper

PAIR = 2 * LANES  # the kernel takes two vectors of particles at a time
_MAX_MOVES = 12  # a mean needs distinct particles more than independent ones, and later rows move them again
_COLLAPSED = 0.25  # the share of the particles under which the ESS sends a row through tempering
_CHUNK = 32  # rows that a pair of vectors runs through while it sits in registers


class _Scan(NamedTuple):
    size: tuple[int, ...]  # its length is the dimension, which the kernel is compiled for
    formula: Any
    rate: float
    blocks: np.ndarray  # the particles, (blocks, dim, LANES) float32
    powers: np.ndarray  # log2 of their weights, float32
    totals: np.ndarray  # the log evidence that `powers` leave out; the present log evidence


@inline
def _pass(scan: _Scan, features: np.ndarray, y: np.ndarray, powers: np.ndarray, sums: Any) -> None:
    """Write the powers after these rows. sums[3 i:] has the weights' sum and squares at row i, and its forecast."""
    dim, rate = len(scan.size), scan.rate / math.log(2.0)
    for k in range(3 * len(y) + 2):
        sums[k] = 0.0
    one, two = scratch(powers, scan.size, 1), scratch(powers, scan.size, 1)
    for k in range(0, len(scan.blocks), 2):
        for j in range(dim):
            one[j], two[j] = view(scan.blocks[k], 0)[j], view(scan.blocks[k + 1], 0)[j]
        p, q = view(scan.powers, 0)[k], view(scan.powers, 0)[k + 1]
        for i in range(len(y) + 1):
            v, w = rough_exp2(p), rough_exp2(q)
            sums[3 * i], sums[3 * i + 1] = sums[3 * i] + (v + w), sums[3 * i + 1] + v * v + w * w
            if i < len(y):
                g, h = features[i, 0] * one[0], features[i, 0] * two[0]
                for j in range(1, dim):
                    g, h = g + features[i, j] * one[j], h + features[i, j] * two[j]
                sums[3 * i + 2] = sums[3 * i + 2] + v * g + w * h
                label = full(g, y[i])
                p, q = p - rate * loss_value(scan.formula, g, label), q - rate * loss_value(scan.formula, h, label)
        view(powers, 0)[k], view(powers, 0)[k + 1] = p, q


@kernel
def _scan(scan: _Scan, features: np.ndarray, y: np.ndarray, predictions: np.ndarray) -> int:
    """Predict and learn rows up to the first that needs tempering, which is only predicted. Returns their count."""
    count, powers, done = len(scan.powers), np.empty_like(scan.powers), 0
    sums = scratch(powers, 3, 33)
    while done < len(y):
        rows = min(_CHUNK, len(y) - done)
        _pass(scan, features[done : done + rows], y[done : done + rows], powers, sums)
        good, mass, collapsed = 0, np.float64(total(sums[0])), False
        while good < rows and not collapsed and (good == 0 or mass > 2.0**-20):
            predictions[done + good] = total(sums[3 * good + 2]) / mass
            after, squares = np.float64(total(sums[3 * good + 3])), np.float64(total(sums[3 * good + 4]))
            collapsed = not (after > 2.0**-45 and after * after >= _COLLAPSED * count * squares)
            if not collapsed:
                good, mass = good + 1, after
        if good < rows:
            _pass(scan, features[done : done + good], y[done : done + good], powers, sums)
        scan.totals[1] = scan.totals[0] + math.log(mass / count)
        lift = 0.0 if mass > 2.0**-20 else np.floor(math.log2(count / mass))  # keeps the weights within float32
        scan.totals[0] -= lift * math.log(2.0)
        for k in range(count):
            scan.powers[k] = powers[k] + lift
        done += good
        if collapsed:
            break
    return done


@lean_kernel
def _draw_pairs(geometry: Any, words: np.ndarray, stream: np.ndarray, half: np.ndarray, blocks: np.ndarray) -> None:
    """Seed the stream, fill `half` with exact draws, and write their blocks, each followed by its mirror image."""
    seed_stream(words, stream)
    fill_draws(geometry, stream, half)
    for k in range(len(blocks) // 2):
        for j in range(half.shape[1]):
            for lane in range(LANES):
                blocks[2 * k, j, lane] = half[k * LANES + lane, j]
                blocks[2 * k + 1, j, lane] = -half[k * LANES + lane, j]


class OnlineLinear:
    """Particles for exp(-rate * sum_i loss(features_i . x, y_i)) * prior, under a symmetric prior.

    They start in mirrored pairs, which makes the prior's mean exact. The state depends on the rows alone, and not on
    how they were cut into calls. `learn` replaces arrays and changes none, so a shallow copy is a snapshot.
    """

    def __init__(self, prior: Prior, loss: Loss, rate: float, particles: int, seed: int) -> None:
        self._prior = prior
        self._loss = loss
        self._rate = rate
        count = -(-particles // PAIR) * PAIR
        self._half = np.empty((count // 2, prior.dim))
        self._stream = np.empty((4, LANES), np.uint64)
        blocks = np.empty((count // LANES, prior.dim, LANES), np.float32)
        _draw_pairs(prior.geometry, np.array([seed, 0] * 4, np.uint64), self._stream, self._half, blocks)
        self._features, self._y = np.empty((0, prior.dim)), np.empty(0)
        self._scan: _Scan | None = None
        if loss.formula is not None:
            self._scan = _Scan((0,) * prior.dim, loss.formula, rate, blocks, np.zeros(count, np.float32), np.zeros(2))

    @cached_property
    def _particles(self) -> Particles:
        """In float64 and in the order of the blocks. Most tasks are never tempered, and do not need them."""
        half = self._half.reshape(-1, LANES, self._prior.dim)
        return at_prior(self._prior, np.hstack([half, -half]).reshape(-1, self._prior.dim), self._stream)

    @property
    def log_evidence(self) -> float:
        return self._particles.log_evidence if self._scan is None else float(self._scan.totals[1])

    @property
    def cloud(self) -> Cloud:
        """Its stages are short by design, since later rows move the particles again, so none counts as unmixed."""
        energy = self._energy(0, len(self._y))
        return Population(self._prior, self._weighted(energy)._replace(unmixed=0), energy).cloud

    def predict(self, features: np.ndarray) -> float:
        """The posterior mean of features . x."""
        if self._scan is None:
            return float(np.exp(self._particles.log_weights) @ self._particles.points @ features)
        return float(copy.copy(self)._run(features[None], np.ones(1))[0][0])

    def learn(self, features: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The rows' predictions, each made before its y."""
        work, seen, predictions, done = copy.copy(self), len(self._y), np.empty(len(y)), 0
        work._features, work._y = np.concatenate([self._features, features]), np.concatenate([self._y, y])
        while done < len(y):
            predictions[done:], learned = work._run(features[done:], y[done:])
            done += learned
            if done < len(y):
                work._temper_row(seen + done)
                done += 1
        self.__dict__ = work.__dict__
        return predictions

    def _run(self, features: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, int]:
        predictions = np.zeros(len(y))
        if self._scan is None:
            predictions[0] = self.predict(features[0])
            return predictions, 0
        self._scan = self._scan._replace(powers=self._scan.powers.copy(), totals=self._scan.totals.copy())
        return predictions, _scan(self._scan, features.astype(np.float32), y.astype(np.float32), predictions)

    def _energy(self, start: int, stop: int) -> Energy:
        if start == stop:
            return Energy()
        risk = EmpiricalRisk(self._features[start:stop], self._y[start:stop], self._loss)
        return Energy(make_term(self._prior, risk, self._rate * (stop - start)))

    def _weighted(self, energy: Energy) -> Particles:
        """The particles with the scan's weights. `energy` is that of the rows learned."""
        if self._scan is None:
            return self._particles
        powers = self._scan.powers.astype(np.float64)
        return self._particles._replace(
            log_weights=math.log(2) * powers - math.log(np.exp2(powers).sum()),
            energy=energy.evaluate_many(self._particles.points),
            log_evidence=self.log_evidence,
        )

    def _temper_row(self, row: int) -> None:
        change = Change(self._energy(0, row), self._energy(row, row + 1), False, Effort(max_moves=_MAX_MOVES))
        particles = self._weighted(change.old)
        self._particles, _ = temper(self._prior, particles, change.new.evaluate_many(particles.points), change)
        if self._scan is not None:
            points, log_weights, _, log_evidence, *_ = self._particles
            powers = ((log_weights + math.log(len(points))) / math.log(2)).astype(np.float32)
            blocks, totals = in_blocks(points, np.float32), np.full(2, log_evidence)
            self._scan = self._scan._replace(blocks=blocks, powers=powers, totals=totals)
