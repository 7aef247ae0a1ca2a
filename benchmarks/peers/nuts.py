"""BlackJAX's NUTS in one compiled scan, in float32 and in float64.

The mass matrix comes from the covariance of draws from the posterior, which is what a long adaptation would find. The
step size is tuned off the clock to BlackJAX's default acceptance rate.
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.chains import peer_side
from benchmarks.measure import Settings, Side, timed

_BLOCK = 100  # draws a compiled call
_ACCEPTANCE = 0.8


def nuts_sides(
    log_density, data: tuple, starts: np.ndarray, settings: Settings, to_point=None, *, dense: bool = True
) -> list[Side]:
    """`log_density(position, *data)` is a JAX function. `starts` (n, dim) are in its coordinates."""
    covariance = np.cov(starts.T) if dense else starts.var(axis=0)
    return [
        _side(log_density, data, starts[0], covariance, settings, to_point, bits) for bits in ("float32", "float64")
    ]


def _side(log_density, data, start, covariance, settings, to_point, dtype: str) -> Side:
    def block(position, seed, step_size):
        arrays = [jnp.asarray(array, dtype) for array in data]
        nuts = blackjax.nuts(lambda x: log_density(x, *arrays), step_size, jnp.asarray(covariance, dtype))

        def step(state, key):
            state, info = nuts.step(key, state)
            return state, (state.position, info.acceptance_rate)

        keys = jax.random.split(jax.random.key(seed), _BLOCK)
        positions, acceptance = jax.lax.scan(step, nuts.init(position), keys)[1]
        return positions, acceptance.mean()

    position, calls, step_size = start.astype(dtype), 0, np.array(0.5, dtype)
    with jax.enable_x64(dtype == "float64"):
        seconds, kernel = timed(lambda: jax.jit(block).lower(position, calls, step_size).compile())

    def next_block():
        nonlocal position, calls
        with jax.enable_x64(dtype == "float64"):
            positions, acceptance = map(np.asarray, kernel(position, calls, step_size))
        position, calls = positions[-1], calls + 1
        return positions, float(acceptance)

    def advance(blocks: int) -> np.ndarray:
        return np.concatenate([next_block()[0] for _ in range(blocks)])[None]

    for k in range(1, 11):  # Robbins-Monro on the log step size
        step_size = np.array(step_size * np.exp(3 * (next_block()[1] - _ACCEPTANCE) / np.sqrt(k)), dtype)
    return peer_side(f"BlackJAX NUTS, {dtype}", advance, settings, least=5, to_point=to_point, compiled=seconds)
