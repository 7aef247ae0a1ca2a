"""A posterior that moves, against quadrature."""

import numpy as np
import pytest

from samplers import SMC, GibbsPosterior, L1Ball, QuadraticLoss, WeightedL1Ball
from tests import naive

PRIOR, GRID = WeightedL1Ball([1, 2]), naive.ball_grid([1, 2], 1, 400)


class Batch:
    def __init__(self, function):
        self.evaluate_many = function


def kink(x):
    return abs(x[..., 0] - 0.4) + np.exp(2 * x[..., 1])


def bowl(x):
    return (x**2).sum(axis=-1) / 2 - x @ [0.6, 0.3]


def right_half(x):
    return np.where(x[..., 0] > 0, 0.0, np.inf)


def distance(x, centre):
    return abs(x - centre).sum()


BOWL = QuadraticLoss(np.eye(2), [0.6, 0.3])


def assert_follows(runs, energy):
    weights, log_evidence = naive.gibbs(energy)
    clouds = [smc.cloud for smc in runs]
    found = [[*c.mean(), *c.weights @ c.values**2, np.exp(c.log_evidence - log_evidence)] for c in clouds]
    expected = [*weights @ GRID, *weights @ GRID**2, 1]
    naive.assert_mean(found, expected, 1e-4, largest_error=np.array([0.01] * 4 + [0.05]))
    np.testing.assert_allclose([cloud.weights.sum() for cloud in clouds], 1)


def state(smc):
    return smc.cloud.values.tobytes(), smc.cloud.weights.tobytes(), smc.cloud.log_evidence


def test_updates_multiply_the_target():
    runs, energy = [SMC(PRIOR, 512, rng=seed) for seed in range(24)], 0
    rounds = [(BOWL, bowl, 9), (Batch(kink), kink, 0.3), (BOWL, bowl, 20), (Batch(right_half), right_half, 1)]
    for loss, twin, rate in [*rounds, (Batch(kink), kink, 15)]:
        for smc in runs:
            smc.update(loss, rate)
        assert_follows(runs, energy := energy + rate * twin(GRID))
    x = runs[0].posterior.sample(rng=0).values
    naive.assert_mean(naive.batch_means(x), naive.gibbs(energy)[0] @ GRID, 1e-4)


def test_retarget_replaces_the_target():
    runs = [SMC(PRIOR, 512, rng=seed) for seed in range(24)]
    targets = [(BOWL, bowl, 30), (BOWL, bowl, 10), (Batch(kink), kink, 5), (Batch(kink), kink, 60)]
    for loss, twin, rate in [*targets, (Batch(right_half), right_half, 1), (BOWL, bowl, 1)]:
        for smc in runs:
            smc.retarget(GibbsPosterior(PRIOR, loss, rate))
        assert_follows(runs, rate * twin(GRID))
    for smc in runs:
        smc.update(Batch(kink), 8)
    assert_follows(runs, bowl(GRID) + 8 * kink(GRID))


@pytest.mark.parametrize("rate", [100, 5])
def test_retarget_to_a_much_wider_law(rate):
    runs = [SMC(PRIOR, 512, rng=seed) for seed in range(24)]
    for smc in runs:
        smc.update(QuadraticLoss(np.eye(2), [0.2, 0.1]), 1e4)
        smc.retarget(GibbsPosterior(PRIOR, QuadraticLoss(np.eye(2), [0.2, 0.1]), rate))
    assert_follows(runs, rate * ((GRID**2).sum(axis=1) / 2 - GRID @ [0.2, 0.1]))


def test_each_stage_keeps_half_the_sample_size_on_a_very_skewed_loss():
    stages = GibbsPosterior(PRIOR, Batch(lambda x: np.exp(20 * x[:, 0])), 1e7).sample_smc(1000, rng=0).stages
    levels = [stage.level for stage in stages]
    assert len(stages) > 3 and levels == sorted(set(levels)) and levels[-1] == 1
    np.testing.assert_allclose([stage.ess for stage in stages[:-1]], 500, rtol=0.01)
    assert stages[-1].ess > 495


def test_quadratic_losses_merge():
    smc = SMC(PRIOR, 64, rng=0)
    for _ in range(50):
        smc.update(BOWL, 0.5)
    merged = smc.posterior.loss
    assert merged([0.1, 0.2]) == pytest.approx(25 * BOWL([0.1, 0.2]))


@pytest.mark.parametrize("calls", [0, 1, 5])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, ValueError])
@pytest.mark.parametrize("action", ["update", "retarget"])
def test_a_failure_changes_nothing(calls, error, action):
    left = iter(range(calls))

    def failing(x):
        if next(left, None) is not None:
            return 300 * kink(x)
        if error is ValueError:
            return np.full(len(x), np.nan)
        raise error

    smc, twin = SMC(PRIOR, 64, rng=0), SMC(PRIOR, 64, rng=0)
    smc.update(BOWL, 9), twin.update(BOWL, 9)
    with pytest.raises(error):
        smc.update(Batch(failing)) if action == "update" else smc.retarget(GibbsPosterior(PRIOR, Batch(failing)))
    assert state(smc) == state(twin)
    smc.update(Batch(kink), 50), twin.update(Batch(kink), 50)
    assert state(smc) == state(twin)


def test_draws_follow_the_weights_and_disturb_nothing():
    smc, twin = SMC(PRIOR, 64, rng=0), SMC(PRIOR, 64, rng=0)
    smc.update(BOWL, 2), twin.update(BOWL, 2)
    naive.assert_mean([smc.draw() for _ in range(4000)], smc.cloud.mean())
    smc.cloud.values[:] = smc.cloud.weights[:] = smc.draw()[:] = 0
    smc.update(BOWL, 90), twin.update(BOWL, 90)
    assert state(smc) == state(twin)


def test_a_buffer_of_data_may_be_used_again():
    smc, twin, buffer = SMC(PRIOR, 64, rng=0), SMC(PRIOR, 64, rng=0), np.empty(2)
    for centre in np.linspace([0, 0], [0.5, 0.2], 4):
        buffer[:] = centre
        smc.update(distance, 10, data=buffer), twin.update(distance, 10, data=centre)
    assert state(smc) == state(twin)


def test_a_past_loss_that_changes_is_caught():
    smc, centre = SMC(PRIOR, 64, rng=0), np.zeros(2)
    smc.update(lambda x: distance(x, centre), 10)
    centre += 0.3
    with pytest.raises(ValueError, match="data="):
        smc.update(lambda x: distance(x, centre), 100)


def test_retarget_needs_the_same_prior():
    with pytest.raises(ValueError, match="same prior"):
        SMC(PRIOR, 64).retarget(GibbsPosterior(L1Ball(2), BOWL))


@pytest.mark.parametrize("dim", [10, 30])
def test_the_log_evidence_of_a_gaussian_bump_in_many_dimensions(dim):
    exact = dim / 2 * np.log(np.pi / 1e5) + np.log(np.arange(1, dim + 1) / 2).sum()
    posterior = GibbsPosterior(L1Ball(dim), Batch(lambda x: ((x - 0.01) ** 2).sum(axis=1)), 1e5)
    found = [posterior.sample_smc(rng=seed).log_evidence for seed in range(4)]
    assert np.mean(found) == pytest.approx(exact, abs=0.5)
