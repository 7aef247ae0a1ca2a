"""`extend`, the optional groups for ArviZ, and what a cloud says of itself."""

import pickle

import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, Loss, QuadraticLoss, SparseL1Sphere
from samplers.results.arviz import import_arviz
from samplers.results.likelihoods import of_risk

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = np.sign(X @ [2.0, -1.0, 0.0] + RNG.logistic(size=60))


def logistic(columns=3):
    return GibbsPosterior(Gaussian(np.zeros(columns), 2.0), EmpiricalRisk(X[:, -columns:], Y, "logistic"), 60)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "hmc", "slice", "surrogate", "emcee"])
def test_extend_runs_the_same_chains_on(method):
    first = logistic().sample(512, method=method, rng=0)
    longer = first.extend(1024)
    assert longer.values.shape == (4, 1536, 3) and first.values.shape == (4, 512, 3)
    assert (longer.method, longer.thin) == (first.method, first.thin)
    np.testing.assert_array_equal(longer.values[:, :512], first.values)
    np.testing.assert_array_equal(first.extend(1024).values, longer.values)
    assert not np.array_equal(longer.extend(1024).values[:, -1024:], longer.values[:, -1024:])
    assert longer.diagnose().ess.min() > 2 * first.diagnose().ess.min()
    assert longer.to_arviz().sample_stats["energy"].shape == (4, 1536)


def test_the_advice_to_extend_can_be_followed():
    draws = logistic().sample(50, rng=0)
    more = max(int(problem.split("extend(")[1].split(")")[0]) for problem in draws.diagnose().problems)
    assert draws.extend(more).diagnose().ess.min() > 400


def test_extend_keeps_the_fold_of_a_symmetric_law():
    posterior = GibbsPosterior(L1Ball(2), QuadraticLoss([[-40.0, 38.0], [38.0, -40.0]], [0, 0]), symmetric=True)
    first = posterior.sample(300, rng=0)
    assert (first.extend(300).values[:, 300:] @ first.values.mean(axis=(0, 1)) >= 0).all()


def test_a_loss_whose_data_changed_is_refused():
    centre = np.array([0.1])
    posterior = GibbsPosterior(L1Ball(1), lambda x, centre: (x[0] - centre[0]) ** 2, 50, data=centre)
    draws, cloud = posterior.sample(20, rng=0), posterior.sample_smc(64, rng=0)
    centre[0] = 5
    for call in (draws.extend, cloud.diagnose):
        with pytest.raises(ValueError, match="fixed function"):
            call()


def test_results_pickle_without_their_loss():
    posterior = GibbsPosterior(L1Ball(1), lambda x: x[0])
    draws, cloud = posterior.sample(rng=0), posterior.sample_smc(rng=0)
    error = cloud.log_evidence_error
    draws, cloud = pickle.loads(pickle.dumps((draws, cloud)))
    assert draws.diagnose().converged and cloud.log_evidence_error == error
    with pytest.raises(ValueError, match="pickled"):
        draws.extend()


def test_hmcs_energy_is_the_hamiltonian():
    stats = logistic().sample(2000, method="hmc", rng=0).to_arviz().sample_stats
    kinetic = (stats["energy"] + stats["lp"]).values
    assert kinetic.min() > 0 and kinetic.mean() == pytest.approx(3 / 2, abs=0.1)
    assert not stats["diverging"].any()


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_energy_plots_and_bfmi(method):
    import matplotlib

    matplotlib.use("agg")
    arviz, data = import_arviz(), logistic().sample(method=method, rng=0).to_arviz()
    arviz.plot_energy(data)
    bfmi = arviz.bfmi(data)
    assert np.min(bfmi if isinstance(bfmi, np.ndarray) else bfmi["energy"].values) > 0.5


