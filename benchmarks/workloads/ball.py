"""ball: Algorithm 2 on one task at the theorem's zeta, against a fixed NumPy cloud of links of the same size.

Each side draws its cloud and makes every prediction. The bound applies to a peer tuned for speed; the direct float64
form is shown too. Predictions are averaged over seeds, and must agree at 20 rows spread over the task.
"""

import math
from functools import partial

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from benchmarks.agreement import Estimate
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers.ball_draws import draw_many, generator
from benchmarks.rows import Target
from benchmarks.stream import SIZE, simulate
from ewa import BallEWA, Chebyshev

_RADIUS, _BLOCK = 2.0, 32


def ball_learner(settings: Settings):
    for rows in (100, 1000):
        theta, [(X, y)] = simulate(1, rows, 10)
        zeta = math.sqrt(8 * SIZE / ((_RADIUS + np.abs(y).max()) ** 4 * rows))
        learner = BallEWA(Chebyshev(SIZE), radius=_RADIUS, zeta=zeta)
        side = partial(_side, z=X @ theta, y=y, calls=settings.size(100, 40))
        tuned = side("NumPy, float32 in blocks", partial(_in_blocks, learner))
        direct = side("NumPy, direct float64", partial(_direct, learner))
        peers = [Peer([tuned], Target(30)), Peer([direct])]
        yield from compare(f"BallEWA, n = {rows:,}", "us/task", side("ours", learner.run), peers, settings)


def _side(name: str, predict, *, z: np.ndarray, y: np.ndarray, calls: int) -> Side:
    def run(seed: int) -> Run:
        rng = generator(seed)
        seconds, predictions = timed(lambda: [predict(z, y, rng=rng) for _ in range(calls)])
        checked = np.array(predictions)[:, np.linspace(0, len(y) - 1, 20).astype(int)]
        return Run(1e6 * seconds / calls, Estimate(checked.mean(axis=0), checked.std(axis=0, ddof=1) / calls**0.5))

    return Side(name, run, compilation(lambda: predict(z, y, rng=generator(0))))


def _links(learner: BallEWA, rng: np.random.Generator) -> np.ndarray:
    return (draw_many(rng, learner.particles, SIZE) * (learner.radius / np.arange(1, SIZE + 1))).T


def _direct(learner: BallEWA, z: np.ndarray, y: np.ndarray, *, rng: np.random.Generator) -> np.ndarray:
    guesses = chebvander(z, SIZE - 1) @ _links(learner, rng)
    losses = (guesses - y[:, None]) ** 2
    past = np.cumsum(losses, axis=0) - losses
    weights = np.exp(-learner.zeta * (past - past.min(axis=1, keepdims=True)))
    return np.einsum("ij,ij->i", weights, guesses) / weights.sum(axis=1)


def _in_blocks(learner: BallEWA, z: np.ndarray, y: np.ndarray, *, rng: np.random.Generator) -> np.ndarray:
    """Blocks of rows stay in the cache, and a triangular product is much faster than `cumsum`."""
    links, features, y = (a.astype(np.float32, order="C") for a in (_links(learner, rng), chebvander(z, SIZE - 1), y))
    before = np.tril(np.full((_BLOCK + 1, _BLOCK), -learner.zeta, np.float32), -1)
    carried, ones, out = np.zeros_like(links[0]), np.ones_like(links[0]), np.empty(len(y))
    for first in range(0, len(y), _BLOCK):
        rows = slice(first, first + _BLOCK)
        guesses = features[rows] @ links
        losses = guesses - y[rows, None]
        losses *= losses
        logs = before[: len(losses) + 1, : len(losses)] @ losses
        logs += carried
        carried, weights = logs[-1] - logs[-1].max(), np.exp(logs[:-1], out=logs[:-1])
        out[rows] = np.vecdot(weights, guesses) / (weights @ ones)
    return out
