"""A loss in JAX or PyTorch behaves as the same loss in Python does."""

import pickle
import types
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from samplers import SMC, Flat, Gaussian, GibbsPosterior, from_jax, from_torch
from samplers.losses.energy import Energy
from samplers.moves.target import Target, Walkers
from tests.samplers.losses.models import MODELS, function_in, loss_in, rounds_of

pytestmark = pytest.mark.usefixtures("one_torch_thread")
PRIOR = Gaussian([0.0, 0.0], 1.0)
LINE = np.arange(-4.48, 4.5, 0.04)
GRID = np.stack(np.meshgrid(LINE + 0.02, LINE + 0.007), axis=-1).reshape(-1, 2)
wrappers = pytest.mark.parametrize("wrap", [lambda f: f, from_jax, from_torch], ids=["python", "jax", "torch"])


@cache
def by_quadrature(name, rounds):
    loss = function_in("python", name)
    energy = sum(np.array([loss(x, data) for x in GRID], float) for data in rounds_of(name)[:rounds])
    energy += 0.5 * (GRID**2).sum(axis=1)
    weights = np.exp(energy.min() - energy)
    mean = np.average(GRID, axis=0, weights=weights)
    return mean, np.sqrt(np.average((GRID - mean) ** 2, axis=0, weights=weights))


