"""A and B: exact draws from the l1 ball, a million coordinates a call and one point a call, against NumPy.

Both sides allocate their result. `stream` buffers its draws, so its peer does too; `sample` and its peer do not. They
must agree on each coordinate and on the norm.
"""

import timeit
from functools import partial

import numpy as np

from benchmarks.agreement import of_draws
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation
from benchmarks.peers.ball_draws import buffered, draw_many, draw_one, generator
from benchmarks.rows import Target
from samplers import L1Ball

_COORDINATES, _CHECKED = 10**6, 10**4
_BUFFERS = (512, 2048, 8192)  # points; a small buffer pays for NumPy's calls, and a large one leaves the cache


def bulk(settings: Settings):
    def rows(dim: int):
        prior, size = L1Ball(dim), _COORDINATES // dim
        side = partial(_side, calls=settings.size(60, 2), units=_COORDINATES)
        ours = side("ours", lambda seed: partial(prior.sample, size, rng=generator(seed)))
        peer = side("NumPy", lambda seed: partial(draw_many, generator(seed), size, dim))
        return compare(f"exact draws, d = {dim}", "ns/coordinate", ours, [Peer([peer], Target(6, 15))], settings)

    for dim in (10, 100):
        yield from rows(dim)


def single(settings: Settings):
    prior = L1Ball(10)
    side = partial(_side, calls=settings.size(1_000_000, 20_000), units=1)

    def buffered_side(size: int) -> Side:
        return side(
            f"NumPy, buffer of {size:,}", lambda seed: partial(next, buffered(generator(seed), size, prior.dim))
        )

    ours = side("ours", lambda seed: partial(next, prior.stream(seed)))
    peer = Peer([buffered_side(size) for size in _BUFFERS], Target(1.5))
    yield from compare("next(prior.stream())", "ns/draw", ours, [peer], settings)

    side = partial(_side, calls=settings.size(50_000, 5000), units=1)
    ours = side("ours", lambda seed: partial(prior.sample, rng=generator(seed)))
    peer = Peer([side("NumPy, unbuffered", lambda seed: partial(draw_one, generator(seed), prior.dim))])
    yield from compare("prior.sample(rng=generator)", "ns/draw", ours, [peer], settings)


def _side(name: str, start, *, calls: int, units: int) -> Side:
    """`start(seed)` returns the call to time, which makes `units` of work."""

    def run(seed: int) -> Run:
        call = start(seed)
        seconds = timeit.timeit(call, number=calls)
        points = np.vstack([call() for _ in range(max(1, _CHECKED // units))])
        return Run(1e9 * seconds / (calls * units), of_draws(np.column_stack([points, np.abs(points).sum(axis=1)])))

    return Side(name, run, compilation(lambda: start(0)()))
