"""Fit the eight schools model, check the chains, and plot them with ArviZ.

The data are the estimated effects of coaching on SAT scores, from Rubin (1981), "Estimation in parallel randomized
experiments", Journal of Educational Statistics 6(4).

    estimate_j ~ N(effect_j, error_j^2)    effect_j = mu + tau z_j    z_j ~ N(0, 1)
    mu ~ N(0, 5^2)                         tau ~ half-Cauchy(0, 5)

Sampling z in place of the effects, the non-centred form, removes the funnel at small tau.
"""

import arviz
import matplotlib.pyplot as plt
import numba
import numpy as np

from samplers import Flat, GibbsPosterior

schools = list("ABCDEFGH")
estimates = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
errors = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])


@numba.njit
def minus_log_density(x, data):
    estimates, errors = data
    mu, log_tau, z = x[0], x[1], x[2:]
    tau = np.exp(log_tau)
    misfit = 0.5 * (((estimates - mu - tau * z) / errors) ** 2).sum()
    prior = 0.5 * (z**2).sum() + 0.5 * (mu / 5) ** 2 + np.log1p((tau / 5) ** 2)
    return misfit + prior - log_tau  # the last term is the Jacobian of tau = exp(log_tau)


names = ["mu", "log_tau"] + [f"z_{school}" for school in schools]
posterior = GibbsPosterior(Flat(len(names)), minus_log_density, data=(estimates, errors), names=names)
draws = posterior.sample(rng=0)
verdict = draws.diagnose()
print(verdict)

mu, tau, z = draws.values[..., 0], np.exp(draws.values[..., 1]), draws.values[..., 2:]
effects = mu[..., None] + tau[..., None] * z

# ArviZ gets the parameters on the scale on which they are reported.
fit = draws.to_arviz()
fit.posterior["mu"] = ("chain", "draw"), mu
fit.posterior["tau"] = ("chain", "draw"), tau
fit.posterior["effect_A"] = ("chain", "draw"), effects[..., 0]
reported = ["mu", "tau", "effect_A"]
print(arviz.summary(fit, var_names=reported).to_string())

arviz.plot_trace(fit, var_names=reported)
fig = plt.gcf()
# ArviZ 0.23 draws a density beside each trace, and 1.x the traces alone.
densities = fig.axes[::2] if len(fig.axes) == 2 * len(reported) else []
for ax in fig.axes:
    if ax in densities:
        ax.set(xlabel="SAT points", ylabel="Density, by chain")
    else:
        ax.set(xlabel="Draw", ylabel="SAT points")
fig.set_size_inches(9, 6.5)
fig.set_layout_engine("constrained")
fig.suptitle("Eight schools: the mean effect, its spread, and the effect in school A")
plt.savefig("real_model.png", dpi=150)
