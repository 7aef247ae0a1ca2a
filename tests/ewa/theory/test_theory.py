import numpy as np
import pytest

from ewa import EWALL, BallEWA, Chebyshev, GaussianEWA, OnlineGradient, theory
from samplers import L1Ball, L1Sphere
from tests import naive

pytestmark = pytest.mark.slow


def test_the_bound_at_usual_sizes_says_nothing():
    eta, zeta = theory.paper_rates(9.0, 1000, 100, 8)
    links = BallEWA(Chebyshev(8), radius=2.0, zeta=zeta)
    bound = theory.regret_bound(L1Ball(10), links, eta=eta, tasks=1000, rows=100)

    def psi(k, A, tau):
        shrink = np.geomspace(1e-6, 1, 200_001)
        return (A * shrink - k * np.log(shrink) / tau).min()

    within = zeta * 81 / 8 + psi(8, 2 * 6 * 2, 100 * zeta)
    assert bound.within_task == pytest.approx(within)
    assert bound.total == pytest.approx(within + eta * 81 / 8 + psi(10, 2 * 6 * 2 * 49 / 8, 1000 * eta))
    assert bound.C == 9 and bound.vacuous and "says nothing" in str(bound)
    with pytest.raises(ValueError, match="BallEWA"):
        theory.regret_bound(L1Ball(2), GaussianEWA(Chebyshev(2), scale=1, zeta=1), eta=1, tasks=1, rows=1)


@pytest.mark.parametrize("loss", ["squared", "absolute", "hinge"])
@pytest.mark.parametrize("prior", [L1Sphere(2), L1Ball(2)], ids=repr)
def test_the_best_in_hindsight_against_a_grid(prior, loss):
    rng = np.random.default_rng(0)
    tasks = [(X := rng.uniform(-1, 1, (n, 2)), 0.2 + X @ [0.6, -0.3] + 0.2 * rng.normal(size=n)) for n in (30, 12)]
    tasks = [(X, np.sign(y) if loss == "hinge" else y) for X, y in tasks]
    links = naive.ball_grid([1, 2], 1.5 * 100 / 99, 100)  # whose outer midpoints lie on the boundary
    least = min(
        np.mean([naive.LOSSES[loss](links @ naive.chebyshev(X @ theta, 2).T, y).mean(axis=1).min() for X, y in tasks])
        for theta in naive.circle_grid(40)
    )
    best = theory.best_in_hindsight(tasks, prior, Chebyshev(2), radius=1.5, loss=loss)
    assert best.loss == pytest.approx(least, abs=3e-3)
    assert (np.abs(best.links) @ [1, 2]).max() < 1.5 + 1e-9 and prior.contains(best.theta)


@pytest.mark.parametrize("kind", ["ball", "gradient"])
def test_regret_within_a_task_is_under_a_bound_that_not_learning_breaks(kind):
    rng, n = np.random.default_rng(0), 3000
    z = rng.uniform(-1, 1, n)
    y = 0.7 + 0.1 * z + rng.uniform(-0.2, 0.2, n)
    learner = OnlineGradient(Chebyshev(2), radius=1.0, step=(2 * n) ** -0.5, loss="absolute")
    if kind == "ball":
        learner = BallEWA(Chebyshev(2), radius=1.0, zeta=theory.paper_rates(2.0, 1, n, 2).zeta, loss="absolute")
    bound = theory.regret_bound(L1Ball(1), learner, eta=1.0, tasks=1, rows=n).within_task
    ours, control = (
        theory.within_task_regret(predictions, z, y, Chebyshev(2), radius=1.0, loss="absolute")
        for predictions in (learner.run(z, y, rng=0), np.zeros(n))
    )
    assert 0 < ours < bound < control


def test_regret_across_tasks_is_under_a_bound_that_not_learning_breaks():
    rng, T, n, prior = np.random.default_rng(0), 1000, 400, L1Sphere(2)
    tasks = [(X := rng.choice([-1.0, 1.0], (n, 2)), rng.choice([-1, 1]) * X[:, 0]) for _ in range(T)]
    links = OnlineGradient(Chebyshev(2), radius=2.0, step=(2 / n) ** 0.5, loss="absolute")
    bound = theory.regret_bound(prior, links, eta=0.1, tasks=T, rows=n)
    # The true index and links have no loss at all, so a mean loss is a regret.
    learners = [EWALL(prior, links, eta=eta, particles=32, rng=0) for eta in (0.1, 0.0)]
    ours, control = ([learner.learn_task(X, y).loss for X, y in tasks] for learner in learners)
    assert np.mean(ours) < bound.total < np.mean(control) and not bound.vacuous
    regret = theory.compound_regret(ours[:5], tasks[:5], prior, Chebyshev(2), radius=2.0, loss="absolute")
    assert regret == pytest.approx(np.mean(ours[:5]), abs=0.01)
