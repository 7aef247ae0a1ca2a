import datetime
import decimal
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewa.tables import Schema, Table, TableError, encode, infer_schema, read_table
from ewa.tables.schema import Feature

HOURS = [datetime.timedelta(hours=hours) for hours in (1, 25, 49)]
SECONDS = [3600, 90_000, 176_400]


def table_of(cells):
    return Table("frame", pd.DataFrame({"x": cells, "y": np.arange(len(cells)) ** 2}))


def features(table):
    return encode(table, infer_schema(table, target="y")).X


def parquet_of(tmp_path, cells, kind):
    pq.write_table(pa.table({"x": pa.array(cells, kind), "y": np.arange(len(cells))}), tmp_path / "t.parquet")
    return read_table(tmp_path / "t.parquet")


def test_a_dataframe_encodes_like_its_csv_file(tmp_path):
    frame = pd.DataFrame(
        {
            "shop": [4, 7, 4],
            "count": pd.array([1, None, 3], "Int64"),
            "share": np.float32([0.1, np.nan, 0.7]),
            "rare": pd.arrays.SparseArray([0.5, np.nan, 0]),
            "open": pd.array([True, None, False], "boolean"),
            "sky": pd.Categorical(["rain", None, "sun"]),
            "note": pd.array(["a", None, "b"], "string"),
            "at": pd.to_datetime(["2024-03-01 06:00", None, "2024-07-01 23:30"]).tz_localize("Europe/Paris"),
            "month": pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M"),
            "wait": pd.to_timedelta(["1h", None, "49h"]),
            "y": pd.array([1.5, 2, None], "Float64"),
        }
    )
    before = frame.copy()
    frame.to_csv(tmp_path / "t.csv", index=False)
    tables = [Table("frame", frame), read_table(tmp_path / "t.csv")]
    found, expected = (
        encode(table, infer_schema(table, target="y", task="shop", kind="regression")) for table in tables
    )
    np.testing.assert_array_equal(found.X, expected.X)
    np.testing.assert_array_equal(found.y, [1.5, 2, np.nan])
    assert np.isnan(found.X[1]).all()
    assert list(found.tasks) == ["4", "7", "4"]
    pd.testing.assert_frame_equal(frame, before)


def test_a_categorical_of_numbers_is_a_category():
    assert infer_schema(table_of(pd.Categorical([3, 1, 3])), target="y").feature_names == ["x=3", "x=1"]


@pytest.mark.parametrize("gap", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s")])
@pytest.mark.parametrize("value", [2.5, "2.5", "red", True, datetime.date(2024, 1, 5), HOURS[1]])
def test_missing_in_every_form(value, gap):
    table = table_of(pd.Series([value, gap, value], dtype=object))
    assert np.isnan(features(table)).all(axis=1).tolist() == [False, True, False]
    with pytest.raises(TableError, match=r"line 2.*the task is empty"):
        encode(table, replace(infer_schema(table, target="y"), task="x"))


def test_true_among_numbers_is_not_one():
    with pytest.raises(TableError, match="'true' is not a number"):
        features(table_of(pd.Series([1, True, 2], dtype=object)))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_parquet_durations_are_seconds(tmp_path, unit):
    np.testing.assert_array_equal(features(parquet_of(tmp_path, HOURS, f"duration[{unit}]"))[:, 0], SECONDS)


def test_xlsx_durations_are_seconds(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [["x", "y"], *zip(HOURS, range(3), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(features(read_table(tmp_path / "t.xlsx"))[:, 0], SECONDS)


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["01:00:00", "25:00:00", "49:00:00"], SECONDS),
        (["1:00", "25:00", "49:00"], SECONDS),
        (["0 days 01:00:00", "1 days 01:00:00", "2 days 01:00:00"], SECONDS),
        (["1:00:00", "1 day, 1:00:00", "2 days, 1:00:00"], SECONDS),
        (["PT1H", "P1DT1H", "PT49H"], SECONDS),
        (["1 days", "2 days", "NaT"], [86_400, 172_800, np.nan]),
        (["-1 days +23:00:00", "-1 day, 23:00:00", "-01:30:00", "100:00:00.5"], [-3600, -3600, -5400, 360_000.5]),
        (["01:00:00"] * 2001 + ["25:00:00"], [3600] * 2001 + [90_000]),
    ],
)
def test_written_durations_are_seconds(cells, seconds):
    np.testing.assert_array_equal(features(table_of(cells))[:, 0], seconds)


def test_a_saved_duration_stays_one_below_a_day():
    first = Table("first", pd.DataFrame({"x": HOURS, "y": HOURS}))
    saved = Schema.from_dict(infer_schema(first, target="y").to_dict())
    later = encode(Table("later", pd.DataFrame({"x": ["02:00:00"], "y": ["00:01:00"]})), saved)
    assert (later.X.item(), later.y.item()) == (7200, 60)
    assert "y in seconds" in saved.describe()


def test_a_model_that_took_a_duration_for_a_number_warns():
    data = encode(table_of(HOURS), Schema("y", None, "regression", None, (Feature("x", "number"),)))
    assert data.X[:, 0].tolist() == SECONDS
    assert "seconds" in data.warnings[0]


@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("us", 10**6), ("ns", 10**9)])
def test_a_parquet_duration_that_was_learned_as_a_number_keeps_its_own_unit(tmp_path, unit, per_second):
    table = parquet_of(tmp_path, [*HOURS, None], pa.duration(unit))
    data = encode(table, Schema("x", None, "regression", None, (Feature("x", "number"),)).extended(table))
    for values in (data.X[:, 0], data.y):
        np.testing.assert_array_equal(values / per_second, [*SECONDS, np.nan])


