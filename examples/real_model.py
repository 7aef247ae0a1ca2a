"""Fit the eight schools model, check the chains, and plot them with ArviZ.

The data are the estimated effects of coaching on SAT scores, from Rubin (1981), "Estimation in parallel randomized
experiments", Journal of Educational Statistics 6(4).

    estimate_j ~ N(effect_j, error_j^2)    effect_j ~ N(mu, tau^2)
    mu ~ N(0, 5^2)                         tau ~ half-Cauchy(0, 5)

The model is written as it is stated, though its posterior is a funnel. This needs the extra `jax`.
"""

import arviz
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.scipy.stats import cauchy, norm

from samplers import Box, Flat, Gaussian, GibbsPosterior, Product, from_jax

estimates = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
errors = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
prior = Product(mu=Gaussian(0.0, 5.0), tau=Box(0.0, np.inf), effect=Flat(8))


def minus_log_density(x):
    mu, tau, effect = prior.split(x).values()
    terms = cauchy.logpdf(tau, 0, 5), norm.logpdf(effect, mu, tau), norm.logpdf(estimates, effect, errors)
    return -sum(map(jnp.sum, terms))


draws = GibbsPosterior(prior, from_jax(minus_log_density)).sample(rng=0)
verdict, fit = draws.diagnose(), draws.to_arviz()
print(verdict)
print(arviz.summary(fit).to_string())

reported = ["mu", "tau"]
arviz.plot_trace(fit, var_names=reported)
fig = plt.gcf()
# ArviZ 0.23 draws a density beside each trace, and 1.x the traces alone.
densities = fig.axes[::2] if len(fig.axes) == 2 * len(reported) else []
for ax in fig.axes:
    if ax in densities:
        ax.set(xlabel="SAT points", ylabel="Density, by chain")
    else:
        ax.set(xlabel="Draw", ylabel="SAT points")
fig.set_size_inches(9, 5)
fig.set_layout_engine("constrained")
fig.suptitle("Eight schools: the mean effect, and its spread between schools")
plt.savefig("real_model.png", dpi=150)