@pytest.mark.parametrize(("warmup", "length"), [(230, 230), (None, 0)])
def test_warm_up_draws(warmup, length, tmp_path):
    data = logistic().sample(100, warmup=warmup, rng=0).to_arviz(warmup=True)
    assert data.warmup_posterior["x"].shape == (4, length, 3) and data.warmup_sample_stats["lp"].shape == (4, length)
    data.to_netcdf(str(tmp_path / "draws.nc"))


def test_loo_against_refitting_and_compare():
    arviz, draws = import_arviz(), logistic().sample(rng=0)
    data = draws.to_arviz(log_likelihood=True)
    np.testing.assert_allclose(data.log_likelihood["y"].sum("row"), -draws.energy, atol=1e-3)
    points = 2 * np.random.default_rng(1).normal(size=(200_000, 3))
    rows = -np.logaddexp(0, -Y * (points @ X.T))
    whole = np.exp(rows.sum(axis=1))
    exact = np.log(whole.sum() / (whole @ np.exp(-rows))).sum()
    found = arviz.loo(data)
    assert (found.elpd if hasattr(found, "elpd") else found.elpd_loo) == pytest.approx(exact, abs=0.3)
    poor = logistic(columns=1).sample(rng=0).to_arviz(log_likelihood=True)
    assert arviz.compare({"poor": poor, "full": data}).index[0] == "full"


@pytest.mark.parametrize("loss", ["squared", "absolute", Loss("pinball", 0.8), Loss("huber", 0.7), "poisson"], ids=str)
def test_a_risks_log_likelihood_is_a_density_of_y(loss):
    y, step, rate = (np.arange(60.0), 1.0, 1.0) if loss == "poisson" else (np.arange(-60, 60, 0.01), 0.01, 2.5)
    groups = of_risk(np.full((1, 1, 1), 1.3), rate * len(y), EmpiricalRisk(np.ones((len(y), 1)), y, loss))
    assert np.exp(groups["log_likelihood"]["y"]).sum() * step == pytest.approx(1, abs=1e-3)


def test_log_likelihood_needs_rows():
    with pytest.raises(ValueError, match="EmpiricalRisk"):
        GibbsPosterior(Gaussian([0], 1), QuadraticLoss([[1]], [0])).sample(10).to_arviz(log_likelihood=True)


def test_a_cloud_diagnoses_itself_and_goes_to_arviz():
    cloud = GibbsPosterior(logistic().prior, logistic().loss, 60, names="abc").sample_smc(rng=0)
    assert cloud.diagnose().converged and 0.01 < cloud.log_evidence_error < 0.2
    x = cloud.to_arviz().posterior["x"]
    assert x.shape == (4, 256, 3) and list(x["coordinate"].values) == ["a", "b", "c"]
    np.testing.assert_allclose(x.mean(("chain", "draw")), cloud.mean(), atol=0.2 * cloud.std().max())


def test_too_few_particles_do_not_pass():
    assert "particles=" in logistic().sample_smc(32, rng=0).diagnose().problems[0]


def test_an_online_cloud_keeps_its_own_target():
    smc = SMC(L1Ball(3), rng=0)
    assert smc.cloud.log_evidence_error == 0 and smc.cloud.diagnose().converged
    for k in range(60):
        smc.update(EmpiricalRisk(X[k : k + 1], Y[k : k + 1], "logistic"))
        if k == 20:
            early = smc.cloud
    assert early.diagnose().converged and early.log_evidence_error < 0.2


def test_no_nan_under_the_sparse_prior():
    posterior = GibbsPosterior(SparseL1Sphere(10), QuadraticLoss(np.eye(10), [0.6, -0.4] + [0] * 8), 1e6)
    for verdict in (posterior.sample(rng=0).diagnose(), posterior.sample_smc(rng=0).diagnose()):
        assert np.isfinite([verdict.rhat, verdict.ess, verdict.tail_ess]).all()


def test_a_false_symmetry_is_refused():
    with pytest.raises(ValueError, match="symmetric=True says"):
        GibbsPosterior(L1Ball(2), lambda x: (x[0] + 0.3) ** 2, 50, symmetric=True)
