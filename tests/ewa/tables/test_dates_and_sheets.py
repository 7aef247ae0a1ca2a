"""Periods, time zones, and what Parquet and xlsx hold beside plain cells."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.styles import Font

from ewa.tables import Schema, Table, encode, infer_schema, read_table, with_time

STARTS = pd.to_datetime(["1998-01-01", "1998-04-01", "2003-10-01"])


def encoded(table):
    return encode(table, with_time(table, infer_schema(table, target="y"), "auto"))


def of(times):
    return Table("t", pd.DataFrame({"when": times, "y": np.arange(len(times)) / 3}))


@pytest.mark.parametrize(
    "cells",
    [
        ["1998 Q1", "1998 Q2", "2003 Q4"],
        ["1998Q1", "1998Q2", "2003Q4"],
        ["Q1 1998", "Q2 1998", "q4-2003"],
        ["1998 Jan", "1998 Apr", "2003 Oct"],
        ["1998-January", "1998-April", "2003-October"],
        ["1998M01", "1998M04", "2003M10"],
        ["1998 Jan 01", "1998 Apr 01", "2003 Oct 01"],
    ],
)
def test_a_period_is_its_first_day(cells):
    np.testing.assert_array_equal(encoded(of(cells)).X, encoded(of(STARTS)).X)


def test_weeks_are_dates_and_codes_are_not():
    mondays = pd.to_datetime(["2019-12-30", "2020-01-27", "2020-12-28"])
    for cells in (["2020 W01", "2020-W05", "2020W53"], mondays.to_period("W").astype(str)):
        np.testing.assert_array_equal(encoded(of(cells)).X, encoded(of(mondays)).X)
    assert encoded(of(["4711-M1", "4712-M2", "4711-M3"])).schema.features[0].type == "category"


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kolkata"])
def test_an_instant_is_the_same_in_any_zone(zone, as_text):
    times = pd.date_range("2024-03-20", "2024-11-10", freq="7h", tz=zone)
    first = encoded(of(times.astype(str) if as_text else times))
    np.testing.assert_array_equal(first.X, encoded(of(times.tz_localize(None))).X)
    np.testing.assert_array_equal(np.diff(first.times), 7 * 3600)
    for other in (times.tz_convert("America/New_York"), times.tz_convert("Asia/Tokyo").astype(str)):
        later = encode(of(other), Schema.from_dict(first.schema.to_dict()))
        np.testing.assert_array_equal(later.X, first.X)
        np.testing.assert_array_equal(later.times, first.times)


@pytest.mark.parametrize("form", ["period", "date index", "period index"])
def test_parquet_keeps_periods_and_an_unnamed_index_as_dates(tmp_path, form):
    times = STARTS if form == "date index" else STARTS.to_period("Q")
    frame = of(times).frame
    (frame if form == "period" else frame.set_index("when").rename_axis(None)).to_parquet(tmp_path / "t")
    found, expected = encoded(read_table(tmp_path / "t")), encoded(of(STARTS))
    np.testing.assert_array_equal(
        np.column_stack([found.X, found.times]), np.column_stack([expected.X, expected.times])
    )


@pytest.mark.skipif(not hasattr(pa, "decimal32"), reason="needs pyarrow 19")
@pytest.mark.parametrize("kind", ["decimal32", "decimal64"])
def test_narrow_decimals(tmp_path, kind):
    cells = pa.array([Decimal("1.25"), None, Decimal("-3.10")], getattr(pa, kind)(5, 2))
    pq.write_table(pa.table({"x": cells, "y": [1.0, 2.0, 4.0]}), tmp_path / "t")
    np.testing.assert_array_equal(encoded(read_table(tmp_path / "t")).X.ravel(), [1.25, np.nan, -3.1])


def sheet(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def test_merged_cells_have_the_value_that_they_show(tmp_path):
    rows = [
        ["Sales by shop"],
        ["shop", "low", "high", "y"],
        ["a", 1, 2, 5],
        [None, 3, None, 6],
        ["b", 7, 8, 9],
        [None, None, 4, 2],
    ]
    book, page = sheet(rows)
    for cells in ("A1:D1", "A3:A4", "A5:A6", "B4:C4", "B5:B6"):
        page.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    expected = [["a", 1, 2, 5], ["a", 3, 3, 6], ["b", 7, 8, 9], ["b", 7, 4, 2]]
    assert read_table(tmp_path / "t.xlsx").frame.to_numpy().tolist() == expected


@pytest.mark.parametrize("far", [("XFD1", "A1048576"), ("XFD30", "XFD1048576"), ("XFD1", "A20000")])
def test_formatted_empty_cells_far_away_are_nothing(tmp_path, far):
    book, page = sheet([["x", "y"], *([k, k / 2] for k in range(60))])
    for cell in far:
        page[cell].font = Font(bold=True)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").frame.shape == (60, 2)
