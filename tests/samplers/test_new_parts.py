"""A new prior and a new move, written as CONTRIBUTING.md says, work in every sampler."""

import numpy as np
import pytest

from samplers import SMC, Box, EmpiricalRisk, GibbsPosterior, OnlineEWA
from samplers.moves import registry
from samplers.moves.base import ProposingMove
from samplers.priors.base import Prior
from tests import naive


class Logistic(Prior):
    """Independent logistic coordinates around 1/2. Scaled, they are their own free coordinates."""

    log_concave = True

    def __init__(self, dim, scale):
        super().__init__(dim)
        self.scale = scale
        self.spread = np.full(dim, scale * np.pi / np.sqrt(3))

    def arguments(self):
        return {"dim": self.dim, "scale": self.scale}

    def holds(self, points):
        return np.isfinite(points).all(axis=-1)

    def log_density(self, points):
        halves = (points - 0.5) / (2 * self.scale)
        return -2 * np.logaddexp(halves, -halves).sum(axis=-1)

    def fill(self, rng, rows):
        rows[:] = rng.logistic(0.5, self.scale, rows.shape)

    def to_points(self, free, tuning):
        return self.spread * free, self.log_density(self.spread * free)

    def to_free(self, points, tuning, rng, *, retune=False):
        return points / self.spread

    def pull_back(self, free, tuning, points, gradients):
        return self.spread * (gradients + np.tanh((points - 0.5) / (2 * self.scale)) / self.scale)


class RandomWalk(ProposingMove):
    name = "walk"

    def tune(self, sample, rng):
        self.scale = sample.points.std(axis=0)

    def propose(self, points, rng):
        return points + self.scale * rng.normal(size=points.shape), 0.0


PRIOR, X, Y = Logistic(2, 0.3), np.array([[1.0, 0.5], [0.0, 1.0], [1.0, -1.0]]), np.array([0.9, 0.1, 0.5])
RISK, RATE = EmpiricalRisk(X, Y, "absolute"), 9.0


def assert_law(replicates):
    grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 401)] * 2), axis=-1).reshape(-1, 2)
    weights, _ = naive.gibbs(RATE * np.abs(grid @ X.T - Y).mean(axis=1) - PRIOR.log_density(grid))
    naive.assert_mean(replicates, weights @ moments(grid), 1e-4, largest_error=0.01)


def moments(x):
    return np.concatenate([x, x * x], axis=-1)


@pytest.fixture(autouse=True)
def the_one_line_elsewhere(monkeypatch):
    monkeypatch.setitem(registry.MOVES, RandomWalk.name, RandomWalk)


@pytest.mark.parametrize("method", ["auto", "hmc", "walk"])
def test_chains(method):
    draws = GibbsPosterior(PRIOR, RISK, RATE).sample(2048, method=method, rng=0)
    assert draws.diagnose().converged
    assert_law(naive.batch_means(moments(draws.values)))


@pytest.mark.parametrize("method", ["auto", "walk"])
def test_particles(method):
    learners = [SMC(PRIOR, method=method, rng=seed) for seed in range(16)]
    for smc in learners:
        smc.retarget(GibbsPosterior(Logistic(2, 0.3), RISK, RATE))
    assert_law([smc.cloud.weights @ moments(smc.cloud.values) for smc in learners])


def test_rounds():
    learners = OnlineEWA(PRIOR, "absolute", rate=RATE / len(Y), size=16, rng=0)
    learners.run(np.tile(X, (16, 1, 1)), np.tile(Y, (16, 1)))
    assert_law([learner.cloud.weights @ moments(learner.cloud.values) for learner in learners])


def test_priors_are_equal_if_their_arguments_are():
    assert Logistic(2, 0.3) == PRIOR != Logistic(2, 0.4)


def test_a_new_move_keeps_to_the_support():
    box = Box([0.0, 0.0], 0.5)
    assert box.contains(GibbsPosterior(box, RISK, RATE).sample(64, method="walk", rng=0).values).all()
