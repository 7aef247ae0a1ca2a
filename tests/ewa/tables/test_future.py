"""The times of the coming steps."""

import numpy as np
import pandas as pd
import pytest

from ewa import SingleIndexRegressor
from ewa.tables import Table, encode, infer_schema, with_time
from ewa.tables.future import next_times


def coming(times, horizon):
    table = Table("t", pd.DataFrame({"when": times, "y": np.sin(np.arange(len(times)))}))
    schema = with_time(table, infer_schema(table, target="y"), "auto")
    return next_times(schema, encode(table, schema).times, horizon).tolist()


@pytest.mark.parametrize("freq", ["B", "h", "W-FRI", "2W", "QS", "15min", "YS", "BME", "bh", "SMS", "SME"])
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_they_keep_the_tables_spacing(freq, zone):
    times = pd.date_range("1990-02-05", periods=120, freq=freq, tz=zone)
    assert coming(times[:100].delete(30), 20) == times[100:].tolist()


@pytest.mark.parametrize("day", [10, 29, 30, 31])
@pytest.mark.parametrize("known", [13, 14, 50])
def test_they_keep_their_day_through_short_months(day, known):
    times = pd.DatetimeIndex([pd.Timestamp(2016, 1, day) + pd.DateOffset(months=k) for k in range(known + 15)])
    assert coming(times[:known], 15) == times[known:].tolist()


@pytest.mark.parametrize(
    ("first", "freq", "zone"),
    [
        ("2024-07-04", "D", "America/Santiago"),  # which skips midnight
        ("2024-01-25 02:30", "D", "Europe/Paris"),
        ("2024-08-25 02:30", "D", "Europe/Paris"),  # which shows that time twice
        ("2024-03-14", "6h", "Europe/Paris"),
    ],
)
def test_they_keep_their_hours_when_the_clock_changes(first, freq, zone):
    on_the_clock = pd.date_range(first, periods=80, freq=freq)
    times = on_the_clock.tz_localize(zone, ambiguous=np.ones(80, bool), nonexistent="shift_forward")
    assert times[59].utcoffset() != times[-1].utcoffset()
    assert coming(times[:60], 20) == times[60:].tolist()


def test_even_steps_that_have_passed_a_change_of_the_clock_stay_even():
    times = pd.date_range("2024-03-20", periods=1000, freq="6h", tz="Europe/Paris")
    assert coming(times[:860], 140) == times[860:].tolist()


@pytest.mark.parametrize("horizon", [1, 2, 3])
@pytest.mark.parametrize("hour", [1, 12, 23])
def test_a_stray_row_at_another_hour_moves_nothing(horizon, hour):
    days = pd.date_range("2024-01-01", periods=43)
    assert coming([*days[:40], days[39] + pd.Timedelta(hours=hour)], horizon) == days[40 : 40 + horizon].tolist()


def test_one_saturday_makes_no_working_day():
    days = pd.bdate_range("2024-01-01", periods=67)
    assert coming(days[:60].append(pd.DatetimeIndex(["2024-02-03"])).sort_values(), 7) == days[60:].tolist()


@pytest.mark.parametrize("lateness", [0, 600])
def test_each_task_keeps_its_own_clock(lateness):
    due = pd.date_range("2024-01-01", periods=32).repeat(3) + pd.to_timedelta([6, 7, 9] * 32, "h")
    late = pd.to_timedelta(np.random.default_rng(0).integers(lateness + 1, size=90), "s")
    X = pd.DataFrame({"when": due[:90] + late, "shop": list("ABC") * 30})
    future = SingleIndexRegressor(task_column="shop", structure="single").fit(X, np.sin(np.arange(90))).future(2)
    assert future.shop.tolist() == list("ABCABC")
    assert (future.when - due[90:]).abs().max() <= pd.Timedelta(seconds=3 * lateness)
