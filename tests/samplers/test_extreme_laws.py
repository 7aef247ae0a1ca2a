"""Easy laws at awkward scales: collinear columns, a far observation, a tiny prior; and a past that has changed."""

import re

import numba
import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, QuadraticLoss, StudentT
from samplers.checks import MAX_PARTICLES


def unix_times(longest, rows=2000):
    """A job's start and end, and y = a tenth of its length. The mean and the spread of the end's weight, by QR."""
    rng = np.random.default_rng(0)
    start = 1.7e9 + 3600 * np.arange(rows)
    X = np.column_stack([start, start + rng.uniform(0, longest, rows)])
    y = 0.1 * (X[:, 1] - X[:, 0]) + rng.normal(size=rows)
    Q, R = np.linalg.qr(X)
    return X, y, np.linalg.solve(R, Q.T @ y)[1], np.linalg.norm(np.linalg.inv(R)[1])


@pytest.mark.parametrize("longest", [3600, 200])
@pytest.mark.parametrize("prior", [Gaussian([0, 0], 10.0), L1Ball(2, 5.0)], ids=["Gaussian", "ball"])
@pytest.mark.parametrize("use", ["sample", "sample_smc", "rounds"])
def test_two_unix_times_as_columns(use, prior, longest):
    X, y, mean, sd = unix_times(longest)
    posterior = GibbsPosterior(prior, EmpiricalRisk(X, y), len(y) / 2)
    if use == "sample":
        draws = posterior.sample(rng=0)
        assert draws.diagnose().converged
        found = draws.values[..., 1].mean(), draws.values[..., 1].std()
    else:
        smc = SMC(prior, rng=0)
        for rows in np.split(np.arange(len(y)), 500) if use == "rounds" else ():
            smc.update(EmpiricalRisk(X[rows], y[rows]), len(rows) / 2)
        cloud = smc.cloud if use == "rounds" else posterior.sample_smc(rng=0)
        found = cloud.mean()[1], cloud.std()[1]
    assert abs(found[0] - mean) < 0.2 * sd and found[1] == pytest.approx(sd, rel=0.12)


def test_rows_and_a_quadratic_together_keep_their_precision():
    X, y, mean, sd = unix_times(200)
    smc = SMC(Gaussian([0, 0], 10.0), rng=0)
    smc.update(QuadraticLoss(np.eye(2), [0, 0]))
    smc.update(EmpiricalRisk(X, y), len(y) / 2)
    values = smc.posterior.sample(rng=0).values[..., 1]
    assert abs(values.mean() - mean) < 0.1 * sd and values.std() == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize("y", [3.0, 3000.0, 3e6])
def test_one_far_row_gives_the_conjugate_answer(y):
    smc = SMC(Gaussian([0.0], 1.0), rng=0)
    smc.update(EmpiricalRisk([[1.0]], [y]))
    for cloud in (smc.cloud, smc.posterior.sample_smc(rng=0)):
        assert cloud.mean()[0] == pytest.approx(2 * y / 3, abs=0.08)
        assert cloud.std()[0] == pytest.approx(3**-0.5, rel=0.1)
        assert cloud.log_evidence == pytest.approx(-(y**2) / 3 - np.log(3) / 2, abs=0.1)


@numba.njit
def squared_error(x, data):
    return ((data[0] @ x - data[1]) ** 2).mean()


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "dof"), [(1e-4, 3), (1e-6, 3), (1e-7, 3), (1e-12, 1), (1e-3, 20), (1e-30, 0.2)])
@pytest.mark.parametrize("kind", ["risk", "function"])
def test_a_large_effect_under_a_tiny_student_prior(kind, scale, dof):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    y = X[:, 0] + rng.normal(size=400)
    line = np.sinh(np.linspace(-1, 1, 400_001) * np.arcsinh(2 / scale)) * scale
    log_density = -(dof + 1) / 2 * np.log1p((line / scale) ** 2 / dof) - X[:, 0] @ X[:, 0] * line**2 / 2
    weights = np.exp(log_density + X[:, 0] @ y * line - 200) * np.gradient(line)
    expected = weights @ line / weights.sum()
    assert expected > 0.9
    loss = {"loss": EmpiricalRisk(X, y)} if kind == "risk" else {"loss": squared_error, "data": (X, y)}
    posterior = GibbsPosterior(StudentT(5, scale, dof), rate=200, **loss)
    for seed in range(3 if kind == "risk" else 1):
        assert posterior.sample(rng=seed).values[..., 0].mean() == pytest.approx(expected, abs=0.03)
        assert posterior.sample_smc(rng=seed).mean()[0] == pytest.approx(expected, abs=0.03)


def test_retargeting_to_a_multiple_of_the_present_target_round_after_round():
    smc, precision = SMC(Gaussian([0.0], 1.0), 256, rng=0), 0.0
    for _ in range(1200):
        smc.update(EmpiricalRisk([[1.0]], [0.5]), 0.5)
        smc.update(QuadraticLoss([[1.0]], [0.5]))
        smc.retarget(GibbsPosterior(smc.prior, smc.posterior.loss, 0.99))
        precision = 0.99 * (precision + 2)
    assert len(smc.posterior.loss.terms) == 2
    assert smc.cloud.std()[0] == pytest.approx((precision + 1) ** -0.5, rel=0.15)


@pytest.mark.parametrize("replay", ["sample", "sample_smc", "stream", "retarget", "diagnose"])
def test_a_lambda_that_reads_the_loops_variable_is_refused_wherever_the_past_is_replayed(replay):
    smc = SMC(L1Ball(1), rng=0)
    for centre in (0.0, 0.1, 0.5):
        smc.update(lambda x: (x[0] - centre) ** 2, 0.3)  # noqa: B023
    with pytest.raises(ValueError, match="data="):
        if replay == "retarget":
            smc.retarget(GibbsPosterior(smc.prior, smc.posterior.loss, 5.0))
        else:
            getattr(smc.cloud if replay == "diagnose" else smc.posterior, replay)()


def test_the_advised_particles_are_within_the_limit():
    needle = GibbsPosterior(L1Ball(1), lambda x: -3000.0 * (abs(x[0]) < 0.01))
    problems = " ".join(problem for seed in range(3) for problem in needle.sample_smc(64, rng=seed).diagnose().problems)
    assert "check with sample()" in problems
    assert all(int(count) <= MAX_PARTICLES for count in re.findall(r"particles=(\d+)", problems))


def test_a_cloud_that_showed_its_progress_shows_that_of_its_diagnosis(capsys):
    cloud = GibbsPosterior(L1Ball(1), QuadraticLoss([[50.0]], [0.0])).sample_smc(rng=0, progress=True)
    capsys.readouterr()
    cloud.diagnose()
    assert "more populations" in capsys.readouterr().err