def assert_law(result, mean, spread):
    assert (np.abs(result.mean() - mean) < 0.2 * spread).all()  # 4.5 standard errors at an ESS of 500
    np.testing.assert_allclose(result.std(), spread, rtol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["python", "numba", "jax", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_every_library_gives_one_law(name, library):
    loss, rounds = loss_in(library, name), rounds_of(name)
    assert_law(GibbsPosterior(PRIOR, loss, data=rounds[0]).sample(400, rng=0), *by_quadrature(name, 1))
    smc = SMC(PRIOR, rng=0)
    for data in rounds:
        smc.update(loss, data=data)
    assert_law(smc.cloud, *by_quadrature(name, len(rounds)))


@pytest.mark.parametrize("library", ["jax", "torch"])
@pytest.mark.parametrize("name", MODELS)
def test_every_library_gives_the_values_of_python(name, library):
    points, data = PRIOR.sample(5, rng=0), rounds_of(name)[0]
    loss = GibbsPosterior(PRIOR, loss_in(library, name), data=data).term.loss
    expected = [function_in("python", name)(x, data) for x in points]
    np.testing.assert_allclose(loss.evaluate_many(points), expected, rtol=1e-12)
    lacks_gradient = name == "no gradient" or (library == "jax" and name in ("a branch that forbids", "a while loop"))
    assert loss.has_gradient != lacks_gradient


@wrappers
def test_data_that_changes_in_place_is_read_again(wrap):
    y = np.zeros(2)
    posterior = GibbsPosterior(Flat(2), wrap(lambda x, y: 0.5 * ((x - y) ** 2).sum()), data=y)
    posterior.sample(50, rng=0)
    y += 5
    np.testing.assert_allclose(posterior.sample(rng=0).mean(), 5, atol=0.1)


def closures():
    array, holder, module, number = (
        np.zeros(1),
        types.SimpleNamespace(values={"y": [0.0]}),
        types.ModuleType("own"),
        0.0,
    )
    module.level = 0.0

    def rebind():
        nonlocal number
        number = 5.0

    def helper():
        return holder.values["y"][0]

    yield lambda x: (x[0] - array[0]) ** 2, lambda: array.fill(5.0)
    yield lambda x: (x[0] - number) ** 2, rebind
    yield lambda x: (x[0] - helper()) ** 2, lambda: holder.values.update(y=[5.0])
    yield eval("lambda x: (x[0] - own.level) ** 2", {"own": module}), lambda: setattr(module, "level", 5.0)


@wrappers
def test_a_closure_that_changes_is_read_again(wrap):
    for function, change in closures():
        posterior = GibbsPosterior(Flat(1), wrap(function))
        assert abs(posterior.sample(100, rng=0).mean()[0]) < 0.3
        change()
        assert abs(posterior.sample(100, rng=0).mean()[0] - 5) < 0.3


@wrappers
@pytest.mark.parametrize("is_one_loss", [False, True])
def test_a_past_loss_that_reads_the_loops_variable_is_refused(wrap, is_one_loss):
    smc, y = SMC(Gaussian([0.0], 10.0), rng=0), 0.0
    loss = wrap(lambda x: (x[0] - y) ** 2)
    with pytest.raises(ValueError, match="fixed function of x"):
        for y in range(10):
            smc.update(loss if is_one_loss else wrap(lambda x: (x[0] - y) ** 2))  # noqa: B023


@wrappers
def test_the_functions_own_fault_reaches_the_user(wrap):
    with pytest.raises(TypeError, match="must return one number"):
        GibbsPosterior(PRIOR, wrap(lambda x: x**2)).sample(rng=0)
    with pytest.raises(KeyError, match="absent"):
        GibbsPosterior(PRIOR, wrap(lambda x, data: data["absent"]), data={"y": 1.0}).sample(rng=0)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_jax_is_float64_inside_and_unchanged_outside(is_jitted):
    X, point = 1e6 + np.random.default_rng(0).normal(size=(40, 2)), np.array([1.0, -1.0])
    own, users = (jax.jit(lambda x: ((X @ x) ** 2).sum()) for _ in range(2))
    before = users(jnp.ones(2)), own(jnp.ones(2))
    loss = from_jax(own if is_jitted else lambda x: ((X @ x) ** 2).sum())
    for _ in range(2):
        assert loss.evaluate_many(point[None])[0] == pytest.approx(((X @ point) ** 2).sum(), abs=1e-6)
        assert (users(jnp.ones(2)), own(jnp.ones(2))) == before
        assert jnp.dot(X, jnp.ones(2)).block_until_ready().dtype == np.float32


@pytest.mark.parametrize("name", ["logistic", "a while loop"])
def test_jax_traces_once_for_each_shape(name):
    traces, function, rng = [], function_in("jax", name), np.random.default_rng(0)

    def counted(x, data):
        traces.append(1)
        return data[1] * function(x, data[0]) + data[2]

    loss, smc = from_jax(counted), SMC(PRIOR, rng=0)
    for t in range(12):
        smc.update(loss, data=(MODELS[name].data(rng), rng.random(), t))
    assert len(traces) == 1


def test_torch_samples_under_inference_mode_and_leaves_its_defaults():
    data = rounds_of("regression")[0]
    with torch.inference_mode():
        draws = GibbsPosterior(PRIOR, loss_in("torch", "regression"), data=data).sample(400, method="hmc", rng=0)
    assert_law(draws, *by_quadrature("regression", 1))
    assert torch.get_default_dtype() == torch.float32


def test_torch_promotes_the_float32_tensors_of_a_closure():
    X = torch.ones(3, 2)
    values, gradients = from_torch(lambda x: ((X @ x) ** 2).sum()).gradient_many(np.array([[1.0, 1e-9]]))
    np.testing.assert_allclose([values[0], *gradients[0]], [3 + 6e-9, 6 + 6e-9, 6 + 6e-9], rtol=1e-13)


@pytest.mark.parametrize("library", [pytest.param("numba", marks=pytest.mark.slow), "torch"])
def test_a_cholesky_that_fails_far_out_only_forbids_the_point(library):
    data = np.zeros((3, 3)), np.eye(3), np.arange(3.0)  # singular once the noise is lost in rounding
    loss = loss_in(library, "gaussian process")
    target, walkers = Target(Flat(2), Energy(GibbsPosterior(Flat(2), loss, data=data).term)), np.array([[0.0, 2.0]])
    proposals = np.array([[0.0, -193_730.0], [0.0, 1.0], [0.0, -1e15]])
    energies = target.evaluate(proposals, walkers=Walkers(walkers, target.evaluate(walkers)))
    assert np.isinf(energies).tolist() == [1, 0, 1]


def square(x):
    return (x**2).sum()


@pytest.mark.parametrize("wrap", [from_jax, from_torch])
def test_a_loss_pickles_after_use(wrap):
    smc = SMC(PRIOR, rng=0)
    smc.update(wrap(square), 10.0)
    assert_law(pickle.loads(pickle.dumps(smc)).posterior.sample(400, rng=0), 0.0, np.full(2, 21**-0.5))


@pytest.mark.parametrize("wrap", [from_jax, from_torch])
def test_narrow_integers_are_divided_in_float64(wrap):
    times = np.array([1_700_000_001, 1_700_000_003], np.int32)
    loss = GibbsPosterior(PRIOR, wrap(lambda x, times: (x * (times / 2 - 850_000_000)).sum()), data=times).term.loss
    assert loss.evaluate_many(np.ones((1, 2))) == [2.0]


@pytest.mark.parametrize("wrap", [from_jax, from_torch])
def test_arrays_inside_an_object_serve_as_data(wrap):
    data = types.SimpleNamespace(X=np.eye(2), y=np.array([1.0, 3.0]))
    loss = GibbsPosterior(PRIOR, wrap(lambda x, data: ((data.X @ x - data.y) ** 2).sum()), data=data).term.loss
    values, gradients = loss.gradient_many(np.zeros((1, 2)))
    assert (values.tolist(), gradients.tolist()) == ([10.0], [[-2.0, -6.0]])
