"""emcee and BlackJAX as their manuals show them, on the laws of the study of verdicts. Both start from the prior."""

from functools import cache

import numpy as np

from benchmarks.laws import Law, laws

_CHAINS, _DRAWS, _WARM_UP = 4, 1000, 1000
_WALKERS, _STEPS, _THIN = 32, 6000, 10  # of emcee, which drops the first half of its steps


def _log_density(law: Law, xp):
    energy, prior = law.energy(xp), law.prior
    if hasattr(prior, "radius"):
        return lambda x: xp.where(xp.abs(x).sum(-1) <= prior.radius, -energy(x), -xp.inf)
    return lambda x: -energy(x) - 0.5 * ((x / prior.scale) ** 2).sum(-1)


def emcee_draws(law: Law, seed: int) -> np.ndarray:
    """Each walker is a chain, as in `arviz.from_emcee`."""
    import emcee

    walkers, dim = max(_WALKERS, 2 * law.prior.dim + 2), law.prior.dim
    sampler = emcee.EnsembleSampler(walkers, dim, _log_density(law, np), moves=emcee.moves.DEMove(), vectorize=True)
    start = emcee.State(law.prior.sample(walkers, rng=seed), random_state=np.random.RandomState(seed).get_state())
    sampler.run_mcmc(start, _STEPS // _THIN, thin_by=_THIN)
    return sampler.get_chain(discard=_STEPS // _THIN // 2).transpose(1, 0, 2)


def nuts_draws(law: Law, seed: int) -> tuple[np.ndarray, bool]:
    """The draws after window adaptation, and whether any diverged. A boundary is a density of 0, so hitting it does."""
    import jax

    jax.config.update("jax_enable_x64", True)
    keys, starts = jax.random.split(jax.random.key(seed), _CHAINS), law.prior.sample(_CHAINS, rng=seed)
    values, diverged = zip(
        *(_chain(law.name)(key, start) for key, start in zip(keys, starts, strict=True)), strict=True
    )
    return np.array(values), bool(np.any(diverged))


@cache
def _chain(name: str):
    import blackjax
    import jax

    log_density = _log_density(laws()[name], jax.numpy)

    def run(key, start):
        first, second = jax.random.split(key)
        (state, tuning), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(first, start, _WARM_UP)

        def step(state, key):
            state, info = blackjax.nuts(log_density, **tuning).step(key, state)
            return state, (state.position, info.is_divergent)

        return jax.lax.scan(step, state, jax.random.split(second, _DRAWS))[1]

    return jax.jit(run)
