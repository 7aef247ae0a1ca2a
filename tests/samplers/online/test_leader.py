"""When the best action moves, the particles follow it, as the exact law does."""

import math

import numba
import numpy as np
import pytest

import ewa
from samplers import SMC, EmpiricalRisk, L1Ball, L1Sphere, Loss, OnlineEWA, QuadraticLoss, Simplex, StudentT
from samplers.online.particles import tracker
from tests import naive
from tests.samplers.online.test_learner import BALL, GRID, X, Y, assert_follows

WIDTH = 0.08
# The rounds for which each leader is the best action. Each lasts long enough to overtake.
STREAMS = {
    "once": [(0, 150), (1, 450)],
    "twice": [(0, 100), (1, 200), (2, 400)],
    "back": [(0, 100), (1, 200), (0, 400)],
}


@numba.njit
def bump(x, centre):
    return 1 - math.exp(-((x - centre) ** 2).sum() / WIDTH)


def bumps(points, centre):
    return 1 - np.exp(-((points - centre) ** 2).sum(axis=1) / WIDTH)


class Batch:
    def __init__(self, centre):
        self.evaluate_many = lambda points: bumps(points, centre)


def exact_losses(prior, centres, order, rate):
    """Of each round, by importance sampling from the prior. The summed loss depends only on each centre's count."""
    points = prior.sample(200_000, rng=0)
    losses, summed, found = [bumps(points, centre) for centre in centres], 0.0, []
    for k in order:
        weights = np.exp(-rate * (summed - np.min(summed))) * np.ones(len(points))
        found.append(weights @ losses[k] / weights.sum())
        summed = summed + losses[k]
    return np.array(found)


@pytest.mark.parametrize(
    ("dim", "stream"),
    [
        pytest.param(dim, stream, marks=() if (dim, stream) == (2, "back") else pytest.mark.slow)
        for dim in (1, 2, 3, 5)
        for stream in STREAMS
    ],
)
def test_the_summed_loss_is_the_exact_laws(dim, stream):
    first = np.eye(dim)[0]
    centres = [-0.7 * first, 0.7 * first, 0.7 * np.eye(dim)[-1] * (dim > 1)]
    order = np.repeat(*zip(*STREAMS[stream], strict=True))
    rate, smc, suffered = math.sqrt(8 * math.log(len(order)) / len(order)), SMC(L1Ball(dim), rng=0), 0.0
    for k in order:
        cloud = smc.cloud
        suffered += cloud.weights @ bumps(cloud.values, centres[k])
        smc.update(bump, rate, data=centres[k])
    assert abs(suffered - exact_losses(smc.prior, centres, order, rate).sum()) < 0.05 * len(order)


def test_a_loss_of_many_points_at_once_and_one_large_round():
    smc = SMC(L1Ball(1), rng=0)
    smc.update(Batch(-0.5), 100.0)
    smc.update(Batch(0.5), 300.0)
    line = np.linspace(-1, 1, 20_001)[:, None]
    assert_follows(smc.cloud, line, 100 * bumps(line, -0.5) + 300 * bumps(line, 0.5))


@pytest.mark.slow
@pytest.mark.parametrize("discount", [1.0, 0.97])
def test_a_learner_with_a_bounded_loss(discount):
    well = Loss(numba.njit(lambda prediction, y: 1 - math.exp(-((prediction - y) ** 2) / 0.02)))
    learner, y = OnlineEWA(L1Ball(1), well, discount=discount, rng=0), np.repeat([-0.5, 0.5], [100, 200])
    line, summed, exact = np.linspace(-1, 1, 4001), 0.0, 0.0
    run = learner.run(np.ones((300, 1)), y)
    for target in y:
        exact += naive.gibbs(summed + 0 * line)[0] @ well(line, target)
        summed = discount * summed + well(line, target)
    assert abs(well(run.draws[:, 0], y).sum() - exact) < 0.05 * 300
    assert_follows(learner.cloud, line[:, None], summed)


def test_a_concave_quadratic_changes_sides():
    smc = SMC(L1Ball(1), rng=0)
    for pull in [-1.0] * 40 + [1.0] * 80:
        smc.update(QuadraticLoss([[-4.0]], [pull]))
    assert smc.cloud.mean()[0] > 0.9


