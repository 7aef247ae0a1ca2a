"""H: a user's own Numba loss, logistic regression on the l1 ball with 1,000 rows and 20 features, with no gradient.

emcee calls the same function, from a compiled loop. BlackJAX differentiates a JAX twin. At twice the true norm the
boundary is out of reach and NUTS samples x itself; at half, it samples v, with x = radius tanh(|v|_1) v/|v|_1.
"""

import math
from functools import partial

import jax.numpy as jnp
import numba
import numpy as np

from benchmarks.chains import UNIT, our_side, starting_points
from benchmarks.measure import Peer, Settings, compare, compilation
from benchmarks.peers.ensemble import emcee_sides
from benchmarks.peers.nuts import nuts_sides
from benchmarks.rows import Target
from samplers import GibbsPosterior, L1Ball

_DIM = 20


@numba.njit(fastmath=True)
def loss(x, signed):
    """`signed` holds each row times its label, which is -1 or 1."""
    total = 0.0
    for margin in signed @ x:
        total += max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
    return total


@numba.njit
def _log_density(signed, radius, points):
    out = np.full(len(points), -np.inf)
    for i in range(len(points)):
        if np.abs(points[i]).sum() <= radius:
            out[i] = -loss(points[i], signed)
    return out


def user_loss(settings: Settings):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(settings.size(1000, 200), _DIM)), rng.normal(size=_DIM) / np.arange(1, _DIM + 1) ** 0.5
    signed = X * np.where(rng.logistic(size=len(X)) < X @ truth, 1.0, -1.0)[:, None]
    for name, factor, nuts in (("twice", 2.0, _plain), ("half", 0.5, _squashed)):
        radius = factor * np.abs(truth).sum()
        posterior = GibbsPosterior(L1Ball(_DIM, radius), loss, data=signed)
        ours = our_side(posterior, settings)
        peers = _peers(nuts, signed, radius, starting_points(posterior), settings) if settings.peers else []
        yield from compare(f"Numba loss, {name} the true norm", UNIT, ours, peers, settings)


def _peers(nuts, signed, radius: float, starts, settings: Settings) -> list[Peer]:
    density = partial(_log_density, signed, radius)
    compiled = compilation(partial(density, starts[:2].copy()))
    emcee = emcee_sides(density, starts, settings, walkers=(64,), steps=2500)
    emcee = [side._replace(compilation=compiled) for side in emcee]
    return [Peer(nuts(signed, radius, starts, settings), Target(1, 5)), Peer(emcee, once=True)]


def _jax_loss(x, signed):
    return jnp.logaddexp(0, -(signed @ x)).sum()


def _plain(signed, radius: float, starts, settings: Settings):
    def log_density(x, signed, radius):
        return jnp.where(jnp.abs(x).sum() <= radius, -_jax_loss(x, signed), -jnp.inf)

    return nuts_sides(log_density, (signed, radius), starts, settings)


def _squashed(signed, radius: float, starts, settings: Settings):
    def log_density(v, signed, radius):
        norm = jnp.abs(v).sum()
        shrink = jnp.tanh(norm) / norm
        return (_DIM - 1) * jnp.log(shrink) - 2 * jnp.logaddexp(norm, -norm) - _jax_loss(radius * shrink * v, signed)

    unsquashed = _map_norm(np.arctanh, starts / radius)
    return nuts_sides(log_density, (signed, radius), unsquashed, settings, lambda v: radius * _map_norm(np.tanh, v))


def _map_norm(function, points: np.ndarray) -> np.ndarray:
    norms = np.abs(points).sum(axis=-1, keepdims=True)
    return points * function(norms) / norms
