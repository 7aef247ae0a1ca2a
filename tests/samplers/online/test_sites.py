"""A log-concave law on sites: its draws against the exact law, and what it must keep on hard streams."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest

import samplers
from benchmarks.online_laws import LIMITS, Case, cases, errors, measure
from samplers import (
    SMC,
    Box,
    EmpiricalRisk,
    Gaussian,
    L1Ball,
    L2Ball,
    Loss,
    OnlineEWA,
    Product,
    Simplex,
    WeightedL1Ball,
)
from samplers.online.sites import carrier
from tests import naive
from tests.samplers.online.test_learner import CAUCHY, X, Y, assert_follows, bits, play

PRIORS = [
    Gaussian([0.3, 0.0, -1.0], [0.5, 2.0, 1.0]),
    WeightedL1Ball([1.0, 2.0, 0.5], 0.6),
    Box([-0.2, 0.0, -1.0], [0.3, 2.0, 1.0]),
    L2Ball(3, 0.4),
    Product(a=Gaussian([0.3, 0.0], [0.5, 2.0]), b=Box(0.0, 0.4)),
    Simplex(3),
    Simplex(3, [1.2, 4.0, 30.0]),
]
SMOOTH_ABSOLUTE = Loss(numba.njit(lambda prediction, y: np.sqrt(1.0 + (prediction - y) ** 2)))
ROWS = np.random.default_rng(1).normal(size=(3000, 3))
TARGETS = ROWS @ [0.8, -0.3, 0.2] + np.random.default_rng(2).laplace(size=3000)


def many_draws(learner, count=2000):
    out = np.empty((count, learner.prior.dim))
    samplers.draw(learner.source(1), out)
    return out


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
@pytest.mark.parametrize("name", ["squared", "absolute", "logistic", "hinge", "poisson"])
def test_draws_predictions_and_the_evidence_against_importance_sampling(prior, name):
    y = TARGETS[:12] if name in ("squared", "absolute") else naive.labels(name, np.sign(TARGETS[:12]))
    points, learner = prior.sample(200_000, rng=0), OnlineEWA(prior, name, rate=0.5, rng=0)
    learner.run(ROWS[:12], y)
    energy = 0.5 * naive.LOSSES[name](points @ ROWS[:12].T, y).sum(axis=1)
    weights, draws = naive.gibbs(energy)[0], many_draws(learner, 4000)
    mean = weights @ points
    spread = np.sqrt(weights @ (points - mean) ** 2)
    assert prior.contains(draws).all()
    assert np.abs((draws.mean(axis=0) - mean) / spread).max() < 0.1
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.08)
    assert np.abs((learner.predict(np.eye(3)) - mean) / spread).max() < 0.15
    assert_follows(learner.cloud, points, energy)


@pytest.mark.parametrize("prior", [Gaussian(np.zeros(3), 30.0), *PRIORS[1:6]], ids=repr)
@pytest.mark.parametrize("silent_rounds", [0, 11])
def test_the_first_draw_after_an_update_has_the_law_too(prior, silent_rounds):
    learners, y = OnlineEWA(prior, "logistic", rate=3.0, size=2000, rng=0), np.sign(ROWS[:12, 0])
    for t in range(12):
        if t >= silent_rounds:
            learners.draw()
        learners.update(np.tile(ROWS[t], (2000, 1)), np.full(2000, y[t]))
    draws, points = learners.draw(), prior.sample(400_000, rng=0)
    weights = naive.gibbs(3 * naive.LOSSES["logistic"](points @ ROWS[:12].T, y).sum(axis=1))[0]
    exact = points[np.random.default_rng(0).choice(len(points), 20_000, p=weights)]
    found = errors(draws, exact, EmpiricalRisk(ROWS[:12], y, "logistic"))
    assert all(found[name] < limit for name, limit in LIMITS.items()), found


@pytest.mark.parametrize("discount", [1.0, 0.97])
def test_gaussian_blocks_beside_a_box_have_sites_under_an_own_loss(discount):
    prior = Product(a=Gaussian(np.full(18, 0.2), 0.7), b=Box([0.0, -1.0], [0.3, 0.1]))
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20)) * (rng.random((200, 20)) < 0.5)
    learner = OnlineEWA(prior, SMOOTH_ABSOLUTE, discount=discount, rng=0)
    learner.run(X, X @ np.full(20, 0.4) + rng.normal(size=200))
    draws = many_draws(learner, 4000)
    exact = learner.posterior.sample(rng=0)
    assert "expectation propagation" in learner.cloud.plan.start
    assert np.abs((draws.mean(axis=0) - exact.mean()) / exact.std()).max() < 0.12
    np.testing.assert_allclose(draws.std(axis=0), exact.std(), rtol=0.1)


QUICK = [Case("logistic", "Gaussian", 30, 15), Case("own", "simplex", 5, 150)]
SLOW = [
    *(Case(loss, prior, 30, 90) for loss, prior in (("absolute", "l1"), ("hinge", "box"), ("poisson", "l2"))),
    *(Case("logistic", prior, 100, 50) for prior in ("Gaussian", "l1", "simplex")),
    *(case for case in cases() if case.stream != "plain" and (case.dim, case.rows) in ((5, 15), (30, 15))),
]


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW)], ids=str)
def test_draws_against_a_long_batch_run(case):
    found = measure(case)
    assert all(found[name] < limit for name, limit in LIMITS.items()) and found["correlation"] < 0.25, found


def test_the_gaussian_alone_fails_that_test():
    case = QUICK[0]
    prior, rows, y = case.problem()
    learner = OnlineEWA(prior, case.loss, rng=0)
    learner.run(rows, y)
    exact = many_draws(learner)
    learner._engine.sites.numbers[["missed", "rough_rows"]] = 0
    assert errors(many_draws(learner), exact, EmpiricalRisk(rows, y, case.loss))["summed_loss"] > LIMITS["summed_loss"]


def test_the_chain_stops_once_the_law_is_nearly_gaussian_and_starts_again_at_a_rough_row():
    learner = OnlineEWA(Gaussian(np.zeros(4), 3.0), "logistic", rng=0)
    rows = np.column_stack([ROWS, np.zeros(3000)])
    learner.run(rows[:10], np.sign(TARGETS[:10]))
    assert learner.cloud.plan.move == "hmc"
    learner.run(rows[10:], np.sign(TARGETS[10:]))
    assert learner.cloud.plan.move == "gaussian" and learner._engine.sites.numbers["pace"] < 10
    assert learner._engine.sites.numbers["missed"] < carrier.negligible_variance(4)
    learner.update([0.0, 0.0, 0.0, 50.0], 1)  # a new feature, whose law is half a Gaussian
    assert "bounce" in learner.cloud.plan.reason and many_draws(learner)[:, 3].min() > -0.2


def test_the_squared_loss_is_kalmans_filter_also_after_an_enormous_y():
    y = np.append(TARGETS[:99], 1e12)
    learner = OnlineEWA(Gaussian(np.zeros(3), 2.0), rate=0.5, rng=0)
    learner.run(ROWS[:100], y)
    expected = np.linalg.solve(ROWS[:100].T @ ROWS[:100] + np.eye(3) / 4, ROWS[:100].T @ y)
    np.testing.assert_allclose(learner.predict(np.eye(3)), expected, rtol=1e-10)
    before = learner.predict(np.eye(3))
    with pytest.raises(ValueError, match=r"float64|inf"):
        learner.update(ROWS[0], 1e200)
    np.testing.assert_array_equal(learner.predict(np.eye(3)), before)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("loss", ["absolute", "pinball"])
def test_a_median_of_prices_in_the_thousands(seed, loss):
    group = np.arange(100) % 5
    y = np.array([20, 100, 500, 1500, 5000])[group] * np.random.default_rng(seed).lognormal(0, 0.5, 100)
    learner, grid = OnlineEWA(Gaussian(np.zeros(5), 1e4), loss, rng=seed), np.linspace(2000, 9000, 70_001)
    learner.run(np.eye(5)[group], y)
    weights = naive.gibbs(Loss(loss)(grid[:, None], y[group == 4]).sum(axis=1) + 0.5 * (grid / 1e4) ** 2)[0]
    mean, draws = weights @ grid, many_draws(learner)[:, 4]
    spread = np.sqrt(weights @ (grid - mean) ** 2)
    assert abs(draws.mean() - mean) < 0.1 * spread and draws.std() == pytest.approx(spread, rel=0.08)
    assert abs(learner.predict(np.eye(5)[4]) - mean) < 0.2 * spread


def test_directions_that_no_unscaled_row_speaks_of_keep_the_prior():
    rng = np.random.default_rng(0)
    rows, learner = (
        rng.normal(size=(21, 30)) * np.geomspace(0.01, 1e4, 30),
        OnlineEWA(Gaussian(np.zeros(30), 10.0), "logistic", rng=0),
    )
    learner.run(rows, rng.choice([-1.0, 1.0], 21))
    free = many_draws(learner) @ np.linalg.svd(rows)[2][21:].T / 10
    assert np.abs(free.mean(axis=0)).max() < 0.1 and np.abs(free.std(axis=0) - 1).max() < 0.08


@pytest.mark.parametrize("views", [1e4, 1e7, 1e9])
@pytest.mark.parametrize("first", [1, -1])
@pytest.mark.parametrize("prior", [Gaussian([0.0], 3.0), Box([-20.0], 20.0)], ids=repr)
def test_a_days_clicks_as_two_weighted_rows(views, first, prior):
    learner, spread = OnlineEWA(prior, "logistic", rng=0), (0.02 * 0.98 * views) ** -0.5
    for label in (first, -first):
        learner.update([1.0], label, weight=views * (0.02 if label == 1 else 0.98))
    assert abs(learner.predict([1.0]) - np.log(0.02 / 0.98)) < 0.1 * spread
    assert many_draws(learner).std() == pytest.approx(spread, rel=0.08)


def test_smc_carries_risks_on_sites_and_hands_them_to_particles_for_another_loss():
    smc, points = SMC(PRIORS[1], 2048, rng=0), PRIORS[1].sample(200_000, rng=0)
    for rows in np.split(np.arange(30), [1, 2, 20]):
        smc.update(EmpiricalRisk(ROWS[rows], TARGETS[rows], "absolute"), len(rows))
    energy = np.abs(points @ ROWS[:30].T - TARGETS[:30]).sum(axis=1)
    assert "expectation propagation" in smc.cloud.plan.start and smc.cloud.diagnose().converged
    assert_follows(smc.cloud, points, energy)
    smc.update(lambda x: 20 * x[1] ** 2)
    assert_follows(smc.cloud, points, energy + 20 * points[:, 1] ** 2)


@numba.njit
def well_for_large_y(prediction, y):
    return abs(prediction - y) if y < 5 else 30 * min(abs(prediction + 0.8), 0.1)


def test_one_learner_leaves_the_sites_at_its_first_row_that_is_not_convex(tmp_path):
    learners = OnlineEWA(Box([-1.0], 1.0), well_for_large_y, particles=2048, size=2, rng=0)
    y = np.array([[0.5] * 6, [0.5, 0.5, 9.0, 0.5, 9.0, 9.0]])
    source, line = learners[1].source(7), np.linspace(-1, 1, 4001)
    run = learners.run(np.ones((2, 6, 1)), y)
    np.testing.assert_array_equal(run.predictions[0, :3], run.predictions[1, :3])
    play(source, np.ones((1, 1)), np.array([0.5]), np.empty((1, 1)))
    learners.save(tmp_path / "both.ewa")
    for group in (learners, samplers.load(tmp_path / "both.ewa", loss=well_for_large_y)):
        assert ["convex on every row" in learner.cloud.plan.start for learner in group] == [True, False]
        assert_follows(group[0].cloud, line[:, None], 6 * np.abs(line - 0.5))
        assert_follows(group[1].cloud, line[:, None], 4 * np.abs(line - 0.5) + 90 * np.minimum(np.abs(line + 0.8), 0.1))


@pytest.mark.parametrize(
    "loss", [CAUCHY, lambda p, y: np.sqrt(np.abs(p - y)), lambda p, y: np.minimum((p - y) ** 2, 1e-4)]
)
def test_a_loss_that_is_not_convex_gets_particles(loss):
    learner = OnlineEWA(Gaussian([0.0, 0.0], 1.0), loss, particles=64, rng=0)
    learner.update(X[0], Y[0])
    assert "draws from the prior" in learner.cloud.plan.start


@pytest.mark.parametrize("calls", [2, 4, 9])
@pytest.mark.parametrize("discount", [1.0, 0.7])
def test_a_loss_that_fails_in_the_middle_of_a_round_changes_nothing(calls, discount):
    left = [np.inf]

    def failing(prediction, y):
        left[0] -= 1
        if left[0] < 0:
            raise RuntimeError
        return np.abs(prediction - y)

    learner, twin = (OnlineEWA(L1Ball(2), failing, discount=discount, particles=8, rng=0) for _ in range(2))
    learner.run(X[:20], Y[:20]), twin.run(X[:20], Y[:20])
    for call in (lambda: learner.update(X[20], Y[20]), lambda: learner.run(X[20:90], Y[20:90])):
        left[0] = calls
        with pytest.raises(RuntimeError):
            call()
    left[0] = np.inf
    np.testing.assert_array_equal(learner.run(X[20:30], Y[20:30]).draws, twin.run(X[20:30], Y[20:30]).draws)
    assert bits(learner) == bits(twin)


def test_a_loss_that_changes_is_refused():
    scale = 1.0
    learner = OnlineEWA(L1Ball(2), lambda prediction, y: scale * (prediction - y) ** 2, rng=0)
    learner.update(X[0], Y[0])
    scale = 2.0
    with pytest.raises(ValueError, match="fixed function"):
        learner.update(X[1], Y[1])


def test_two_threads_with_a_source_each_lose_no_round():
    @numba.njit(nogil=True)
    def teach(source, rows, y, taught):
        for t in range(len(y)):
            samplers.update(source, rows[t], y[t])
            taught[0] += 1

    learner, taught = OnlineEWA(PRIORS[0], "absolute", rng=0), np.zeros((2, 1), int)
    sources = learner.source(6000), learner.source(6000)
    teach(sources[0], ROWS[:0], TARGETS[:0], taught[0])
    with ThreadPoolExecutor(2) as pool:
        failures = [
            job.exception()
            for job in [pool.submit(teach, s, ROWS, TARGETS, n) for s, n in zip(sources, taught, strict=True)]
        ]
    assert all(failure is None or "another thread" in str(failure) for failure in failures)
    assert learner.rounds == taught.sum() == len(learner.posterior.loss.table.values)
    learner.update(ROWS[0], 0.0)


def test_ctrl_c_reaches_a_users_compiled_loop():
    @numba.njit(nogil=True)
    def draw_for_long(source, count):
        theta = np.empty(3)
        for _ in range(count):
            samplers.draw(source, theta)

    learner, before = OnlineEWA(PRIORS[0], rng=0), signal.signal(signal.SIGINT, signal.default_int_handler)
    draw_for_long(learner.source(1), 1)
    try:
        with pytest.raises(KeyboardInterrupt) as interrupt:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            draw_for_long(learner.source(1), 10**8)
    finally:
        signal.signal(signal.SIGINT, before)
    assert interrupt.traceback[-1].name == "_let_signals_through"


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_the_law_between_two_groups_of_equal_values(loss):
    y, grid = np.repeat([0.0, 4.0], 50), np.linspace(-1, 5, 1201)
    learner = OnlineEWA(samplers.Gaussian(0.0, 10.0), loss, rng=0)
    learner.run(np.ones((100, 1)), y)
    energy = samplers.Loss(loss)(grid[:, None], y).sum(axis=1) + grid**2 / 200
    mean = np.average(grid, weights=np.exp(energy.min() - energy))
    spread = np.average((grid - mean) ** 2, weights=np.exp(energy.min() - energy)) ** 0.5
    draws = np.array([learner.draw()[0] for _ in range(4000)])
    assert abs(draws.mean() - mean) < 0.08 * spread and draws.std() == pytest.approx(spread, rel=0.08)
    assert abs(learner.predict([1.0]) - mean) < 0.1 * spread


def test_the_law_comes_back_from_an_outlier_that_pressed_it_into_a_corner():
    x, y = np.array([-0.76, 0.05, -1.53]), np.full(200, -3.5)
    y[50] += 1000
    learner = OnlineEWA(samplers.Simplex(3, 5.0), "squared", rate=20.0, discount=0.98, rng=0)
    learner.run(np.tile(x, (200, 1)), y, weights=np.where(y > 0, 50.0, 1.0))
    weights = 20.0 * 0.98 ** np.arange(200)[::-1] * np.where(y > 0, 50.0, 1.0)
    # So near the vertex the energy is linear in the two small coordinates, which are therefore Gamma(5) variables.
    slopes = 2 * weights @ (x[1] - y) * (x - x[1])[[0, 2]]
    draws = np.array([learner.draw() for _ in range(2000)])[:, [0, 2]]
    assert draws.mean(axis=0) == pytest.approx(5 / slopes, rel=0.05)
    assert draws.std(axis=0) == pytest.approx(5**0.5 / slopes, rel=0.08)


def test_no_learner_is_named():
    learners = OnlineEWA(PRIORS[0], size=2, rng=0)
    learners.update(np.empty((0, 3)), [], which=[])
    assert learners.predict(np.empty((0, 3)), which=[]).shape == (0,) and learners.draw([]).shape == (0, 3)
    with pytest.raises(ValueError, match="names no learner"):
        learners.update(ROWS[:1], [1.0], which=[])


FORMAT_3 = Path(__file__).with_name("format_3")  # the third release saved these, and they are never written again
GIVEN = {"squared": {"rate": lambda t: t**-0.25}, "own": {"loss": lambda p, y: np.minimum(np.abs(p - y), 2.0)}}


@pytest.mark.parametrize("name", ["logistic", "squared", "many", "zero_one", "own"])
def test_a_learner_of_format_3_opens_whole(name):
    answers = json.loads((FORMAT_3 / "answers.json").read_text())[name]
    loaded = samplers.load(FORMAT_3 / f"{name}.ewa", **GIVEN.get(name, {}))
    learner = loaded[2] if loaded.size else loaded
    posterior = learner.posterior
    assert np.all(loaded.rounds == 120)
    assert posterior.rate * posterior.loss.evaluate_many(np.array([[0.5, 0.3, 0.2]]))[0] == pytest.approx(
        answers["energy"]
    )
    # A row's error is about 1.4, and the release's own particles were off by a tenth of these spreads.
    assert np.abs(learner.predict(np.eye(3)) - answers["means"]).max() < min(1.4 / 20, 0.3 * max(answers["spreads"]))
    assert learner.cloud.log_evidence == pytest.approx(answers["log_evidence"], abs=0.4)
    assert ("expectation propagation" in learner.cloud.plan.start) == (name not in ("zero_one", "own"))
    learner.update(ROWS[0], 1.0)
    assert learner.rounds == 121
