import numpy as np
import pytest

import ewa
from ewa import EWALL, BallEWA, Chebyshev, GaussianEWA, OnlineGradient
from ewa.paper.own import as_learner
from samplers import L1Ball, L1Sphere, SparseL1Sphere
from tests import naive

LINKS = GaussianEWA(Chebyshev(2), scale=1.0, zeta=2.0)


def tasks(lengths, dim=2, seed=0):
    rng, theta = np.random.default_rng(seed), np.append([0.7, -0.3], np.zeros(dim - 2))
    return [(X := rng.uniform(-1, 1, (n, dim)), rng.normal() + X @ theta + 0.4 * rng.normal(size=n)) for n in lengths]


def state(learner):
    return learner.cloud.values.tobytes(), learner.cloud.weights.tobytes(), learner.tasks_seen


@pytest.mark.parametrize("kind", ["mix", "prequential"])
@pytest.mark.parametrize("prior", [L1Sphere(2), L1Ball(2)], ids=repr)
def test_pi_t_against_quadrature_after_each_task(prior, kind):
    grid = naive.circle_grid(1000) if isinstance(prior, L1Sphere) else naive.ball_grid([1, 1], 1, 120)
    learners, energy = [EWALL(prior, LINKS, eta=40.0, task_loss=kind, particles=512, rng=k) for k in range(20)], 0
    twin = naive.mix_loss if kind == "mix" else naive.prequential_loss

    def moments(points, weights):  # even ones, which the folding of signs leaves alone
        return [*weights @ points**2, weights @ points.prod(axis=1)]

    for X, y in tasks([25, 3, 60, 12]):
        energy = energy + 40 * twin(naive.chebyshev(grid @ X.T, 2), y, 1.0, 2.0)
        weights, log_evidence = naive.gibbs(energy)
        for learner in learners:
            learner.learn_task(X, y)
        found = [
            [*moments(c.values, c.weights), np.exp(c.log_evidence - log_evidence)] for c in (k.cloud for k in learners)
        ]
        naive.assert_mean(found, [*moments(grid, weights), 1], 1e-4, largest_error=np.array([0.005] * 3 + [0.03]))
    draws = learners[0].posterior.sample(rng=0)
    assert draws.diagnose().converged
    naive.assert_mean(naive.batch_means(draws.values**2), weights @ grid**2, 1e-4)


def test_averaged_predictions_are_the_mean_over_pi_t():
    (first, (X, y)), learner = tasks([30, 20]), EWALL(L1Sphere(2), LINKS, eta=40.0, predict="average", rng=0)
    learner.learn_task(*first)
    cloud = learner.cloud
    expected = cloud.weights @ naive.ridge_predictions(naive.chebyshev(cloud.values @ X.T, 2), y, 1.0, 2.0)
    result = learner.learn_task(X, y)
    np.testing.assert_allclose(result.predictions, expected, atol=1e-4)
    assert result.loss == pytest.approx(np.mean((result.predictions - y) ** 2))


@pytest.mark.parametrize("predict", ["draw", "average"])
def test_rows_threads_and_later_targets_change_no_bit(predict):
    whole, by_row = (EWALL(L1Sphere(4), LINKS, eta=900.0, predict=predict, rng=1, threads=n) for n in (1, 2))
    for X, y in tasks([300, 5, 400], dim=4):
        task, found = by_row.start_task(), []
        for x, target in zip(X, y, strict=True):
            found.append(task.predict(x))
            task.update(x, target)
        np.testing.assert_array_equal(found, whole.learn_task(X, y).predictions)
        np.testing.assert_array_equal(found, task.finish().predictions)
        assert state(whole) == state(by_row)


def test_an_open_task_predicts_several_rows_as_each_alone():
    ((X, y),) = tasks([30], dim=4)
    task = EWALL(L1Sphere(4), LINKS, eta=900.0, predict="average", rng=1).start_task()
    task.learn(X[:20], y[:20])
    np.testing.assert_allclose(task.predict(X[20:]), [task.predict(x) for x in X[20:]], rtol=1e-12)
    assert len(task.finish().predictions) == 20


def test_the_index_is_learned_nearly_as_well_as_if_it_were_known():
    theta, stream = ewa.simulate(150, 100, 10, rng=0)
    links = GaussianEWA(Chebyshev(8), scale=1 / np.arange(1, 9), zeta=1 / 0.18)
    learner = EWALL(L1Sphere(10), links, eta=100 / 0.18, task_loss="mix", predict="average", rng=0)
    losses = [learner.learn_task(X, y).loss for X, y in stream]
    assert np.mean(losses[50:]) < 1.01 * np.mean([(links.run(X @ theta, y) - y) ** 2 for X, y in stream[50:]])


class RunningSlope:
    def start(self, rng=None):
        fresh = RunningSlope()
        fresh.zy, fresh.zz = 0.0, 1.0
        return fresh

    def predict(self, z):
        return z * self.zy / self.zz

    def update(self, z, y):
        self.zy, self.zz = self.zy + z * y, self.zz + z * z


def test_the_learner_may_change_from_task_to_task():
    others = [
        RunningSlope(),
        BallEWA(Chebyshev(2), radius=3.0, zeta=0.5, particles=64),
        OnlineGradient(Chebyshev(2), radius=3.0, step=0.1),
        GaussianEWA(lambda z: np.column_stack([1 + 0 * z, z]), scale=1.0, zeta=2.0),
    ]
    learner, stream = EWALL(L1Sphere(2), LINKS, eta=30.0, particles=32, rng=0), tasks([20] * 4)
    for other, (X, y) in zip(others, stream, strict=True):
        learner.learn_task(X, y, within_task=other)
    theta, expected = np.array([0.6, -0.4]), 0.0
    for k, (other, (X, y)) in enumerate(zip(others, stream, strict=True)):
        # its twin
        runs = as_learner(other).runs(theta[None], learner._posterior.seed + k, rough=isinstance(other, BallEWA))
        predictions = runs.after(X, y)[1][:, 0]
        expected += 30 * np.mean((predictions - y) ** 2)
    assert learner.posterior.loss.evaluate_many(theta[None])[0] == pytest.approx(expected, rel=1e-4)


def test_a_sparse_prior_finds_the_features():
    learner = EWALL(SparseL1Sphere(8), LINKS, eta=200.0, task_loss="mix", rng=0)
    for X, y in tasks([100] * 8, dim=8):
        learner.learn_task(X, y)
    assert learner.cloud.inclusion()[:2].min() > 0.95 and learner.cloud.inclusion()[2:].max() < 0.3


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[0, 0], [0, 1.2]], [0, 0], r"X\[1, 1\].*\[-1, 1\]"),
        ([[0, np.nan]], [0], "NaN"),
        ([[0, 0]], [np.inf], "finite"),
        ([[0, 0, 0]], [0], "shape"),
        ([[0, 0]], [0, 1], "shape"),
    ],
)
def test_a_bad_task_is_refused_and_changes_nothing(X, y, cause):
    learner = EWALL(L1Sphere(2), LINKS, eta=40.0, rng=0)
    learner.learn_task(*tasks([20])[0])
    before = state(learner)
    with pytest.raises(ValueError, match=cause):
        learner.learn_task(X, y)
    assert state(learner) == before
