"""MCMC samplers as sides, whose cost is the time of one effective draw, by ArviZ's smallest bulk ESS.

Our time is a whole call of `sample`, warm-up included, that reaches an ESS of 100,000. A peer is warmed up off the
clock, and then goes on for a few seconds in each repeat.
"""

import math

from benchmarks.agreement import folded, of_chains
from benchmarks.measure import Run, Settings, Side, compilation, timed

UNIT = "us/ESS"
_PILOT_DRAWS = 1000


def our_side(posterior, settings: Settings, *, threads: int = 1, axis=None, name: str = "ours") -> Side:
    """The default sampler. Draws are folded along `axis`, if there is one."""
    wanted = settings.size(100_000, 2000)
    compiled = compilation(lambda: posterior.sample(_PILOT_DRAWS, rng=0, threads=threads))

    def attempt(seed: int) -> tuple[Run, float]:
        nonlocal draws
        seconds, result = timed(posterior.sample, draws, rng=seed, threads=threads)
        estimate, ess = of_chains(result.values if axis is None else folded(result.values, axis))
        draws = math.ceil(1.2 * draws * wanted / ess)  # the margin makes a second attempt rare
        return Run(1e6 * seconds / ess, estimate), ess

    def run(seed: int) -> Run:
        while True:
            result, ess = attempt(seed)
            if ess >= wanted:
                return result

    draws = _PILOT_DRAWS
    attempt(0)
    return Side(name, run, compiled)


def starting_points(posterior):
    """Points of the posterior (n, dim) for the peers to warm up from, so that none is judged on finding the mode."""
    return posterior.sample(_PILOT_DRAWS, rng=0, threads=1).values.reshape(-1, posterior.prior.dim)[::8]


def peer_side(name: str, advance, settings: Settings, *, least: int, to_point=None, compiled: float = 0.0) -> Side:
    """`advance(steps)` continues a chain, for `least` steps or more, and returns its states (chains, draws, dim).

    `to_point` maps them from the peer's coordinates to ours, off the clock.
    """
    warm_up, _ = timed(advance, least)
    steps = max(least, int(least * settings.size(2.0, 0.3) / warm_up))

    def run(seed: int) -> Run:
        seconds, values = timed(advance, steps)
        estimate, ess = of_chains(values if to_point is None else to_point(values))
        return Run(1e6 * seconds / ess, estimate)

    return Side(name, run, compiled)
