"""D: MCMC on the index's posterior after 100 tasks of 100 rows and 10 features, against BlackJAX and emcee.

BlackJAX runs twice: as NUTS, which carries the target, and as Metropolis vectorised over chains.

The peers cannot sample a sphere, so they sample v, with theta = (1, v)/(1 + |v|_1), the largest coordinate first, and
the factor (1 + |v|_1)^-d in the density. All draws are folded onto the true index's side.
"""

from functools import partial

import jax.numpy as jnp
import numpy as np

from benchmarks.agreement import folded
from benchmarks.chains import UNIT, our_side, starting_points
from benchmarks.measure import Peer, Settings, compare
from benchmarks.peers.ensemble import emcee_sides
from benchmarks.peers.metropolis import metropolis_sides
from benchmarks.peers.nuts import nuts_sides
from benchmarks.peers.single_index import MixLoss, chebyshev, task_energies
from benchmarks.rows import Target
from benchmarks.stream import SIZE, ZETA, Stream, learn, simulate


def index_posterior(settings: Settings):
    stream = simulate(settings.size(100, 20), 100, 10)
    posterior = learn(stream, 0)[0].posterior
    ours = our_side(posterior, settings, view=partial(folded, axis=stream.theta))
    peers = _peers(stream, posterior, settings) if settings.peers else []
    yield from compare("index posterior", UNIT, ours, peers, settings)


def _peers(stream: Stream, posterior, settings: Settings) -> list[Peer]:
    loss = MixLoss.of(stream)
    order = np.argsort(-np.abs(stream.theta))
    back, points = np.argsort(order), starting_points(posterior)[:, order]
    starts, (X, y) = points[:, 1:] / points[:, :1], stream.arrays()

    def to_point(v: np.ndarray) -> np.ndarray:
        return folded(_chart(np, v)[0][..., back], stream.theta)

    def numpy_density(v: np.ndarray) -> np.ndarray:
        thetas, log_jacobian = _chart(np, v)
        return log_jacobian - loss.evaluate_many(thetas[:, back])

    nuts = nuts_sides(_jax_density, (X[:, :, order], y), starts, settings, to_point)
    metropolis = metropolis_sides(_jax_density, (X[:, :, order], y), starts, settings, to_point)
    emcee = emcee_sides(numpy_density, starts, settings, walkers=(32,), steps=600, to_point=to_point)
    return [Peer(nuts, Target(100, 300)), Peer(metropolis), Peer(emcee, once=True)]


def _chart(xp, v):
    """theta, and the log of the factor in the density."""
    norm = 1 + xp.abs(v).sum(axis=-1, keepdims=True)
    return xp.concatenate([xp.ones_like(norm), v], axis=-1) / norm, -(v.shape[-1] + 1) * xp.log(norm[..., 0])


def _jax_density(v, X, y):
    theta, log_jacobian = _chart(jnp, v)
    basis = list(chebyshev(X @ theta, 2 * SIZE - 1))
    moments = jnp.stack([values.sum(axis=1, keepdims=True) for values in basis])
    products = jnp.stack([(values * y).sum(axis=1, keepdims=True) for values in basis[:SIZE]])
    return log_jacobian - (task_energies(jnp, moments, products) + _offsets(y)).sum()


def _offsets(y):
    """Constants that keep each task's energy small, so that float32 can sum them."""
    return ZETA * (y**2).sum(axis=1, keepdims=True) - y.shape[1] / 2
