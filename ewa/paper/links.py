"""The particles of Algorithm 2: links drawn from the ball, and reweighted row by row.

At the theorem's zeta their weights hold to the end of a task, and a row is one pass over them in float32. The first row
that would collapse the weights hands the task to an online engine, which also moves its links. It learns the rows
again from the prior, which costs less than to take these links over.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from samplers.toolkit import (
    LANES,
    SMALLEST_WEIGHT,
    Energy,
    Engine,
    Growing,
    Lanes,
    Population,
    Settings,
    Stream,
    Term,
    fill_from_rows,
    full,
    inline,
    interpolating_series,
    lean_kernel,
    loss_value,
    maximum,
    minimum,
    nearest_integer,
    polynomial,
    reinterpret,
    scratch,
    total,
    view,
)

_COLLAPSED = 0.25  # of the links: the ESS under which they must move. Mirrored pairs keep a mean exact for longer
_LARGEST_FACTOR = 1e8  # on the weights' sum in one row, or its inverse. Their squares then stay within float32
_LARGEST_EXPONENT = 60.0  # of 2, in one weight's factor. Anything near it collapses the weights
_SERIES = interpolating_series(np.exp2, 4, -0.5, 0.5)  # to 4 parts in a million, far under the Monte Carlo error
_FLOAT32_MANTISSA = 23
_FLOAT32_BIAS = 127
_FIRST = np.zeros(1, np.int64)


@inline
def _power_of_two(exponent: Lanes) -> Lanes:
    """In float32, with half the work of `exp`. A NaN stays one.

    Adding 2^23 puts a whole number into a float's last bits, and the shift moves those into its exponent.
    """
    exponent = maximum(-_LARGEST_EXPONENT, minimum(_LARGEST_EXPONENT, exponent))
    whole = nearest_integer(exponent)
    biased = reinterpret(whole + (2.0**_FLOAT32_MANTISSA + _FLOAT32_BIAS))
    return polynomial(exponent - whole, _SERIES) * reinterpret(biased << _FLOAT32_MANTISSA)


@lean_kernel
def _reweight(
    size: tuple[int, ...],
    formula: Any,
    zeta: float,
    blocks: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    weights_sum: float,
    out: np.ndarray,
) -> tuple[int, float, float]:
    """Predict and learn rows of features and y, up to the first that would collapse the weights.

    Returns their count, the weights' new sum, and the gain in the log evidence.

    Each block of links stands for its mirror image too, whose weights come next. The two rows of `weights` take turns,
    and the first starts. The length of `size` is that of a link, for which the loop is unrolled.
    """
    dim = len(size)
    bits = full(blocks, zeta / math.log(2.0))
    gain = 0.0
    for i in range(len(rows)):
        old = view(weights[i % 2], 0)
        new = view(weights[1 - i % 2], 0)
        features = scratch(blocks, size, 1)
        y = full(blocks, rows[i, dim])
        for j in range(dim):
            features[j] = rows[i, j]
        offset = full(blocks, -math.log2(weights_sum))  # which keeps the weights' sum near 1
        mass = squares = mean = full(blocks, 0.0)
        for k in range(len(blocks)):
            links = view(blocks, k * dim * LANES)
            guess = features[0] * links[0]
            for j in range(1, dim):
                guess += features[j] * links[j]
            factor = _power_of_two(offset - bits * loss_value(formula, guess, y))
            mirrored_factor = _power_of_two(offset - bits * loss_value(formula, -guess, y))
            weight = new[2 * k] = maximum(SMALLEST_WEIGHT, old[2 * k] * factor)
            mirrored = new[2 * k + 1] = maximum(SMALLEST_WEIGHT, old[2 * k + 1] * mirrored_factor)
            mean += (old[2 * k] - old[2 * k + 1]) * guess
            mass += weight + mirrored
            squares += weight * weight + mirrored * mirrored
        out[i] = total(mean) / weights_sum
        after = np.float64(total(mass))
        is_in_range = 1.0 / _LARGEST_FACTOR < after < _LARGEST_FACTOR  # which a NaN is not
        if not (is_in_range and after * after >= _COLLAPSED * weights.shape[1] * total(squares)):
            return i, weights_sum, gain
        weights_sum = after
        gain += math.log(after)
    return len(rows), weights_sum, gain


class DrawnLinks(NamedTuple):
    """Mirrored draws from the ball, which have not moved. A value that never changes."""

    settings: Settings
    zeta: float
    seed: int
    links: np.ndarray  # one of each pair
    blocks: np.ndarray  # the same, in float32
    weights: np.ndarray
    weights_sum: float
    log_evidence: float
    rows: Growing  # so far: the features and y

    @classmethod
    def at_prior(cls, settings: Settings, zeta: float, seed: int) -> "DrawnLinks":
        """The loss must be a built-in one."""
        count = settings.particles // 2
        dim = settings.prior.dim
        links = settings.prior.sample(count, rng=seed)
        blocks = np.empty((count // LANES, dim, LANES), np.float32)
        fill_from_rows(links[None], False, blocks[None])
        weights = np.ones(2 * count, np.float32)
        rows = Growing(np.empty((0, dim + 1)))
        return cls(settings, zeta, seed, links, blocks, weights, 2.0 * count, 0.0, rows)

    def predict(self, features: np.ndarray) -> float:
        """By the pass that learns a row, so that the bits are the same. What it learns is dropped."""
        return float(self._reweighted(np.append(features, 0.0)[None])[-1][0])

    def after(self, features: np.ndarray, y: np.ndarray) -> "tuple[DrawnLinks | MovingLinks, np.ndarray]":
        """The links after these rows, and the prediction that came before each."""
        rows = np.column_stack([features, y])
        done, weights_sum, gain, weights, predictions = self._reweighted(rows)
        learned = self._replace(
            weights=weights,
            weights_sum=weights_sum,
            log_evidence=self.log_evidence + gain,
            rows=self.rows.plus(rows[:done]),
        )
        if done == len(y):
            return learned, predictions
        every_row = np.vstack([self.rows.values, rows])
        moving = MovingLinks.at_prior(self.settings, self.zeta, self.seed, len(every_row))
        later = moving.learn(every_row[:, :-1].copy(), every_row[:, -1].copy())[1]
        predictions[done + 1 :] = later[len(learned.rows.values) + 1 :]
        return moving, predictions

    def _reweighted(self, rows: np.ndarray) -> tuple[int, float, float, np.ndarray, np.ndarray]:
        """What `_reweight` returns, the new weights, and the predictions."""
        weights = np.empty((2, len(self.weights)), np.float32)
        predictions = np.empty(len(rows))
        weights[0] = self.weights
        formula, size = self.settings.loss.loss.formula, (0,) * self.blocks.shape[1]  # type: ignore[attr-defined]
        done, weights_sum, gain = _reweight(
            size, formula, self.zeta, self.blocks, weights, rows.astype(np.float32), self.weights_sum, predictions
        )
        return done, weights_sum, gain, weights[done % 2], predictions

    def population(self) -> Population:
        prior, loss, *_ = self.settings
        blocks = self.links.reshape(-1, LANES, prior.dim)
        points = np.hstack([blocks, -blocks]).reshape(-1, prior.dim)
        table = np.column_stack([self.rows.values, np.full(len(self.rows.values), self.zeta)])
        energy = Energy(Term(loss.with_rows(table), 1.0, False)) if len(table) else Energy()
        weights = self.weights.astype(np.float64)
        particles = Population.at_draws(prior, points, np.random.default_rng([self.seed, 1])).particles._replace(
            log_weights=np.log(weights / weights.sum()),
            energy=energy.evaluate_many(points),
            log_evidence=self.log_evidence,
        )
        return Population(prior, particles, energy, rounds=len(table))


class MovingLinks(NamedTuple):
    """The same interface, for links that an engine renews."""

    engine: Engine
    zeta: float

    @classmethod
    def at_prior(cls, settings: Settings, zeta: float, seed: int, rows: int = 0) -> "MovingLinks":
        return cls(Engine.from_prior(settings, 1, np.random.default_rng(seed), reserved_rows=rows), zeta)

    @property
    def log_evidence(self) -> float:
        return float(self.engine.particles.learners.numbers["log_evidence"][0])

    def predict(self, features: np.ndarray) -> float:
        return float(self.engine.predict(_FIRST, features[None, None])[0, 0])

    def after(self, features: np.ndarray, y: np.ndarray) -> "tuple[MovingLinks, np.ndarray]":
        return self._replace(engine=self.engine.copy()).learn(features, y)

    def learn(self, features: np.ndarray, y: np.ndarray) -> "tuple[MovingLinks, np.ndarray]":
        """As `after`, in place."""
        ones = np.ones((1, len(y)))
        stream = Stream.of(_FIRST, (features[None], y[None], self.zeta * ones, ones), predicts=True, draws=False)
        self.engine.play(stream, len(y))
        return self, stream.predictions[0]

    def population(self) -> Population:
        return self.engine.population(0)
