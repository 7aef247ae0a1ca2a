"""Each example script runs, saves its picture, and shows what it says that it shows."""

import runpy

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Run a script in an empty folder, and return its globals."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")

    def run(name):
        names = runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert plt.imread(tmp_path / f"{name}.png").std() > 0
        return names

    yield run
    plt.close("all")


def test_thompson_sampling(example):
    regret = {name: by_user[-1].mean() for name, by_user in example("thompson_sampling")["regret"].items()}
    assert regret["Thompson sampling"] < regret["greedy"] < regret["random"]


def test_contextual_bandit(example):
    exact, laplace = (regret[:, -1].mean() for regret in example("contextual_bandit")["regrets"].values())
    assert exact < 0.85 * laplace


def test_changing_leader(example):
    names = example("changing_leader")
    assert names["regret"]["discount 0.95"][-1] < names["regret"]["no discount"][-1] / 2
    # With no discount, the second place overtakes the first near round 200.
    assert np.median(names["actions"]["no discount"][230:300]) == pytest.approx(-2, abs=0.2)


def test_real_model(example):
    names = example("real_model")
    assert names["verdict"].converged

    # Given tau the model is Gaussian, so the exact means are integrals in one dimension.
    tau, y = np.arange(0.005, 200, 0.01), names["estimates"]
    precisions = 1 / (names["errors"] ** 2 + tau[:, None] ** 2)
    mu_precision = precisions.sum(axis=1) + 1 / 5**2
    mu = precisions @ y / mu_precision
    evidence = np.sqrt(precisions.prod(axis=1) / mu_precision) * np.exp((mu**2 * mu_precision - precisions @ y**2) / 2)
    density = evidence / (1 + (tau / 5) ** 2)
    assert names["draws"]["mu"].mean() == pytest.approx(np.average(mu, weights=density), abs=0.3)
    assert names["draws"]["tau"].mean() == pytest.approx(np.average(tau, weights=density), abs=0.3)


def test_single_index_paper(example):
    names = example("single_index_paper")
    assert names["index_error"][-1] < 0.1
    assert np.mean(names["loss"][-10:]) < 1.05 * np.mean(names["told_loss"][-10:])
    assert np.mean(names["loss"]) < np.mean(names["alone_loss"])


def test_shared_representation(example):
    names = example("shared_representation")
    assert names["losses"]["three indices"][-20:].mean() < names["losses"]["one index"][-20:].mean() / 2
    learned = names["learners"]["three indices"].cloud.values[0].reshape(3, -1)
    alike = np.abs(np.corrcoef(names["truth"], learned)[:3, 3:])
    assert alike.max(axis=1).min() > 0.95


def test_forecast_backtest(example):
    found = example("forecast_backtest")["found"]
    assert found.error.mean() < found.naive_error.mean()
    assert 0.75 < found.covered.mean() < 0.99


def test_dcml_shift(example):
    risk = example("dcml_shift")["excess_risk"]
    assert risk["DCML"].mean() < risk["each task alone"].mean() / 3
