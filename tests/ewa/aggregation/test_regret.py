"""The regret bound of docs/methods.md, and the streams on which a cap on the losses would break it."""

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import softmax

from ewa import Aggregator, Hedge, SingleIndexRegressor
from ewa.aggregation.combining import combine_forecasts
from samplers import Loss

ROWS = 50_000


def largest_gaps(spreads, experts):
    return 0.5 * np.sqrt(np.log(experts) * np.cumsum(spreads**2)) + np.maximum.accumulate(spreads)


def bound_with_share(spreads, experts):
    G = largest_gaps(spreads, experts)
    return 2 * G[-1] + (G / np.arange(1, len(G) + 1)).sum() / np.log(experts) + np.sort(spreads)[-8:].sum()


def rare_large_losses(rng, rows, experts):
    y = rng.normal(size=rows)
    forecasts = y[:, None] + rng.normal(size=(rows, experts)) * np.linspace(0.1, 1.0, experts)
    forecasts[rng.random(rows) < 0.01, 0] += 50
    return forecasts, y


def heavy_tails(rng, rows, experts):
    y = rng.standard_t(2.5, size=rows)
    return y[:, None] + rng.standard_t(np.linspace(2.1, 10, experts), size=(rows, experts)), y


def rare_events(rng, rows, experts):
    return np.tile(np.geomspace(1e-6, 0.01, experts), (rows, 1)), 1.0 * (rng.random(rows) < 0.01)


def switching_leaders(rng, rows, experts):
    y, leader = rng.normal(size=rows), np.cumsum(rng.random(rows) < 0.002) % experts
    return y[:, None] + rng.normal(size=(rows, experts)) + 3.0 * (np.arange(experts) != leader[:, None]), y


STREAMS = st.sampled_from([rare_large_losses, heavy_tails, rare_events, switching_leaders])
SCALES = st.floats(-8, 8).map(lambda power: 10.0**power)
LOSSES = st.sampled_from([Loss("squared"), Loss("absolute"), Loss("pinball", 0.9)])


@given(STREAMS, LOSSES, st.integers(2, 6), SCALES, st.integers(0, 2**32))
@example(rare_large_losses, Loss("squared"), 2, 1e-8, 0)
@example(rare_large_losses, Loss("squared"), 2, 1e8, 0)
def test_the_regret_of_an_aggregator_is_within_its_bound(stream, loss, experts, scale, seed):
    forecasts, y = (scale * part for part in stream(np.random.default_rng(seed), ROWS, experts))
    result = Aggregator(loss=loss).run(forecasts, y)
    nearest = np.clip(y, forecasts.min(axis=1), forecasts.max(axis=1))
    spreads = loss(forecasts, y[:, None]).max(axis=1) - loss(nearest, y)
    bound = bound_with_share(spreads, experts) + bound_with_share(spreads, 4)
    assert ROWS * (result.loss - result.expert_losses.min()) <= bound


@given(STREAMS, st.integers(2, 6), SCALES, st.integers(0, 2**32))
def test_the_regret_of_a_hedge_is_within_its_bound(stream, experts, scale, seed):
    forecasts, y = stream(np.random.default_rng(seed), 2000, experts)
    losses, hedge, own = scale * (forecasts - y[:, None]) ** 2, Hedge(experts), 0.0
    for row in losses:
        own += hedge.weights @ row
        hedge.update(row)
    assert hedge.regret == pytest.approx(own - losses.sum(axis=0).min(), abs=1e-9 * losses.sum())
    spreads = np.ptp(losses, axis=1)
    assert hedge.regret <= 2 * largest_gaps(spreads, experts)[-1] + spreads.max()


@pytest.mark.parametrize("seed", range(4))
def test_rare_large_losses_cost_adahedges_regret_and_the_one_that_is_forgiven(seed):
    result = Aggregator().run(*rare_large_losses(np.random.default_rng(seed), ROWS, 2))
    assert ROWS * (result.loss - result.expert_losses[1]) < 3 * 50**2 and result.weights[-1, 1] > 0.9


