"""A Numba loss that is compiled again for the lanes gives what the function itself gives, point by point."""

import math

import numba
import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, Loss
from samplers.losses.function import FunctionLoss
from samplers.losses.vectorised import NOT_VECTORISED
from samplers.toolkit import Energy

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(7, 3)), RNG.normal(size=7)
POINTS = np.vstack([size * RNG.normal(size=(37, 3)) for size in (1e-8, 1.0, 300.0)])
POINTS = np.vstack([np.full(3, 0.5), POINTS, np.zeros(3)])


def loops(x, data):
    X, y = data
    total = 0.0
    for i in range(len(y)):
        error = -y[i]
        for j in range(len(x)):
            error += X[i, j] * x[j]
        total += max(error, 0.0) + math.log1p(math.exp(-abs(error))) + min(error, 1.0) ** 2 + math.tanh(error)
    return total


def arrays(x, data):
    X, y = data
    return np.logaddexp(0.0, -y * (X @ x)).mean() + np.abs(x[1:] - x[:-1]).sum() + np.linalg.norm(x) ** 1.5


def branches(x, data):
    return 0.5 * x[0] ** 2 if abs(x[0]) < 1 else abs(x[0]) - 0.5


def overflows(x, data):
    return math.exp(3 * x[0]) - math.log(abs(x[1]))


def writes_to_x(x, data):
    x[0] = 1.0
    return x @ x


def sorts(x, data):
    return np.sort(x)[1]


def allocates_and_branches(x, data):
    errors = data[0] @ x
    return errors.sum() if x[0] > 0 else 0.0


@pytest.mark.parametrize(
    ("function", "is_vectorised"),
    [(function, True) for function in (loops, arrays, branches, overflows)]
    + [(function, False) for function in (writes_to_x, sorts, allocates_and_branches)],
)
def test_it_agrees_with_the_function(function, is_vectorised):
    compiled = numba.njit(function)
    loss = FunctionLoss(compiled, DATA)
    found = loss.evaluate_many(POINTS)
    assert (loss.vectorised(POINTS[0]) != NOT_VECTORISED) == is_vectorised
    np.testing.assert_allclose(found, [compiled(point.copy(), DATA) for point in POINTS], rtol=1e-11, atol=1e-13)


def test_a_global_keeps_the_value_that_numba_froze():
    centre = 1.0
    function = numba.njit(lambda x: (x[0] - centre) ** 2)
    function(POINTS[0])
    centre = 2.0
    np.testing.assert_allclose(FunctionLoss(function).evaluate_many(POINTS), (POINTS[:, 0] - 1.0) ** 2)


def test_one_bad_point_among_the_lanes_is_reported():
    loss = numba.njit(lambda x: math.sqrt(x[0] + 0.9))
    with pytest.raises(ValueError, match="NaN"):
        GibbsPosterior(L1Ball(1), loss).sample_smc(rng=0)


def test_a_loss_of_one_prediction():
    def cauchy(prediction, y):
        return np.log1p((prediction - y) ** 2)

    own = Loss(numba.njit(cauchy))
    assert own.formula.vectorised_value != NOT_VECTORISED
    posterior = GibbsPosterior(Gaussian(np.zeros(3), 1.0), EmpiricalRisk(*DATA, own))
    expected = cauchy(POINTS @ DATA[0].T, DATA[1]).mean(axis=1)
    np.testing.assert_allclose(Energy(posterior.term).evaluate_many(POINTS), expected, rtol=1e-11)


@pytest.mark.slow
def test_rounds_have_the_same_bits_on_any_threads():
    function, clouds = numba.njit(loops), []
    for threads in (1, 2):
        smc = SMC(L1Ball(3), 1000, rng=0, threads=threads)
        for X in np.random.default_rng(1).normal(size=(200, 7, 3)):
            smc.update(function, data=(X, DATA[1]))
        clouds.append(smc.cloud)
    np.testing.assert_array_equal(clouds[0].values, clouds[1].values)
    np.testing.assert_array_equal(clouds[0].weights, clouds[1].weights)
