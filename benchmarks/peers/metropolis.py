"""BlackJAX's Metropolis in float32, vectorised over chains inside one compiled scan.

The proposals are fitted to draws from the posterior, which is what a long adaptation would find. The chains run in
whitened coordinates z, with position = mean + root z.
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.chains import peer_side
from benchmarks.measure import Settings, Side, timed

_BLOCK = 50  # steps a compiled call, which makes the call's own cost negligible
_WALK_SCALE = 2.38  # over sqrt(dim), the best step of a random walk on a Gaussian
_WIDENING = 1.1  # an independent proposal must cover the tails, or a chain sticks in them


def metropolis_sides(log_density, data: tuple, starts: np.ndarray, settings: Settings, to_point=None) -> list[Side]:
    """`log_density(position, *data)` is a JAX function. `starts` (n, dim) are in its coordinates."""
    choices = (("independent", _independent, 8), ("independent", _independent, 32), ("random walk", _random_walk, 8))
    return [_side(log_density, data, starts, settings, to_point, *choice) for choice in choices]


def _random_walk(log_density, dim: int):
    step = blackjax.mcmc.random_walk.normal(jnp.full(dim, _WALK_SCALE / dim**0.5))
    return blackjax.additive_step_random_walk(log_density, step)


def _independent(log_density, dim: int):
    """The acceptance ratio is that of the weights, target over proposal, so BlackJAX is given the log weight."""

    def log_weight(z):
        return log_density(z) + z @ z / (2 * _WIDENING**2)

    return blackjax.irmh(log_weight, lambda key: _WIDENING * jax.random.normal(key, (dim,)))


def _side(log_density, data, starts, settings, to_point, name: str, make_sampler, chains: int) -> Side:
    mean, root = starts.mean(axis=0), np.linalg.cholesky(np.cov(starts.T))
    arrays = [jnp.asarray(array, "float32") for array in data]
    sampler = make_sampler(lambda z: log_density(mean + root @ z, *arrays), len(mean))

    def step(states, keys):
        states, _ = jax.vmap(sampler.step)(keys, states)
        return states, states.position

    def block(states, seed):
        return jax.lax.scan(step, states, jax.random.split(jax.random.key(seed), (_BLOCK, chains)))

    whitened = np.linalg.solve(root, (starts[:chains] - mean).T).T
    states = jax.jit(jax.vmap(sampler.init))(whitened.astype("float32"))
    calls = 0
    seconds, kernel = timed(lambda: jax.jit(block).lower(states, calls).compile())

    def advance(blocks: int) -> np.ndarray:
        nonlocal states, calls
        pieces = []
        for _ in range(blocks):
            states, positions = kernel(states, calls)
            pieces.append(np.asarray(positions))
            calls += 1
        return np.concatenate(pieces).swapaxes(0, 1)

    def from_whitened(z: np.ndarray) -> np.ndarray:
        positions = mean + z @ root.T
        return positions if to_point is None else to_point(positions)

    label = f"BlackJAX Metropolis, {name}, {chains} chains"
    return peer_side(label, advance, settings, least=4, to_point=from_whitened, compiled=seconds)
