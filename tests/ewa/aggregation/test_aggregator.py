import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from ewa import Aggregator


def series(rows=300):
    rng = np.random.default_rng(0)
    y = rng.normal(size=rows)
    return y[:, None] + rng.normal(size=(rows, 3)) * [0.3, 0.5, 2.0], y


@pytest.mark.parametrize("share", [None, 0.05])
def test_a_fixed_rate_gives_the_textbook_weights(share):
    (forecasts, y), weights, expected = series(), np.full(3, 1 / 3), []
    for row, target in zip(forecasts, y, strict=True):
        expected.append(weights)
        weights = (1 - (share or 0)) * softmax(np.log(weights + 1e-300) - 0.05 * (row - target) ** 2) + (share or 0) / 3
    result = Aggregator(rate=0.05, share=share).run(forecasts, y)
    np.testing.assert_allclose(result.weights, expected, atol=1e-10)
    np.testing.assert_allclose(result.predictions, (forecasts * expected).sum(axis=1), atol=1e-10)


def test_rows_units_and_later_targets():
    (forecasts, y), by_row, found = series(), Aggregator(), []
    for row, target in zip(forecasts, y, strict=True):
        found.append(by_row.predict_one(row))
        by_row.learn_one(row, target)
    np.testing.assert_array_equal(found, Aggregator().run(forecasts, y).predictions)
    np.testing.assert_allclose(Aggregator().run(1e6 * forecasts, 1e6 * y).predictions / 1e6, found, atol=1e-8)
    np.testing.assert_array_equal(
        Aggregator().run(forecasts, np.where(np.arange(300) < 100, y, 9)).predictions[:101], found[:101]
    )


def test_the_comparisons_in_hindsight():
    result = Aggregator().run(*series(3000))
    precisions = 1 / np.array([0.3, 0.5, 2.0]) ** 2
    np.testing.assert_allclose(result.best_mixture, precisions / precisions.sum(), atol=0.03)
    assert result.best_expert == 0 and result.best_mixture_loss < result.expert_losses[0]
    assert result.loss < result.expert_losses[0] < result.average_loss


def test_the_best_expert_may_change():
    forecasts, y = series(1000)
    forecasts[500:] = forecasts[500:, ::-1]
    assert Aggregator().run(forecasts, y).weights[600:, 2].mean() > 0.6


@pytest.mark.parametrize("row", [0, 1, 100])
@pytest.mark.parametrize("value", [50.0, -1e9, 1e100])
@pytest.mark.parametrize("outliers", ["forecast", "y"])
def test_one_outlier_is_soon_forgotten(row, value, outliers):
    forecasts, y = series(1000)
    clean = np.mean((Aggregator().run(forecasts, y).predictions - y)[300:] ** 2)
    (forecasts[:, 0] if outliers == "forecast" else y)[row] = value
    assert np.mean((Aggregator().run(forecasts, y).predictions - y)[300:] ** 2) < 1.1 * clean


def test_missing_forecasts_and_targets():
    forecasts, y = series(50)
    forecasts[10:20, 0], forecasts[30], y[40] = np.nan, np.nan, np.nan
    result = Aggregator().run(forecasts, y)
    assert not result.weights[10:20, 0].any() and np.flatnonzero(np.isnan(result.predictions)).tolist() == [30]
    np.testing.assert_allclose(np.delete(result.weights, 30, 0).sum(axis=1), 1)
    np.testing.assert_array_equal(result.weights[40], result.weights[41])


def test_one_expert_and_one_row():
    result = Aggregator().run([[2.0]], [1.0])
    assert (result.predictions.tolist(), result.loss, result.best_mixture.tolist()) == ([2.0], 1.0, [1.0])


def test_a_refused_row_changes_nothing():
    aggregator = Aggregator()
    aggregator.run(*series())
    before = aggregator.weights
    for forecasts, y in (([[1, 2]], [0]), ([[1, 2, np.inf]], [0]), ([[1, 2, 3]], [0, 1])):
        with pytest.raises(ValueError, match=r"shape|finite"):
            aggregator.run(forecasts, y)
    np.testing.assert_array_equal(aggregator.weights, before)


def test_load_forecasts(public_data):
    table = pd.read_csv(public_data / "tables" / "opera_experts.csv")
    result = Aggregator().run(table.iloc[:, 2:], table.y)
    assert result.loss < result.average_loss