@pytest.mark.parametrize("chance", [0.01, 0.002])
def test_an_expert_that_says_never_loses_under_the_log_loss(chance):
    y = 1.0 * (np.random.default_rng(0).random(ROWS) < chance)
    result = Aggregator(loss="log").run(np.tile([1e-6, chance], (ROWS, 1)), y)
    assert result.loss < 1.03 * result.expert_losses[1] and result.weights[ROWS // 2 :, 1].mean() > 0.8


def test_the_hedges_of_an_estimator_count_rare_large_losses_too():
    rng = np.random.default_rng(0)
    hedges = SingleIndexRegressor().fit(rng.normal(size=(30, 2)), rng.normal(size=30))._state.model.hedges.copy()
    forecasts, y = rare_large_losses(rng, ROWS, hedges.regrets.shape[1])
    forecasts[:, 1:-1] = np.nan
    date_ends = (np.arange(ROWS) // 10 + 1) * 10
    assert np.mean((combine_forecasts(hedges, forecasts, y, None, date_ends)[0] - y) ** 2) < 1.25


@pytest.mark.parametrize("seed", range(4))
def test_several_mistyped_targets_do_not_freeze_the_weights(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=2000)
    forecasts = y[:, None] + rng.normal(size=(2000, 3)) * [0.3, 0.5, 2.0]
    forecasts[1200:] = forecasts[1200:, ::-1]
    clean, typed = Aggregator().run(forecasts, y).predictions, y.copy()
    typed[[200, 400, 600, 800, 1000]] = 1e6
    errors = Aggregator().run(forecasts, typed).predictions - y
    assert np.mean(errors[1100:] ** 2) < 1.1 * np.mean((clean - y)[1100:] ** 2)


def pinball(prediction, y):
    return np.maximum(0.9 * (y - prediction), 0.1 * (prediction - y))


def test_quantile_forecasts_are_mixed_alike_under_every_form_of_a_loss():
    y = np.random.default_rng(0).normal(size=1000)
    forecasts = np.tile([0.0, 2.5, -3.0], (1000, 1))
    result = Aggregator(loss=Loss("pinball", 0.9)).run(forecasts, y)
    assert abs(result.predictions[500:].mean() - 1.28) < 0.2 and result.loss < result.expert_losses.min()
    assert forecasts[0] @ result.best_mixture == pytest.approx(np.quantile(y, 0.9), abs=0.02)
    for loss in (pinball, Loss(numba.njit(pinball))):
        np.testing.assert_allclose(Aggregator(loss=loss).run(forecasts, y).predictions, result.predictions, atol=1e-4)


@pytest.mark.parametrize("name", ["absolute", "huber", "logistic", "hinge", "zero_one", "poisson"])
def test_every_built_in_loss_finds_the_best_expert(name):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=3000)
    signs = np.sign(truth + 0.2 * rng.normal(size=3000))
    y = rng.poisson(np.exp(truth)) if name == "poisson" else signs
    result = Aggregator(loss=name).run(np.column_stack([-3 * truth, truth, rng.normal(size=3000)]), y)
    assert result.best_expert == 1 and result.loss < result.expert_losses[1] + 0.03


def test_a_loss_that_fails_changes_no_weight():
    aggregator = Aggregator(loss=lambda prediction, y: np.where(y > 5, np.nan, (prediction - y) ** 2))
    aggregator.run([[0.0, 1.0]] * 3, [0.0] * 3)
    before = aggregator.weights
    with pytest.raises(ValueError, match="NaN"):
        aggregator.run([[0.0, 1.0]] * 2, [1.0, 6.0])
    with pytest.raises(ValueError, match="labels -1 and 1"):
        Aggregator(loss="hinge").run([[0.0, 1.0]], [0.0])
    np.testing.assert_array_equal(aggregator.weights, before)


def test_a_hedge_with_a_rate_has_the_textbook_weights():
    losses, prior = np.random.default_rng(0).normal(size=(200, 4)), np.array([3.0, 0.0, 1.0, 2.0])
    hedge = Hedge(4, rate=0.3, prior=prior)
    for row in losses:
        hedge.update(row)
    expected = prior * softmax(-0.3 * losses.sum(axis=0))
    np.testing.assert_allclose(hedge.weights, expected / expected.sum(), atol=1e-12)


def slow_hedge(losses, prior):
    """AdaHedge, on rounds of which the largest so far is scaled down to the next largest."""
    weights, sums, gap, largest, rate = prior, np.zeros(len(prior)), 0.0, 1e-200, None
    for row in losses:
        excess = row - weights @ row
        size = -excess.min()
        excess, largest = excess * min(1, largest / size), max(largest, size)
        if rate is None or rate > 1e100:  # the weights follow the leader
            gap += sums.min() - (sums + excess).min()
        else:
            gap += np.log(weights @ np.exp(-rate * excess)) / rate
        sums, rate = sums + excess, -np.log(prior.min()) / gap
        weights = softmax(np.log(prior) - rate * sums)
    return weights


def test_a_hedge_equals_its_slow_twin_at_any_scale_and_level():
    losses, prior = np.random.default_rng(1).normal(size=(300, 3)) + [0.0, 0.1, 0.2], np.array([0.2, 0.3, 0.5])
    for scale, level in ((1.0, 0.0), (1e-8, 0.0), (1e8, -1e12)):
        hedge = Hedge(3, prior=prior)
        for row in losses:
            hedge.update(level + scale * row)
        np.testing.assert_allclose(hedge.weights, slow_hedge(losses, prior), atol=1e-8)


@pytest.mark.parametrize("losses", [[0.0, np.nan], [0.0, np.inf], [1.0], [[0.0, 1.0]], [0.0, 1e308], ["a", "b"]])
def test_bad_losses_change_nothing(losses):
    hedge = Hedge(2)
    hedge.update([0.0, 1.0])
    before = hedge.weights.tolist(), hedge.regret, hedge.rounds
    with pytest.raises(ValueError, match="losses"):
        hedge.update(losses)
    assert (hedge.weights.tolist(), hedge.regret, hedge.rounds) == before


@pytest.mark.parametrize(("scale", "level"), [(1e-7, 0.0), (1.0, 1e6)])
def test_your_own_loss_has_no_unit_and_is_asked_only_between_the_forecasts(scale, level):
    forecasts, y = heavy_tails(np.random.default_rng(0), 300, 3)
    expected = Aggregator(loss=Loss("pinball", 0.9)).run(forecasts, y)
    found = Aggregator(loss=pinball).run(level + scale * forecasts, level + scale * y)
    assert found.loss / scale == pytest.approx(expected.loss, rel=1e-3)
    np.testing.assert_allclose(found.best_mixture, expected.best_mixture, atol=0.01)
    roots = Aggregator(loss=lambda prediction, y: (np.sqrt(prediction) - np.sqrt(y)) ** 2).run([[0.0, 1.0]], [1.0])
    assert roots.best_mixture.tolist() == [0, 1]