@pytest.mark.slow
def test_a_far_mode_under_a_tiny_student_prior_is_found_on_the_way():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, 5))
    y = rows[:, 0] + rng.normal(size=400)
    learner = OnlineEWA(StudentT(5, 1e-6), rate=0.5, rng=0)
    learner.run(rows, y)
    assert learner.cloud.mean()[0] == pytest.approx(rows[:, 0] @ y / (rows[:, 0] @ rows[:, 0]), abs=0.03)


def test_a_log_concave_law_pays_nothing(monkeypatch):
    monkeypatch.setattr(tracker, "calls_for_search", None)
    smc, learner = SMC(BALL, rng=0), OnlineEWA(Simplex(2), "absolute", rng=0)
    learner.run(X, Y)
    for t in range(40):
        smc.update(EmpiricalRisk(X[t : t + 1], Y[t : t + 1], "huber") if t % 2 else QuadraticLoss(np.eye(2), X[t]))
    assert smc._state.pilots is None and "particles" not in vars(learner._engine)


@pytest.mark.parametrize("kind", ["function", "batch", "quadratic"])
def test_smc_with_a_discount(kind):
    smc, summed = SMC(BALL, 2048, discount=0.9, rng=0), 0.0
    for centre in np.linspace([-0.4, 0], [0.4, 0.1], 60):
        if kind == "quadratic":
            smc.update(QuadraticLoss(2 * np.eye(2), 2 * centre, centre @ centre), 3.0)
        else:
            smc.update(bump, 3.0, data=centre) if kind == "function" else smc.update(Batch(centre), 3.0)
        summed = 0.9 * summed + 3 * (((GRID - centre) ** 2).sum(axis=1) if kind == "quadratic" else bumps(GRID, centre))
    assert_follows(smc.cloud, GRID, summed)


def moving_index(discount):
    rng, links = np.random.default_rng(0), ewa.GaussianEWA(ewa.Chebyshev(8), scale=1 / np.arange(1, 9), zeta=5.0)
    learner = ewa.EWALL(L1Sphere(2), links, eta=300.0, task_loss="mix", discount=discount, rng=0)
    for t in range(60):
        rows = rng.uniform(-1, 1, (60, 2))
        index = rows @ ([0.8, 0.2] if t < 15 else [-0.2, 0.8])
        yield learner, rows, np.sin(rng.uniform(3, 6) * index + rng.uniform(0, 6)) + 0.3 * rng.normal(size=60)


@pytest.mark.parametrize("discount", [1.0, 0.6])
def test_ewall_finds_an_index_that_has_moved_and_is_saved_on_the_way(discount, tmp_path):
    twin = None
    for learner, rows, y in moving_index(discount):
        if learner.tasks_seen == 20:
            learner.save(tmp_path / "learner")
            twin = ewa.load(tmp_path / "learner")
        loss = learner.learn_task(rows, y).loss
        assert twin is None or twin.learn_task(rows, y).loss == loss
    np.testing.assert_allclose(learner.cloud.mean(), [-0.2, 0.8], atol=0.03)
    assert learner.cloud.log_evidence == pytest.approx(learner.posterior.sample_smc(rng=0).log_evidence, abs=1.5)
    assert (len(learner.posterior.loss.tasks.table) < 60) == (discount < 1)


@pytest.mark.slow
def test_a_sparse_portfolio_is_renewed_without_the_general_loop(monkeypatch):
    """There a sweep of the 30 weights through thousands of days takes seconds."""
    rng = np.random.default_rng(0)
    noise = 0.01 * rng.normal(size=(5000, 1)) + rng.uniform(0.01, 0.04, 30) * rng.normal(size=(5000, 30))
    returns, prior = np.exp(3e-4 + noise), Simplex(30, 0.05)
    learner = OnlineEWA(prior, Loss(numba.njit(lambda growth, _: -np.log(growth))), rng=0)
    monkeypatch.setattr(tracker.Tracker, "updated", None)
    wealth = np.log(learner.run(returns, np.zeros(5000)).predictions).sum()
    by_draws = -np.concatenate(
        [np.log(part @ returns.T).sum(axis=1) for part in np.split(prior.sample(20_000, rng=1), 40)]
    )
    assert wealth == pytest.approx(naive.gibbs(by_draws)[1], abs=0.2)
