import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ewa.tables import fill_from_past, printable, write_csv


@settings(deadline=None, database=None)
@given(arrays(float, (12, 2), elements=st.floats(-1e6, 1e6) | st.just(np.nan)), st.integers(0, 12))
def test_filling_uses_the_past_only(X, cut):
    filled = fill_from_past(X)
    assert fill_from_past(X[:cut]).X.tobytes() == filled.X[:cut].tobytes()
    assert filled.counts.tolist() == np.isnan(X).sum(axis=0).tolist()
    for row, column in np.argwhere(np.isnan(X)):
        past = [value for value in X[:row, column] if not np.isnan(value)]
        assert filled.X[row, column] == pytest.approx(np.mean(past or [0]), abs=1e-6)


def test_a_constant_column_stays_constant():
    assert set(fill_from_past(np.array([[0.1]] * 7 + [[np.nan]])).X.ravel()) == {0.1}


def test_saved_means():
    X = np.array([[np.nan, 1], [2, np.nan], [4, 5]])
    filled = fill_from_past(X)
    assert (filled.means.tolist(), filled.leading.tolist()) == ([3, 3], [1, 0])
    assert fill_from_past(X, start=np.array([7.0, 8.0])).X.tolist() == [[7, 1], [2, 8], [4, 5]]


def written(columns):
    stream = io.StringIO()
    write_csv(stream, columns)
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


def test_floats_round_trip():
    values = np.random.default_rng(0).normal(size=100) * np.logspace(-300, 300, 100)
    assert [float(cell) for (cell,) in written({"x": values})[1:]] == values.tolist()
    assert written({"x": np.array([np.nan])}) == [["x"], [""]]


@pytest.mark.parametrize("label", ["01", "-3", "+1.5", "NA", "-", 'a,"b"\nc', "a;b", "Köln"])
def test_ordinary_labels_stay_as_typed(label):
    assert written({label: [label]}) == [[label], [label]]


@pytest.mark.parametrize("label", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"])
def test_formulas_become_text(label):
    assert written({label: np.array([label])}) == [["'" + label]] * 2


def test_every_missing_value_is_an_empty_cell():
    assert written({"x": [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s")]})[1:] == [[""]] * 5


def test_formula_after_a_semicolon():
    assert written({"task": ["a;=1+1"]})[1] == ["a;'=1+1"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.csv"
    write_csv(path, {"é": [1]})
    with pytest.raises(UnicodeEncodeError):
        write_csv(path, {"a": ["\ud800"]})
    assert path.read_bytes() == "é\n1\n".encode()
    assert list(tmp_path.iterdir()) == [path]


def test_printable():
    assert printable("é\x1b[0m\n\x9b\u202e") == r"é\x1b[0m\n\x9b\u202e"
