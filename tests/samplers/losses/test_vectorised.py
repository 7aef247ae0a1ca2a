"""A Numba loss gives what a call of the function gives, whether or not it runs in the lanes."""

import math
import re

import numba
import numpy as np
import pytest

from samplers import SMC, CustomPrior, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, Loss
from samplers._numba.vectorised import is_in_use
from samplers.calls.function import FunctionLoss
from samplers.toolkit import Energy
from tests.samplers.losses.users_losses import IN_LANES, POINT_BY_POINT, loops, random_loss

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(7, 3)), RNG.normal(size=7)
POINTS = np.vstack([size * RNG.normal(size=(37, 3)) for size in (1e-8, 1.0, 300.0)])
POINTS = np.vstack([np.full(3, 0.5), 0.5 + 0.01 * RNG.normal(size=(64, 3)), POINTS, np.zeros(3)])
LOSSES = IN_LANES | POINT_BY_POINT
QUICK = ("loops", "arrays", "conditional_expression", "keeps_a_list", "tries")


def live_allocations():
    counts = numba.core.runtime.rtsys.get_allocation_stats()
    return counts.alloc - counts.free


@pytest.fixture
def counting_allocations():
    numba.core.runtime._nrt_python.memsys_enable_stats()
    yield
    numba.core.runtime._nrt_python.memsys_disable_stats()


def assert_same_values(function, points, message=""):
    """Returns whether the loss ran in the lanes to the end."""
    loss = FunctionLoss(function, DATA)
    expected = [function(point.copy(), DATA) for point in points]
    np.testing.assert_allclose(loss.evaluate_many(points), expected, rtol=1e-10, atol=1e-12, err_msg=message)
    before = live_allocations()
    for _ in range(5):
        loss.evaluate_many(points)
    assert live_allocations() == before, message
    return is_in_use(loss.vectorised(points[0]))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in LOSSES]
)
def test_a_users_loss(name, counting_allocations):
    assert assert_same_values(numba.njit(LOSSES[name]), POINTS) == (name in IN_LANES)


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [0, 20])
def test_random_losses(first_seed, counting_allocations):
    in_lanes = 0
    for seed in range(first_seed, first_seed + 20):
        source, function = random_loss(seed)
        function = numba.njit(function)
        points = np.array([point for point in POINTS[:-38] if function(point, DATA) > -math.inf])
        in_lanes += len(points) > 0 and assert_same_values(function, points, source)
    assert in_lanes >= 5  # or the test would say nothing of the lanes


def test_a_loss_that_raises_in_the_lanes_alone_leaks_once_at_most(counting_allocations):
    long = np.ones(200_000)  # more than an array of lanes may hold
    loss = FunctionLoss(numba.njit(lambda x, y: (x * 2.0).sum() + (x[0] * y)[::-1].sum()), long)
    np.testing.assert_allclose(loss.evaluate_many(POINTS[:32]), 2 * POINTS[:32].sum(axis=1) + 2e5 * POINTS[:32, 0])
    before = live_allocations()
    loss.evaluate_many(POINTS[:32])
    assert live_allocations() == before and not is_in_use(loss.vectorised(POINTS[0]))


def test_a_global_keeps_the_value_that_numba_froze():
    centre = 1.0
    function = numba.njit(lambda x: max(x[0] - centre, 0.0))
    function(POINTS[0])
    centre = 2.0
    np.testing.assert_allclose(FunctionLoss(function).evaluate_many(POINTS), np.maximum(POINTS[:, 0] - 1.0, 0))


