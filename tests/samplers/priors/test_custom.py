"""The user's own prior: its errors, and what it shares with the others. `test_exact_law.py` has its law."""

import pickle
from itertools import islice

import numba
import numpy as np
import pytest

from samplers import CustomPrior, GibbsPosterior, QuadraticLoss

pytestmark = pytest.mark.slow


def exponential(x):
    return -x.sum() if x.min() >= 0 else -np.inf


def exponential_draws(size, rng):
    return rng.exponential(size=(size, 2))


PRIOR, LOSS = CustomPrior(2, exponential, exponential_draws), QuadraticLoss(np.eye(2), [0, 0])


def test_draws_support_and_pickle():
    assert np.mean(list(islice(PRIOR.stream(0), 4000))) == pytest.approx(1, abs=0.05)
    assert PRIOR.contains([[1, 1], [1, -1]]).tolist() == [True, False]
    twin = pickle.loads(pickle.dumps(PRIOR))
    assert twin == PRIOR and not twin.contains([1, -1])


def test_the_rate_leaves_the_prior_alone():
    x = GibbsPosterior(PRIOR, numba.njit(lambda x: x[0]), rate=3).sample(rng=0).values
    np.testing.assert_allclose(x.mean(axis=(0, 1)), [1 / 4, 1], rtol=0.1)


@pytest.mark.parametrize(
    ("log_density", "sample", "message"),
    [
        (exponential, lambda size, rng: rng.normal(size=(size, 2)), "left its own support"),
        (exponential, lambda size, rng: rng.random((size, 3)), r"sample\(size, rng\) returns must have the shape"),
        (exponential, lambda size, rng: np.full((size, 2), np.nan), "NaN"),
        (exponential, lambda size, rng: np.ones((size, 2)), "needs a density"),
        (lambda x: np.nan, exponential_draws, "log_density returned NaN"),
        (numba.njit(lambda x: np.inf), exponential_draws, r"log_density returned NaN or \+inf"),
        (lambda x: -x, exponential_draws, "log_density must return one number"),
        (numba.njit(lambda x: -x), exponential_draws, "log_density must return one number"),
        (0.0, exponential_draws, "log_density must be a function"),
    ],
)
def test_a_bad_function_is_named(log_density, sample, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CustomPrior(2, log_density, sample)


def test_a_density_that_fails_far_from_its_draws():
    prior = CustomPrior(2, lambda x: np.nan if x.min() < 0 else -x.sum(), exponential_draws)
    with pytest.raises(ValueError, match="return -inf outside its support"):
        GibbsPosterior(prior, LOSS).sample(rng=0)


def test_what_does_not_suit_it_says_so():
    with pytest.raises(ValueError, match="gradient"):
        GibbsPosterior(PRIOR, LOSS).sample(method="hmc")
    with pytest.raises(TypeError, match="cannot be drawn inside @njit"):
        PRIOR.source()
