"""The lane type, its elementary functions and its linear algebra, against NumPy."""

import math

import numpy as np
import pytest
from scipy import special

from samplers._numba import maths
from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, any_lane, convert, total, view, where
from samplers.kernels import linalg

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@lean_kernel
def arithmetic(x, y, out, wide):
    a, b, rows = view(x, 0)[0], view(y, 0)[0], view(out, 0)
    rows[0], rows[1], rows[2], rows[3] = a + b, 2 - a, a * b, a / b
    rows[4], rows[5] = math.sqrt(abs(-a)), where((a < b) & (a >= 0.0), a, 7.0)
    view(wide, 0)[0] = convert(a, wide)
    return total(a), any_lane(a > 2.5), any_lane(a > 3.0)


@lean_kernel
def elementary(x, out):
    for k in range(len(x) // LANES):
        a = view(x, 0)[k]
        view(out[0], 0)[k], view(out[1], 0)[k] = maths.exp(a), maths.log(a)
        view(out[2], 0)[k], view(out[3], 0)[k] = maths.sin_cos_pi(a)
        view(out[4], 0)[k], view(out[5], 0)[k] = maths.softplus(a), maths.sigmoid(a)


@lean_kernel
def vector_operations(a, b, added, copied):
    linalg.add_scaled(added, 3.0, a)
    linalg.copy_into(copied, b)
    return linalg.dot(a, b)


def apply(name, x, dtype):
    x, out = x.astype(dtype), np.empty((6, len(x)), dtype)
    elementary(x, out)
    return x.astype(float), out[["exp", "log", "sin", "cos", "softplus", "sigmoid"].index(name)]


@both_precisions
def test_operators_work_lane_by_lane(dtype):
    a, b = np.linspace(-2, 3, LANES, dtype=dtype), np.linspace(4, 0.5, LANES, dtype=dtype)
    out, wide = np.empty((6, LANES), dtype), np.empty(LANES)
    summed, some, none = arithmetic(a, b, out, wide)
    np.testing.assert_array_equal(out, [a + b, 2 - a, a * b, a / b, abs(a) ** 0.5, np.where((a < b) & (a >= 0), a, 7)])
    np.testing.assert_array_equal(wide, a)
    assert (summed, some, none) == (pytest.approx(a.sum(), rel=1e-6), True, False)


@both_precisions
def test_exp(dtype):
    limit = -math.log(np.finfo(dtype).tiny) - 1
    x, found = apply("exp", np.linspace(-limit, limit, 4096), dtype)
    np.testing.assert_allclose(found, np.exp(x), rtol=4 * np.finfo(dtype).eps)
    assert not apply("exp", np.repeat([-np.inf, -1e4], 8), dtype)[1].any()


@both_precisions
def test_log(dtype):
    info = np.finfo(dtype)
    x, found = apply("log", np.r_[np.geomspace(float(info.tiny), 1e38, 2048), np.linspace(0.5, 2, 2048)], dtype)
    np.testing.assert_allclose(found, np.log(x), rtol=4 * info.eps)


@both_precisions
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine(name, dtype):
    x, found = apply(name, np.linspace(-1, 1, 4096), dtype)
    np.testing.assert_allclose(found, getattr(np, name)(np.pi * x), rtol=0, atol=5 * np.finfo(dtype).eps)


@both_precisions
@pytest.mark.parametrize(("name", "twin"), [("softplus", lambda x: np.logaddexp(0, x)), ("sigmoid", special.expit)])
def test_logistic_functions_do_not_overflow(name, twin, dtype):
    x, found = apply(name, np.sinh(np.linspace(-12, 12, 1024)), dtype)
    np.testing.assert_allclose(found, twin(x), rtol=4 * np.finfo(dtype).eps, atol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("length", [0, 1, 15, 16, 17, 50])
def test_vector_operations_stop_at_the_end_of_an_array(length):
    a, b = np.random.default_rng(0).normal(size=(2, 80))
    a[length:] = b[length:] = np.nan
    room = np.ones((2, 80))
    a, b = a[:length], b[:length]
    assert vector_operations(a, b, room[0, :length], room[1, :length]) == pytest.approx(a @ b)
    np.testing.assert_allclose(room[:, :length], [1 + 3 * a, b])
    assert (room[:, length:] == 1).all()


def test_cholesky():
    root = np.random.default_rng(0).normal(size=(20, 40))
    linalg.cholesky(matrix := root @ root.T)
    np.testing.assert_allclose(matrix, np.linalg.cholesky(root @ root.T), atol=1e-12)
    linalg.cholesky(singular := np.ones((3, 3)))
    assert (np.diag(singular) > 0).all()
