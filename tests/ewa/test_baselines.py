import numpy as np
import pytest

from ewa import baselines
from ewa.scores import Record


def stream():
    rng = np.random.default_rng(0)
    codes = np.arange(120) % 3
    return rng.normal(size=120) + codes, codes, np.datetime64("2024-01-01", "s") + np.arange(120) // 3 * 86_400


def test_each_baseline_against_a_loop():
    y, codes, dates = stream()
    found = baselines.for_numbers(y, codes, dates, (np.arange(120), np.arange(120)))
    for row in range(21, 120):
        past = y[row % 3 : row : 3]
        assert found["task's last value"][row] == past[-1]
        assert found["task's value a week before"][row] == past[-7]
        weights = 0.5 ** (np.arange(len(past))[::-1] / 5)
        assert found["task's recent mean"][row] == pytest.approx(np.average(past, weights=weights))
        assert found["running overall mean"][row] == pytest.approx((y[0] + y[:row].sum()) / (row + 1))


@pytest.mark.parametrize("tasks", [1, 3])
def test_no_baseline_sees_a_y_of_its_own_or_a_later_date(tasks):
    y, codes, dates = stream()
    other = np.where(np.arange(120) < 48, y, -y)
    first, second = (
        Record(values, np.zeros(120), codes % tasks, times=dates.astype(float), dates=dates).forecasts
        for values in (y, other)
    )
    assert len(first) == 6
    for name in first:  # the first date is not scored
        np.testing.assert_array_equal(first[name][:48], second[name][:48])