@pytest.mark.parametrize("use", ["sample", "sample_smc", pytest.param("rounds", marks=pytest.mark.slow), "risk"])
def test_lanes_that_differ_only_where_the_posterior_lies_are_withdrawn(use):
    """The array changes in place, so nothing but a comparison of values can tell. Few prior draws meet the change."""
    depth = np.array([30.0])
    well = numba.njit(lambda x, _: -depth[0] * max(1 - abs(x[0] - 0.5) * 50, 0.0) + 200 * (x[0] - 0.5) ** 2)
    of_rows = numba.njit(lambda p, _: -depth[0] * max(1 - abs(p - 0.5) * 50, 0.0) + 200 * (p - 0.5) ** 2)
    well(np.zeros(1), 0.0), of_rows(0.0, 0.0)
    depth[0] = 0.0
    posterior = GibbsPosterior(L1Ball(1), well, data=0.0)
    if use == "risk":
        posterior = GibbsPosterior(L1Ball(1), EmpiricalRisk([[1.0]], [0.0], Loss(of_rows)))
    if use == "rounds":
        smc = SMC(L1Ball(1), rng=0)
        for _ in range(20):
            smc.update(well, 1 / 20, data=0.0)
        spread = smc.cloud.std()[0]
    else:
        spread = posterior.sample_smc(rng=0).std()[0] if use == "sample_smc" else posterior.sample(rng=0).values.std()
    assert spread == pytest.approx(math.sqrt(2) / 1500, rel=0.2)  # a Laplace law. Without the well it would be 0.05


def test_every_use_follows_recompile():
    centre = 0.2
    bowl, square = numba.njit(lambda x: (x[0] - centre) ** 2), numba.njit(lambda p, y: (p - centre) ** 2)
    shifted, density = numba.njit(lambda x, _: (x[0] - centre) ** 2), numba.njit(lambda x: -500 * (x[0] - centre) ** 2)
    own = Loss(square)
    old = [GibbsPosterior(L1Ball(1), loss, 500.0) for loss in (bowl, EmpiricalRisk([[1.0]], [0.0], own))]
    for centre in (0.2, -0.4):
        for function in (bowl, square, shifted, density):
            function.recompile()
        prior = CustomPrior(1, density, lambda size, rng: rng.normal(centre, 1000**-0.5, size))  # noqa: B023
        new = GibbsPosterior(L1Ball(1), bowl, 500.0), GibbsPosterior(prior, lambda x: 0.0)
        smc = SMC(L1Ball(1), rng=0)
        smc.update(shifted, 500.0, data=1.0)
        means = [posterior.sample(200, rng=0).values.mean() for posterior in (*old, *new)]
        np.testing.assert_allclose([*means, smc.cloud.mean()[0]], centre, atol=0.01)
        assert own(centre, 0.0) == 0


def test_one_bad_point_among_the_lanes_is_reported():
    loss = numba.njit(lambda x: math.sqrt(x[0] + 0.9))
    with pytest.raises(ValueError, match="NaN"):
        GibbsPosterior(L1Ball(1), loss).sample_smc(rng=0)


def test_a_loss_of_one_prediction():
    def cauchy(prediction, y):
        return np.log1p((prediction - y) ** 2)

    own = Loss(numba.njit(cauchy))
    posterior = GibbsPosterior(Gaussian(np.zeros(3), 1.0), EmpiricalRisk(*DATA, own))
    expected = cauchy(POINTS @ DATA[0].T, DATA[1]).mean(axis=1)
    np.testing.assert_allclose(Energy(posterior.term).evaluate_many(POINTS), expected, rtol=1e-11)
    assert is_in_use(own.formula.vectorised_value)


CACHED_HELPER = """
import sys, numba, numpy as np

@numba.njit(cache=True)
def helper(t):
    return t * t

if len(sys.argv) > 1:
    import samplers
    loss = numba.njit(lambda x: helper(x[0]))
    samplers.GibbsPosterior(samplers.L1Ball(1), loss).sample_smc(rng=0)
else:
    sys.modules["samplers"] = None
print(helper(2.0), helper.signatures)
"""


@pytest.mark.slow
def test_the_cache_of_a_users_helper_never_holds_our_types(run_python, tmp_path):
    (script := tmp_path / "script.py").write_text(CACHED_HELPER)
    assert run_python(script, "with samplers") == run_python(script) == "4.0 [(float64,)]"


def test_with_the_compiler_switched_off_it_imports_and_says_why_it_cannot_run(run_python):
    script = """
import samplers, ewa, dcml_bridge
for call in (samplers.L1Ball(2).sample, lambda: ewa.Aggregator().learn_one([0.0, 1.0], 1.0)):
    try:
        call()
    except RuntimeError as error:
        print(error)
"""
    assert len(re.findall("NUMBA_DISABLE_JIT", run_python("-c", script, NUMBA_DISABLE_JIT=1))) == 2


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