def test_a_saved_level_or_class_is_missing_only_if_the_user_says_so():
    levels = ("#SPILL!", "a")
    saved = Schema("x", None, "classification", levels, (Feature("x", "category", levels),))
    table = table_of(["#SPILL!", "a", "#N/A"])
    data = encode(table, saved.extended(table))
    np.testing.assert_array_equal(data.X, [[1, 0], [0, 1], [np.nan, np.nan]])
    np.testing.assert_array_equal(data.y, [0, 1, np.nan])
    assert np.isnan(encode(table, replace(saved, missing=("#spill!",))).X[0]).all()


@pytest.mark.parametrize(
    ("cell", "kind", "label"),
    [
        (4, "int64", "4"),
        (4.0, "double", "4"),
        (0.1, "float", "0.1"),
        (True, "bool", "true"),
        (decimal.Decimal("1.50"), None, "1.50"),
        (datetime.date(2024, 1, 5), "date32", "2024-01-05"),
        (datetime.datetime(2024, 1, 5), "timestamp[ms]", "2024-01-05 00:00:00.000"),
    ],
)
def test_parquet_tasks_have_the_labels_that_saved_models_know(tmp_path, cell, kind, label):
    table = parquet_of(tmp_path, [cell], kind)
    assert encode(table, Schema("y", "x", "regression", None, ())).tasks[0] == label
    assert not table.data["x"].is_text


@pytest.mark.parametrize("other", ["CLEAR SKY", "clear  sky", "clear\xa0sky", "clearsky"])
def test_labels_that_look_alike_are_named(other):
    table = table_of(["clear sky", other, "rain"])
    schema = infer_schema(table, target="y")
    assert len(schema.feature_names) == 3
    assert f"'clear sky', '{other}'" in schema.warnings[0]
    assert encode(table, schema).warnings == []
    assert "case or spacing" in infer_schema(table, target="y", task="x", features=["x"]).warnings[0]
    saved = infer_schema(table_of(["clear sky", "rain"]), target="y", kind="regression")
    assert f"'clear sky', '{other}'" in encode(table_of([other]), saved).warnings[-1]


def test_an_evenly_spaced_index_in_parquet_is_a_column_if_it_has_a_name(tmp_path):
    frame = pd.DataFrame({"y": [1.0, 4.0, 9.0]}, pd.RangeIndex(1990, 2005, 5, name="year"))
    frame.to_parquet(tmp_path / "named.parquet")
    frame.rename_axis(None).to_parquet(tmp_path / "unnamed.parquet")
    assert read_table(tmp_path / "named.parquet").frame["year"].tolist() == [1990, 1995, 2000]
    assert list(read_table(tmp_path / "unnamed.parquet").columns) == ["y"]


def test_sparks_far_dates_do_not_wrap_round(tmp_path):
    ends, path = [datetime.datetime(2024, 1, 1), datetime.datetime(9999, 12, 31)], tmp_path / "t.parquet"
    pq.write_table(pa.table({"end": ends, "y": [1, 2]}), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(path).frame["end"].tolist() == ends
