"""What `diagnose` says of real runs."""

import numba
import numpy as np
import pytest

from samplers import GibbsPosterior, L1Ball, MixingWarning, QuadraticLoss, SparseL1Sphere
from tests import naive

pytestmark = pytest.mark.slow


@numba.njit
def two_wells(x):
    return min((x[0] - 0.6) ** 2, (x[0] + 0.6) ** 2) + x[1] ** 2


@pytest.mark.parametrize("method", ["auto", "metropolis", "hmc"])
def test_the_defaults_converge_on_an_easy_target(method):
    posterior = GibbsPosterior(L1Ball(5), QuadraticLoss(np.eye(5) + 0.5, np.linspace(-0.3, 0.5, 5)), 100.0)
    assert posterior.sample(method=method, rng=0).diagnose().problems == []


@pytest.mark.filterwarnings("ignore::samplers.MixingWarning")
def test_chains_that_stay_in_separate_modes_are_reported():
    posterior, init = GibbsPosterior(L1Ball(2), two_wells, 1e12), [[0.6, 0], [0.6, 0], [-0.6, 0], [-0.6, 0]]
    draws = posterior.sample(256, method="metropolis", init=init, rng=0)
    assert np.ptp((draws.values[..., 0] > 0).mean(axis=1)) > 0.5
    assert "separate modes" in " ".join(draws.diagnose().problems)


@pytest.mark.parametrize("method", ["mixture", "slice"])
def test_local_moves_weigh_the_modes_that_they_start_in(method):
    posterior, init = GibbsPosterior(L1Ball(2), two_wells, 1e12), [[0.6, 0], [0.6, 0], [0.6, 0], [-0.6, 0]]
    draws = posterior.sample(method=method, init=init, rng=0)
    naive.assert_mean(naive.batch_means(draws.values[..., 0] > 0), 0.5, largest_error=0.03)


@pytest.mark.parametrize("method", ["metropolis", "slice", "emcee"])
def test_two_modes_that_chains_can_cross_are_weighed(method):
    draws = GibbsPosterior(L1Ball(2), two_wells, 30.0).sample(4000, method=method, rng=0)
    assert draws.diagnose().problems == []
    naive.assert_mean(naive.batch_means(draws.values[..., 0] > 0), 0.5, largest_error=0.03)


@pytest.mark.filterwarnings("ignore::samplers.MixingWarning")
@pytest.mark.parametrize("rate", [1e4, 1e5, 1e6])
def test_the_warm_up_does_not_lose_a_mode(rate):
    for seed in range(12):
        x = GibbsPosterior(L1Ball(2), two_wells, rate).sample(rng=seed).values[..., 0]
        assert x.min() < 0 < x.max()


def test_a_chain_that_cannot_move():
    posterior = GibbsPosterior(L1Ball(2), numba.njit(lambda x: 0.0 if x[0] == 0.25 and x[1] == 0.25 else np.inf))
    with pytest.warns(MixingWarning) as caught:
        draws = posterior.sample(100, method="metropolis", init=[0.25, 0.25], rng=0)
    assert caught.pop(MixingWarning).filename == __file__  # it points at the user's call
    assert "never moved" in draws.diagnose().problems[0]


def test_unused_coordinates_of_a_sparse_index_are_no_problem():
    posterior = GibbsPosterior(SparseL1Sphere(10), QuadraticLoss(np.eye(10), [0.6, -0.4] + [0] * 8), 500.0)
    assert posterior.sample(rng=0).diagnose().problems == []
