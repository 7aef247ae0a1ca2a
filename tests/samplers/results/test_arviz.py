"""Diagnostics and export, on either line of ArviZ."""

import numpy as np
import pytest

from samplers import Gaussian, GibbsPosterior, QuadraticLoss
from samplers.results.arviz import import_arviz
from samplers.results.draws import Draws

NAMES = ("age", "km/h", "größe")


def independent(chains=4, draws=1000):
    return np.random.default_rng(0).normal(size=(chains, draws, 3))


def diagnose(values):
    return Draws(values, np.zeros(values.shape[:2]), NAMES, "metropolis", 1).diagnose()


@pytest.fixture(scope="module")
def draws():
    posterior = GibbsPosterior(Gaussian([0, 1, 2], 2.0), QuadraticLoss(np.eye(3), [1, 0, 0]), 3.0, names=NAMES)
    return posterior.sample(500, rng=2**100)


@pytest.mark.parametrize("chains", [1, 4])
def test_independent_draws_converge(chains):
    diagnosis = diagnose(independent(chains))
    assert diagnosis.converged and not diagnosis.problems and str(diagnosis).startswith("Converged")
    np.testing.assert_allclose(diagnosis.ess, 1000 * chains, rtol=0.25)
    np.testing.assert_allclose(diagnosis.rhat, 1, atol=0.01)


@pytest.mark.parametrize("where", [np.s_[:], np.s_[2], np.s_[:, :, 1]], ids=["all", "a chain", "a coordinate"])
def test_frozen_chains(where):
    values = independent()
    values[where] = 0.25
    diagnosis = diagnose(values)
    assert not diagnosis.converged and "never moved" in diagnosis.problems[0]
    assert str(diagnosis).startswith("Not converged")


def test_separate_modes():
    values = independent()
    values[:2, :, 1] += 10
    problem = diagnose(values).problems[0]
    assert "separate modes" in problem and "km/h" in problem and "sample_smc" in problem


def test_a_low_ess():
    values = independent()
    values[:, :, 0] = np.repeat(values[:, ::25, 0], 25, axis=1)
    diagnosis = diagnose(values)
    # 160 distinct values. From so few, ArviZ's estimate is itself rough.
    assert diagnosis.ess[0] < 400 < diagnosis.ess[1:].min()
    assert any("ESS" in problem and "age" in problem for problem in diagnosis.problems)


def test_tails_that_mix_slowly():
    values = independent()
    far = np.abs(values[..., 0]) > 1.6
    values[..., 0][far] = 0.5 * values[..., 0][far]
    values[:, 400:450, 0], values[:, 700:750, 0] = 5 + values[:, 400:450, 1], -5 + values[:, 700:750, 1]
    assert "tail ESS" in " ".join(diagnose(values).problems)


def test_chains_of_different_spread():
    values = independent()
    values[0, :, 2] *= 2
    assert "R-hat" in diagnose(values).problems[0]


def test_an_energy_that_changes_slowly():
    energy = np.random.default_rng(1).normal(size=(4, 1000)).cumsum(axis=1)
    statistics = {"energy": energy, "diverging": np.zeros((4, 1000), bool)}
    draws = Draws(independent(), np.zeros((4, 1000)), NAMES, "hmc", 1, _statistics=statistics)
    assert "E-BFMI" in draws.diagnose().problems[0]


@pytest.mark.parametrize("length", [1, 7, 9])
def test_a_few_draws_never_pass(length):
    assert not diagnose(independent(1, length)).converged


def test_names_and_statistics(draws):
    data, x = draws.to_arviz(), draws.values
    assert data.posterior["x"].dims == ("chain", "draw", "coordinate")
    np.testing.assert_array_equal(data.posterior["x"].sel(coordinate="km/h"), x[..., 1])
    log_density = -3 * ((x**2).sum(axis=2) / 2 - x[..., 0]) - ((x - [0, 1, 2]) ** 2).sum(axis=2) / 8
    assert np.ptp(data.sample_stats["lp"].values - log_density) < 1e-10
    assert list(import_arviz().summary(data).index) == [f"x[{name}]" for name in NAMES]
    assert draws.diagnose().converged


def test_netcdf_round_trip(draws, tmp_path):
    draws.to_arviz().to_netcdf(path := str(tmp_path / "draws.nc"))
    data = import_arviz().from_netcdf(path)
    np.testing.assert_array_equal(data.posterior["x"], draws.values)
    np.testing.assert_array_equal(data.sample_stats["rated_loss"], draws.energy)
    assert tuple(data.posterior["coordinate"].values) == NAMES and data.posterior.attrs["method"] == "exact"


@pytest.mark.parametrize("names", [["a"], ["a", "a"], ["a", "b", "c"]])
def test_wrong_names_are_refused(names):
    with pytest.raises(ValueError, match="2 different names"):
        GibbsPosterior(Gaussian([0, 0], 1), sum, names=names)


@pytest.mark.slow
def test_a_home_that_cannot_be_written(run_python, tmp_path):
    (home := tmp_path / "home").touch()  # a file, which stops even a user whom permissions do not bind
    script = "from samplers.results.arviz import import_arviz; print(import_arviz().__name__)"
    assert run_python("-c", script, HOME=home, XDG_CACHE_HOME=None) == "arviz"
