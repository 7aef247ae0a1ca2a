"""ball: Algorithm 2 at the theorem's zeta, against a fixed NumPy cloud of links of the same size.

Each side draws its cloud and makes every prediction. The peer is tuned by hand, in float32 blocks.
As the theorem assumes, |y| <= 1 and the true link lies in the ball of radius R - 1. In the last case y is raised by
1.5, so that the weights collapse: we then move our links, and the peer does not. Predictions are averaged over seeds,
and must agree at 20 rows spread over the task.
"""

from functools import partial

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from benchmarks.agreement import Estimate
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers.ball_draws import draw_many, generator
from benchmarks.stream import SIZE
from ewa import BallEWA, Chebyshev, theory
from samplers import WeightedL1Ball

_RADIUS, _BLOCK = 2.0, 32


def ball_learner(settings: Settings):
    rng = np.random.default_rng(0)
    for rows, links, shift in ((100, 2048, 0), (100, 16_384, 0), (1000, 2048, 0), (100, 2048, 1.5)):
        z, link = rng.uniform(-1, 1, rows), WeightedL1Ball(np.arange(1, SIZE + 1), _RADIUS - 1).sample(rng=rng)
        y = np.clip(Chebyshev(SIZE)(z) @ link + 0.3 * rng.normal(size=rows), -1, 1) + shift
        zeta = theory.paper_rates((_RADIUS + 1 + shift) ** 2, 1, rows, SIZE).zeta
        learner = BallEWA(Chebyshev(SIZE), radius=_RADIUS, zeta=zeta, particles=links)
        side = partial(_side, z=z, y=y, calls=settings.size(100, 40))
        peers = [Peer([side("NumPy, float32 in blocks", partial(_in_blocks, learner))])]
        label = f"n = {rows:,}, {links:,} links" + ", collapsing" * bool(shift)
        yield from compare(label, "us/task", side("ours", learner.run), peers, settings)


def _side(name: str, predict, *, z: np.ndarray, y: np.ndarray, calls: int) -> Side:
    def run(seed: int) -> Run:
        rng = generator(seed)
        seconds, predictions = timed(lambda: [predict(z, y, rng=rng) for _ in range(calls)])
        checked = np.array(predictions)[:, np.linspace(0, len(y) - 1, 20).astype(int)]
        return Run(1e6 * seconds / calls, Estimate(checked.mean(axis=0), checked.std(axis=0, ddof=1) / calls**0.5))

    return Side(name, run, compilation(lambda: predict(z, y, rng=generator(0))))


def _links(learner: BallEWA, rng: np.random.Generator) -> np.ndarray:
    return (draw_many(rng, learner.particles, SIZE) * (learner.radius / np.arange(1, SIZE + 1))).T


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
