import json

import numpy as np
import pytest

from ewa.tables import Schema, TableError, encode, infer_schema, read_table


@pytest.fixture
def table(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "t.csv", **options)

    return read


def test_longer_table_has_the_extended_schema_and_the_same_first_rows(table):
    short = "c,x,y\nred,1,1\nblue,2,2\nred,4,3\n"
    prefix, whole = table(short), table(short + "amber,2.5,4\n")
    before, after = infer_schema(prefix, target="y"), infer_schema(whole, target="y")
    assert before.extended(whole) == after
    assert after.feature_names == ["c=red", "c=blue", "c=amber", "x"]
    np.testing.assert_array_equal(encode(whole, after).X[:3, [0, 1, 3]], encode(prefix, before).X)


def test_saved_schema_reads_a_short_ambiguous_table_alike(table):
    first = table("d;x;y\n01/02/2024;1.234;1\n13/02/2024;0,5;2\n14/02/2024;-200,0;3\n", missing=["-200"])
    schema = infer_schema(first, target="y")
    saved = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    later = encode(table("X;D\n1.234;01/02/2024\n-200;01/02/2024\n"), saved, need_target=False)
    assert saved == schema
    np.testing.assert_array_equal(later.X[0], encode(first, schema).X[0])
    np.testing.assert_array_equal(later.X[:, -1], [1234, np.nan])
    assert np.isnan(later.y).all()


def test_version_1_stays_readable(table):
    saved = json.loads(
        '{"version": 1, "target": "y", "task": null, "kind": "classification", "classes": ["no", "yes"], "features":'
        ' [{"name": "c", "type": "category", "levels": ["a", "b"], "spelling": null},'
        ' {"name": "d", "type": "datetime", "levels": [], "spelling": "mdy"}], "missing": [], "target_decimal": null}'
    )
    data = encode(table("c,d,y\nb,1/8/2000 6:00 AM,YES\nz,,no\n"), Schema.from_dict(saved))
    years = 7.25 / 365.2425
    angle = 2 * np.pi * years
    np.testing.assert_allclose(data.X[0], [0, 1, years, np.sin(angle), np.cos(angle), 0, 1, 1, 0], atol=1e-12)
    np.testing.assert_array_equal(data.X[1], [0, 0] + [np.nan] * 7)
    assert data.y.tolist() == [1, 0]
    assert "has not seen 'z'" in data.warnings[0]
    with pytest.raises(TableError, match="newer"):
        Schema.from_dict({**saved, "version": 99})


@pytest.mark.parametrize(
    ("cells", "classes", "y"),
    [
        (["10", "9.0", "9"], ("9", "10"), [1, 0, 0]),
        (["yes", "NA", "no"], ("no", "yes"), [1, np.nan, 0]),
        (["1", "2", "3"], None, [1, 2, 3]),
    ],
)
def test_kind_and_classes(table, cells, classes, y):
    read = table("x,y\n" + "".join(f"1,{cell}\n" for cell in cells))
    schema = infer_schema(read, target="y")
    assert schema.classes == classes
    np.testing.assert_array_equal(encode(read, schema).y, y)


def test_choosing_columns(table):
    read = table("a,B,c,rooms,empty,y\n1,2,u,1,,3\n2,1,v,2,,4\n2,1,v,3+,,5\n")
    assert infer_schema(read, target="Y", features=["b ", "a"]).feature_names == ["B", "a"]
    assert infer_schema(read, target="y", numeric_only=True, drop=["A"]).feature_names == ["B"]
    schema = infer_schema(read, target="y")
    assert schema.describe() == "regression of y on 7 features; columns: 2 numeric, 2 category (c, rooms)"
    assert schema.warnings == ["Left out for having no values: 'empty'."]


def test_labels_that_start_with_a_number(table):
    assert infer_schema(table("t,y\n1 year,1\n2 years,2\n"), target="y").feature_names == ["t=1 year", "t=2 years"]


@pytest.mark.parametrize("cell", ["45352.25", "1.3.2024 06:00", "Mar 1 2024 6:00 am", "2024-03-01T06:00:00+02:00"])
def test_spellings_of_one_moment(table, cell):
    tables = [table(f"date,y\n{text},1\n") for text in (cell, "2024-03-01 06:00:00")]
    found, expected = (encode(read, infer_schema(read, target="y")).X for read in tables)
    assert found.shape == (1, 7)
    np.testing.assert_array_equal(found, expected)


def test_ids_and_leaks_are_named_and_kept(table):
    a, b, noise = np.random.default_rng(0).uniform(1, 9, (3, 60)).round(2)
    rows = [f"{i},u{i},{a[i]},{b[i]},{noise[i]},{np.log(a[i] + b[i])},{a[i] + b[i]:.2f}\n" for i in range(60)]
    read = table("n,user,a,b,noise,log,y\n" + "".join(rows))
    schema = infer_schema(read, target="y")
    assert schema.feature_names == ["n", "a", "b", "noise", "log"]
    for expected, warning in zip(
        ["'user'", "'n' looks", "'log' gives", "'a', 'b' gives"], schema.warnings, strict=True
    ):
        assert expected in warning


@pytest.mark.parametrize(
    "name", ["bike_hourly", "parkinsons", "beijing_ozone", "school_ilea", "landmine", "opera_experts"]
)
def test_no_false_alarms(public_data, name):
    assert infer_schema(read_table(public_data / f"tables/{name}.csv"), target="y", task="task").warnings == []


@pytest.mark.parametrize(
    ("name", "target", "shape", "warning"),
    [
        ("bike_hour.csv", "cnt", (17379, 20), "'casual', 'registered' gives"),
        ("parkinsons_updrs.tsv", "total_updrs", (5875, 21), ""),
        ("GISTEMP_title_row.csv", "J-D", (143, 18), "title"),
        ("WorldBank_life_expectancy_CR_newlines.csv", "2010", (264, 56), "'Country Name'"),
    ],
)
def test_published_files(public_data, name, target, shape, warning):
    read = read_table(public_data / "as-published" / name)
    schema = infer_schema(read, target=target)
    assert encode(read, schema).X.shape == shape
    assert warning in " ".join(schema.warnings)


def test_two_savings_of_one_table_agree(public_data):
    tables = [read_table(path, missing=["-200"]) for path in public_data.glob("as-published/AirQuality*")]
    first, second = (encode(read, infer_schema(read, target="CO(GT)")) for read in tables)
    # The files differ in the last column, where the one with semicolons has 10,086 for 1.0086.
    np.testing.assert_array_equal(first.X[:, :-1], second.X[:, :-1])
    np.testing.assert_array_equal(first.y, second.y)
    assert np.nanmin(first.X) > -200
