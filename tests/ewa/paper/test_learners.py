import numpy as np
import pytest

from ewa import BallEWA, Chebyshev, GaussianEWA, OnlineGradient
from samplers import EmpiricalRisk, GibbsPosterior, WeightedL1Ball
from tests import naive

LEARNERS = [
    BallEWA(Chebyshev(2), radius=2.0, zeta=5.0),
    GaussianEWA(Chebyshev(2), scale=1.0, zeta=5.0),
    OnlineGradient(Chebyshev(2), radius=2.0, step=0.1),
]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)


def task(rows, seed=0):
    """The best link, 1 + 1.5 z, has the weighted norm 4."""
    rng = np.random.default_rng(seed)
    z = rng.uniform(-1, 1, rows)
    return z, 1 + 1.5 * z + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize("zeta", [0.05, 1.0, 30.0])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_algorithm_2_against_quadrature(loss, zeta):
    z, y = task(60)
    expected, _ = naive.ewa_on_points(
        naive.ball_grid([1, 2], 2.0, 500), naive.chebyshev(z, 2), y, naive.LOSSES[loss], zeta
    )
    for seed in range(3):
        found = BallEWA(Chebyshev(2), radius=2.0, zeta=zeta, loss=loss).run(z, y, rng=seed)
        assert np.sqrt(np.mean((found - expected) ** 2)) < 0.03


@pytest.mark.parametrize(("loss", "zeta"), [("squared", 0.2), ("squared", 30.0), ("absolute", 5.0)])
def test_algorithm_2_against_a_long_chain(loss, zeta):
    (z, y), grid = task(50), np.linspace(-1, 1, 21)
    state = BallEWA(Chebyshev(8), radius=2.0, zeta=zeta, loss=loss).start(0)
    for row in zip(z, y, strict=True):
        state.update(*row)
    posterior = GibbsPosterior(WeightedL1Ball(range(1, 9), 2.0), EmpiricalRisk(Chebyshev(8)(z), y, loss), zeta * len(y))
    expected = Chebyshev(8)(grid) @ posterior.sample(5000, rng=0).values.mean(axis=(0, 1))
    assert np.sqrt(np.mean((np.array([state.predict(point) for point in grid]) - expected) ** 2)) < 0.03


def test_a_loss_and_a_dictionary_in_plain_python():
    z, y = task(15)
    expected, _ = naive.ewa_on_points(
        naive.ball_grid([1, 2], 2.0, 300), naive.chebyshev(z, 2), y, naive.LOSSES["huber"], 1
    )
    own = BallEWA([lambda z: 1, lambda z: z], radius=2.0, zeta=1.0, loss=naive.LOSSES["huber"])
    assert np.sqrt(np.mean((own.run(z, y, rng=0) - expected) ** 2)) < 0.03


@every_learner
def test_row_by_row_equals_a_run_and_sees_no_later_y(learner):
    (z, y), state, found = task(40), learner.start(3), []
    for index, target in zip(z, y, strict=True):
        found.append(state.predict(index))
        state.update(index, target)
    np.testing.assert_array_equal(found, learner.run(z, y, rng=3))
    y[20:] = -5
    np.testing.assert_array_equal(found[:21], learner.run(z, y, rng=3)[:21])


@every_learner
@pytest.mark.parametrize(
    ("z", "y", "cause"), [(1.5, 0, r"\[-1, 1\]"), (np.nan, 0, "NaN"), (0, np.nan, "NaN"), ([0, 0], 0, "shape")]
)
def test_a_bad_row_is_refused_and_changes_nothing(learner, z, y, cause):
    state = learner.start(0)
    state.update(0.5, 1.0)
    before = state.predict(0.2)
    with pytest.raises(ValueError, match=cause):
        state.update(z, y)
    assert state.predict(0.2) == before


def test_wrong_labels_and_settings():
    with pytest.raises(ValueError, match="labels -1 and 1"):
        BallEWA(Chebyshev(2), radius=1, zeta=1, loss="hinge").run([0.0], [0.0])
    with pytest.raises(ValueError, match="use BallEWA"):
        GaussianEWA(Chebyshev(2), scale=1, zeta=1, loss="absolute")
    with pytest.raises(ValueError, match="limit of 64"):
        Chebyshev(10**9)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_states_posterior_and_cloud_are_mu(loss):
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, 40)
    y = np.sign(0.3 + z + rng.normal(size=40))
    state = BallEWA(Chebyshev(2), radius=2.0, zeta=1.5, loss=loss).start(rng=0)
    assert state.posterior.sample(rng=0).values.std(axis=(0, 1)) == pytest.approx([0.816, 0.408], abs=0.04)
    state.learn(z, y)
    grid = naive.ball_grid([1, 2], 2.0, 200)
    weights, log_evidence = naive.gibbs(1.5 * naive.LOSSES[loss](grid @ naive.chebyshev(z, 2).T, y).sum(axis=1))
    naive.assert_mean(naive.batch_means(state.posterior.sample(rng=0).values), weights @ grid, 1e-4)
    cloud = state.cloud
    assert cloud.diagnose().converged and cloud.log_evidence == pytest.approx(log_evidence, abs=0.3)
    assert cloud.mean() @ [1, 0.5] == pytest.approx(state.predict(0.5), abs=1e-4)


def test_a_gaussian_states_posterior_predicts_as_it_does():
    state = GaussianEWA(Chebyshev(2), scale=1.0, zeta=2.0).start()
    state.learn([0.1, -0.7, 0.4], [1.0, 0.2, 0.9])
    links = state.posterior.sample(rng=0).values
    naive.assert_mean(naive.batch_means(links @ [1, 0.5]), state.predict(0.5), largest_error=0.02)
    assert not hasattr(state, "cloud") and not hasattr(
        OnlineGradient(Chebyshev(2), radius=1, step=1).start(), "posterior"
    )
