"""Reweighting, resampling, and the measure of when particles have moved enough."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from samplers.kernels.random import new_stream
from samplers.moves.base import mean_correlation as correlation
from samplers.smc.weights import fill_resampled, reweight
from samplers.starts.importance import resample
from tests import naive


@pytest.mark.parametrize("count", [5, 16, 1001])
@pytest.mark.parametrize("scale", [0, 1e-300, 0.1, 100, 1e15, 1e290])
def test_reweight(count, scale):
    rng = np.random.default_rng(0)
    old, change = special.log_softmax(0.2 * rng.normal(size=count)), scale * rng.lognormal(size=count)
    step, log_factor, ess = reweight(new := old.copy(), change, 0.7, 0.5)
    np.testing.assert_allclose(new, special.log_softmax(old - step * change), atol=1e-10)
    assert log_factor == pytest.approx(special.logsumexp(old - step * change))
    assert ess == pytest.approx(1 / np.exp(2 * new).sum())
    assert (step == 0.7 and ess >= count / 2) if scale < 1 else ess == pytest.approx(count / 2, rel=0.005)


def test_an_infinite_change_removes_a_particle():
    log_weights = np.full(20, -np.log(20))
    assert reweight(log_weights, np.r_[np.inf, np.zeros(19)], 1.0, 0.5) == pytest.approx((1, np.log(0.95), 19))
    assert log_weights[0] == -np.inf
    assert reweight(log_weights, np.r_[0, np.full(19, np.inf)], 1.0, 0.5)[2] == 0


def compiled_resample(weights, count, rng):
    fill_resampled(weights, new_stream(rng), chosen := np.empty(count, np.int64))
    return chosen


@pytest.mark.parametrize("resample", [resample, compiled_resample])
@given(st.lists(st.integers(0, 50), min_size=1, max_size=40).filter(any), st.integers(1, 100), st.integers(0, 99))
def test_resampling_rounds_each_share_up_or_down(resample, weights, count, seed):
    weights = np.array(weights) / sum(weights)
    copies = np.bincount(resample(weights, count, np.random.default_rng(seed)), minlength=len(weights))
    assert copies.sum() == count and (abs(copies - count * weights) < 1).all()


@pytest.mark.parametrize("resample", [resample, compiled_resample])
def test_resampling_is_unbiased(resample):
    weights, rng = np.array([0.05, 0.0, 0.6, 0.35]), np.random.default_rng(0)
    naive.assert_mean([np.bincount(resample(weights, 3, rng), minlength=4) for _ in range(5000)], 3 * weights)


def test_the_correlation_ignores_the_spreads():
    first, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
    second = 1e6 + 3 * (first + noise)
    twin = np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(first.T, second.T, strict=True)])
    assert correlation(first, second) == pytest.approx(twin)
    assert correlation(np.ones_like(first), second) == 1
