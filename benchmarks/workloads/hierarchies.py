"""T: one default call on hierarchies in JAX, beside BlackJAX's NUTS. Both sides' times include the warm-up.

NUTS makes four chains of 1,000 draws after Stan's adaptation, in one compiled call: one after another or vectorised,
and in float32 or float64. The ESS is the smallest over all coordinates, and the sides are compared on the log scale.
"""

from functools import partial
from itertools import product

import blackjax
import jax
import numpy as np

from benchmarks.agreement import of_chains
from benchmarks.chains import UNIT
from benchmarks.hierarchies import Hierarchy, hierarchies
from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.rows import Target
from samplers import Flat, GibbsPosterior, from_jax

_CHAINS, _WARM_UP, _DRAWS = 4, 1000, 1000


def _run(sample, seed: int) -> Run:
    seconds, values = timed(sample, seed)
    return Run(1e6 * seconds / of_chains(values)[1], of_chains(values[..., :1])[0])


def _ours(model: Hierarchy) -> Side:
    posterior = GibbsPosterior(Flat(model.dim), from_jax(model.loss), data=model.data)
    seconds = compilation(partial(posterior.sample, 16, warmup=16, rng=0))
    return Side("ours", partial(_run, lambda seed: posterior.sample(rng=seed, threads=1).values), seconds)


def _nuts(model: Hierarchy, bits: int, is_vectorised: bool) -> Side:
    def chain(key):
        def log_density(x):
            return -model.loss(x, jax.tree.map(jax.numpy.asarray, model.data))

        keys = jax.random.split(key, 3)
        start = jax.random.uniform(keys[0], (model.dim,), minval=-2, maxval=2)
        nothing = blackjax.adaptation.base.get_filter_adapt_info_fn()
        adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, adaptation_info_fn=nothing)
        (state, tuning), _ = adaptation.run(keys[1], start, _WARM_UP)

        def step(state, key):
            state = blackjax.nuts(log_density, **tuning).step(key, state)[0]
            return state, state.position

        return jax.lax.scan(step, state, jax.random.split(keys[2], _DRAWS))[1]

    def chains(seed):
        keys = jax.random.split(jax.random.key(seed), _CHAINS)
        return jax.vmap(chain)(keys) if is_vectorised else jax.lax.map(chain, keys)

    with jax.enable_x64(bits == 64):
        seconds, compiled = timed(lambda: jax.jit(chains).lower(0).compile())

    def sample(seed: int) -> np.ndarray:
        with jax.enable_x64(bits == 64):
            return np.asarray(compiled(seed))

    return Side(f"BlackJAX NUTS, float{bits}" + ", vectorised" * is_vectorised, partial(_run, sample), seconds)


def default_call(settings: Settings):
    for name, model in list(hierarchies().items())[: settings.size(None, 1)]:
        sides = [_nuts(model, *setting) for setting in product((32, 64), (False, True))] if settings.peers else []
        yield from compare(name, UNIT, _ours(model), [Peer(sides, Target(1, 10))], settings)
