"""The smooth twin of BallEWA, against quadrature."""

import numba
import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander
from scipy import integrate, special

import ewa
from ewa.kernels.normal_tail import log_mass, tail
from ewa.paper.within_task import TASK, Tasks
from samplers import GibbsPosterior, L1Sphere, QuadraticLoss, WeightedL1Ball
from samplers.toolkit import view

pytestmark = pytest.mark.slow


@numba.njit
def tails(t, out):
    view(out[0], 0)[0], view(out[1], 0)[0], view(out[2], 0)[0] = tail(view(t, 0)[0])
    view(out[3], 0)[0] = log_mass(view(t, 0)[0])


def test_the_normal_tail():
    t, out = np.array([-30, -8, -3, -1, -0.1, 0, 0.1, 0.5, 1, 2, 3.9, 4.1, 8, 30, 300, 3000.0]), np.empty((4, 16))
    tails(t, out)
    mass = np.sqrt(np.pi / 2) * special.erfcx(t / np.sqrt(2))

    def moment(t, power):
        return integrate.quad(lambda x: x**power * np.exp(-t * x - x * x / 2), 0, 60 / max(t, 1), epsabs=0)[0]

    moments = np.array([[moment(one, power) for one in t] for power in (1, 2)]) / mass
    np.testing.assert_allclose(out, [1 / mass, *moments, np.log(mass)], rtol=1e-6)


def by_quadrature(z, y, radius, zeta, points=120):
    """n times the mix loss and the prequential loss, for S = 2. The ball is a square, turned by 45 degrees."""
    line = (np.arange(points) + 0.5) / points * 2 - 1
    u, v = (part.ravel() for part in np.meshgrid(line, line))
    links = radius * np.outer(np.ones(len(z)), (u + v) / 2) + radius * np.outer(z, (u - v) / 4)
    energy = np.vstack([np.zeros(len(u)), zeta * np.cumsum((links - y[:, None]) ** 2, axis=0)])
    predictions = (special.softmax(-energy[:-1], axis=1) * links).sum(axis=1)
    return -(special.logsumexp(-energy[-1]) - np.log(len(u))) / zeta, ((predictions - y) ** 2).sum()


@pytest.mark.parametrize("radius", [1.0, 3.0])
@pytest.mark.parametrize("task_loss", ["mix", "prequential"])
def test_pi_t_agrees_with_quadrature(task_loss, radius):
    rng, zeta, rows = np.random.default_rng(0), 5.0, 20
    tasks = []
    for _ in range(4):
        X = rng.uniform(-1, 1, (rows, 2))
        tasks.append(
            (X, rng.uniform(-0.4, 0.4) + rng.uniform(0.4, 0.8) * X @ [0.7, -0.3] + 0.3 * rng.normal(size=rows))
        )
    second = np.linspace(-0.995, 0.995, 200)  # half of the sphere, which the other half mirrors
    thetas = np.column_stack([1 - abs(second), second])
    losses = [
        sum(by_quadrature(X @ theta, y, radius, zeta, 60)[task_loss != "mix"] for X, y in tasks) for theta in thetas
    ]
    weights = special.softmax(-zeta * np.array(losses))
    mean = weights @ second
    spread = np.sqrt(weights @ (second - mean) ** 2)

    links = ewa.BallEWA(ewa.Chebyshev(2), radius=radius, zeta=zeta)
    learner = ewa.EWALL(L1Sphere(2), links, eta=zeta * rows, task_loss=task_loss, particles=32768, rng=0)
    for task in tasks:
        learner.learn_task(*task)
    cloud = learner.cloud
    found = cloud.values[:, 1] * np.sign(cloud.values[:, 0])
    found_mean = cloud.weights @ found
    assert abs(found_mean - mean) < 0.1 * spread
    assert np.sqrt(cloud.weights @ (found - found_mean) ** 2) == pytest.approx(spread, rel=0.1)


def one_task(z, y):
    return Tasks(z[:, None].copy(), y, np.array([(len(y), 0, 1.0, 0.0, y @ y)], TASK))


@pytest.mark.parametrize(
    ("rows", "zeta", "radius", "offset"),
    [(100, 5, 12, 0), (100, 5, 1.5, 0), (100, 0.003, 3, 0), (3, 5, 3, 0), (100, 5, 3, 100), (100, 5000, 3, 0)],
)
def test_against_many_particles(rows, zeta, radius, offset):
    rng = np.random.default_rng(0)
    z = rng.uniform(-0.9, 0.9, rows)
    features = chebvander(z, 7)
    y = offset + features @ (0.4 * rng.normal(size=8) / np.arange(1, 9)) + 0.3 * rng.normal(size=rows)
    learner = ewa.BallEWA(ewa.Chebyshev(8), radius=radius, zeta=zeta, particles=16384)
    loss = QuadraticLoss(2 * features.T @ features, 2 * features.T @ y, y @ y)
    cloud = GibbsPosterior(WeightedL1Ball(np.arange(1, 9), radius), loss, zeta).sample_smc(16384, rng=0)
    index = np.ones((1, 1))
    assert -zeta * learner.task_losses(index, one_task(z, y), True)[0] == pytest.approx(cloud.log_evidence, abs=0.3)
    predictions = learner.runs(index, 0, rough=True).after(z[:, None], y)[1][:, 0]
    assert np.sqrt(np.mean((predictions - learner.run(z, y, rng=0)) ** 2)) < 0.05
    assert learner.task_losses(index, one_task(z, y), False)[0] == pytest.approx(((predictions - y) ** 2).sum())


@pytest.mark.parametrize("mix", [True, False])
def test_an_index_does_not_depend_on_its_neighbours(mix):
    rng = np.random.default_rng(0)
    thetas, X, y = L1Sphere(3).sample(40, rng=0), rng.uniform(-1, 1, (30, 3)), rng.normal(size=30)
    tasks = Tasks(X, y, np.array([(30, 0, 1.0, 0.0, y @ y)], TASK))
    learner = ewa.BallEWA(ewa.Chebyshev(8), radius=2.0, zeta=5.0)
    alone = [learner.task_losses(theta[None], tasks, mix)[0] for theta in thetas]
    np.testing.assert_array_equal(learner.task_losses(thetas, tasks, mix), alone)


def test_a_slow_run_says_so_at_its_start_and_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr("ewa.paper.long_runs._LONG", 1e-4)
    links = ewa.BallEWA(ewa.Chebyshev(2), radius=2.0, zeta=0.1, loss="absolute", particles=64)
    learner = ewa.EWALL(L1Sphere(2), links, eta=3000.0, particles=16, rng=0)
    X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    with pytest.warns(UserWarning, match="this run will be long"):
        learner.learn_task(X, X[:, 0])
    assert "Moving pi_t after task 1" in capsys.readouterr().err
