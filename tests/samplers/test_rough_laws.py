"""Laws that one Gaussian does not cover: right, or not passed. `benchmarks.verdicts` runs them on many more seeds."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from benchmarks import laws
from benchmarks.verdicts import WRONG, error_of_chains, sample, sample_smc
from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L2Ball
from samplers.moves.components import fit_components
from tests import naive

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::samplers.MixingWarning")]


def test_the_mixtures_density_against_scipy():
    rng = np.random.default_rng(0)
    points = np.concatenate([rng.normal(size=(500, 3)), 4 + 0.1 * rng.normal(size=(500, 3))])
    fit = fit_components(points, np.zeros(1000), 1000, rng)
    terms = [
        np.log(mass) + stats.multivariate_t(mean, factor @ factor.T, dof).logpdf(points)
        for mass, mean, factor, dof in zip(fit.masses, fit.means, fit.factors, fit.dof, strict=True)
    ]
    log_density, responsibilities, _ = fit.membership(points)
    assert len(terms) > 2
    np.testing.assert_allclose(log_density - 1.5 * np.log(np.pi), special.logsumexp(terms, axis=0))
    np.testing.assert_allclose(responsibilities, special.softmax(terms, axis=0), atol=1e-12)


def test_auto_takes_the_mixture_on_a_banana_and_gets_its_tail():
    law = laws.banana(0.03, 2)
    draws = law.posterior().sample(20_000, rng=0)
    assert draws.method == "mixture" and draws.diagnose().converged
    assert error_of_chains(law, draws.values) < WRONG
    naive.assert_mean(
        naive.batch_means(np.abs(draws.values[..., 0]) > 25), 2 * stats.norm.cdf(-2.5), largest_error=1.5e-3
    )


def test_a_named_method_is_kept():
    assert laws.banana(0.03, 2).posterior().sample(100, method="metropolis", rng=0).method == "metropolis"


@pytest.mark.parametrize("sampler", [sample, sample_smc])
@pytest.mark.parametrize(
    "law", [laws.funnel(1.0, 5), laws.two_modes("", 3, 0.15, (0.08, 0.08))], ids=["funnel", "modes"]
)
def test_right_and_passed(sampler, law):
    outcome = sampler(law, 0)
    assert outcome.passed and outcome.error < WRONG


def test_a_deep_funnel_does_not_pass():
    posterior = laws.eight_schools().posterior()
    for result in (posterior.sample(rng=0), posterior.sample_smc(256, rng=0)):
        assert "funnel" in " ".join(result.diagnose().problems)


def test_a_borderline_coefficient_among_a_hundred():
    law = laws.borderline(100)
    draws = law.posterior().sample(500, rng=0)
    naive.assert_mean(naive.batch_means(draws.values[..., 0]), law.mean[0], largest_error=0.02)


@numba.njit
def funnel(x):
    return 0.5 * (4 * x[0] + np.exp(-x[0]) * (x[1:] ** 2).sum() - (x[1:] ** 2).sum() / 900)


@numba.njit
def funnel_slope(x):
    slope = (np.exp(-x[0]) - 1 / 900) * x
    slope[0] = 2 - 0.5 * np.exp(-x[0]) * (x[1:] ** 2).sum()
    return slope


def test_a_funnel_with_a_gradient_is_right_and_passes():
    posterior = GibbsPosterior(Gaussian(np.zeros(5), [3, 30, 30, 30, 30]), funnel, gradient=funnel_slope)
    draws = posterior.sample(4000, rng=0)
    assert draws.method == "hmc" and draws.diagnose().converged
    scale = draws.values[..., :1]
    naive.assert_mean(naive.batch_means(np.dstack([scale, scale**2, scale < -6])), [0, 9, stats.norm.cdf(-2)])


def test_a_stage_that_ran_out_of_moves_is_reported():
    posterior = laws.laplace().posterior()
    smc = SMC(posterior.prior, 256, rng=0, max_moves=1)
    smc.retarget(posterior)
    assert "ran out of moves" in smc.cloud.diagnose().problems[0]


def test_the_evidences_error_covers_the_exact_value():
    law = laws.gaussian(10)
    clouds = [law.posterior().sample_smc(256, rng=seed, threads=1) for seed in range(100)]
    scores = np.array([(cloud.log_evidence - law.log_evidence) / cloud.log_evidence_error for cloud in clouds])
    assert (np.abs(scores) < 2).sum() >= 87 and scores.std() > 0.7  # 86 or fewer of 100 has the chance 0.0005


def test_the_evidences_error_covers_an_online_cloud_after_a_shift():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 5))
    y = X[:, 0] * np.repeat([1, -5], 100) + rng.normal(size=200)
    exact = stats.multivariate_normal(cov=np.eye(200) + X @ X.T).logpdf(y) + 100 * np.log(2 * np.pi)
    scores = []
    for seed in range(40):
        smc = SMC(Gaussian(np.zeros(5), 1), 256, rng=seed, max_moves=1000)  # which keeps particles
        for row, target in zip(X, y, strict=True):
            smc.update(EmpiricalRisk([row], [target]), 0.5)
        cloud = smc.cloud
        scores.append(abs(cloud.log_evidence - exact) / cloud.log_evidence_error)
    assert np.mean(np.array(scores) < 2) >= 0.9 and np.median(scores) > 0.3


@pytest.mark.parametrize("prior", [Gaussian(np.zeros(50), 3.0), L2Ball(50, 30.0)], ids=["Gaussian", "L2Ball"])
def test_moves_fitted_to_the_particles_do_not_narrow_them(prior):
    law = laws.gaussian(50)
    law = law if isinstance(prior, Gaussian) else law._replace(prior=prior, energy=law.own_energy)
    assert abs(np.mean([law.posterior().sample_smc(rng=seed).std().mean() for seed in range(2)]) - 1) < 0.02
