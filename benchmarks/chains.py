"""MCMC samplers as sides, whose cost is the time of one effective draw, by ArviZ's smallest bulk ESS.

Our time is a whole call of `sample`, warm-up included, that is sized to reach an ESS of 100,000, or to draw for 15
seconds after its warm-up if that is less. A peer is warmed up off the clock, and then goes on for about 2 seconds in
each repeat.
"""

import math

import numpy as np

from benchmarks.agreement import of_chains
from benchmarks.measure import Run, Settings, Side, compilation, timed

UNIT = "us/ESS"
_PILOT_DRAWS = 1000  # a chain; the default of `sample`
_FEW_DRAWS = 10  # such a call is all warm-up
_WANTED_ESS = 100_000  # enough for the warm-up to be a small part of the time
_OUR_SECONDS = 15.0  # a run that this cuts short pays more for its warm-up, so the cap never flatters us
_PEER_SECONDS = 2.0  # gives the slowest of the best peers an ESS near 1,000, which ArviZ estimates to about 10%


def our_side(posterior, settings: Settings, *, threads=1, view=None, name="ours", wanted_ess=_WANTED_ESS) -> Side:
    """The default sampler. `view` maps its draws to the coordinates in which they are judged, off the clock."""

    def sample(draws: int, seed: int):
        seconds, result = timed(posterior.sample, draws, rng=seed, threads=threads)
        return seconds, *of_chains(result.values if view is None else view(result.values))

    compiling = compilation(lambda: posterior.sample(_FEW_DRAWS, rng=0, threads=threads))
    warm_up = timed(posterior.sample, _FEW_DRAWS, rng=0, threads=threads)[0]
    draws = _PILOT_DRAWS
    if not settings.quick:
        pilot_seconds, _, pilot_ess = sample(_PILOT_DRAWS, 0)
        pilots_worth = wanted_ess / pilot_ess
        if pilot_seconds > warm_up:  # else drawing is too quick to time, and needs no cap
            pilots_worth = min(pilots_worth, _OUR_SECONDS / (pilot_seconds - warm_up))
        draws = math.ceil(_PILOT_DRAWS * max(pilots_worth, 1))

    def run(seed: int) -> Run:
        seconds, estimate, ess = sample(draws, seed)
        return Run(1e6 * seconds / ess, estimate)

    return Side(name, run, compiling)


def starting_points(posterior):
    """Points of the posterior (n, dim) for the peers to warm up from, so that none is judged on finding the mode."""
    points = posterior.sample(_PILOT_DRAWS, rng=0, threads=1).values.reshape(-1, posterior.prior.dim)
    return np.random.default_rng(0).permutation(points)


def peer_side(name: str, advance, settings: Settings, *, least: int, to_point=None, compiled: float = 0.0) -> Side:
    """`advance(steps)` continues a chain, for `least` steps or more, and returns its states (chains, draws, dim).

    `to_point` maps them from the peer's coordinates to ours, off the clock.
    """
    warm_up, _ = timed(advance, least)
    steps = max(least, int(least * settings.size(_PEER_SECONDS, 0.3) / warm_up))

    def run(seed: int) -> Run:
        seconds, values = timed(advance, steps)
        estimate, ess = of_chains(values if to_point is None else to_point(values))
        return Run(1e6 * seconds / ess, estimate)

    return Side(name, run, compiled)
