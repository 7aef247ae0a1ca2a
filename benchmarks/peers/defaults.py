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
    if prior.uniform:
        return lambda x: xp.where(((x > prior.low) & (x < prior.high)).all(-1), -energy(x), -xp.inf)
    return lambda x: -energy(x) - 0.5 * ((x / prior.scale) ** 2).sum(-1)


def _constrained(prior, free):
    """The point and the log Jacobian, as a modelling language makes them: a logit in a box, and a tanh in a ball."""
    import jax.numpy as jnp

    if hasattr(prior, "radius"):
        norm = jnp.abs(free).sum()
        shrinkage = jnp.tanh(norm) / norm
        return prior.radius * shrinkage * free, (prior.dim - 1) * jnp.log(shrinkage) - 2 * jnp.logaddexp(norm, -norm)
    if prior.uniform:
        return prior.low + (prior.high - prior.low) / (1 + jnp.exp(-free)), -2 * jnp.logaddexp(
            free / 2, -free / 2
        ).sum()
    return free, 0.0


def emcee_draws(law: Law, seed: int) -> np.ndarray:
    """Each walker is a chain, as in `arviz.from_emcee`."""
    import emcee

    walkers, dim = max(_WALKERS, 2 * law.prior.dim + 2), law.prior.dim
    sampler = emcee.EnsembleSampler(walkers, dim, _log_density(law, np), moves=emcee.moves.DEMove(), vectorize=True)
    start = emcee.State(law.prior.sample(walkers, rng=seed), random_state=np.random.RandomState(seed).get_state())
    sampler.run_mcmc(start, _STEPS // _THIN, thin_by=_THIN)
    return sampler.get_chain(discard=_STEPS // _THIN // 2).transpose(1, 0, 2)


def nuts_draws(law: Law, seed: int) -> tuple[np.ndarray, bool]:
    """The draws after window adaptation, and whether any diverged."""
    import jax

    jax.config.update("jax_enable_x64", True)
    keys, starts = jax.random.split(jax.random.key(seed), _CHAINS), law.prior.sample(_CHAINS, rng=seed)
    if law.prior.uniform:  # as Stan starts
        starts = np.random.default_rng(seed).uniform(-2, 2, starts.shape) / law.prior.dim
    values, diverged = zip(
        *(_chain(law.name)(key, start) for key, start in zip(keys, starts, strict=True)), strict=True
    )
    return np.array(values), bool(np.any(diverged))


@cache
def _chain(name: str):
    import blackjax
    import jax

    law = laws()[name]

    def log_density(free):
        point, log_jacobian = _constrained(law.prior, free)
        return _log_density(law, jax.numpy)(point) + log_jacobian

    def run(key, start):
        first, second = jax.random.split(key)
        (state, tuning), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(first, start, _WARM_UP)

        def step(state, key):
            state, info = blackjax.nuts(log_density, **tuning).step(key, state)
            return state, (_constrained(law.prior, state.position)[0], info.is_divergent)

        return jax.lax.scan(step, state, jax.random.split(second, _DRAWS))[1]

    return jax.jit(run)
