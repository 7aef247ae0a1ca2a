import datetime
import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewa import limits
from ewa.tables import TableError, encode, infer_schema, read_table

CLEAN = """shop,day,colour,price,visits,sales
Köln,2024-01-05,red,1234.5,3,10.25
NA,2024-01-13,dark blue,-0.75,12000,11.5
01,2024-02-01,red,,7,9.0
1,2024-02-20,grün,8.125,5,
"""
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")


def load(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return arrays(path, **options)


def arrays(source, **options):
    table = read_table(source, **options)
    return encode(table, infer_schema(table, target="sales", task="shop"))


def assert_same(found, expected):
    np.testing.assert_array_equal(found.X, expected.X)
    np.testing.assert_array_equal(found.y, expected.y)
    assert list(found.tasks) == list(expected.tasks)


def test_clean_table(tmp_path):
    data = load(tmp_path, CLEAN)
    assert list(data.tasks) == ["Köln", "NA", "01", "1"]
    np.testing.assert_array_equal(data.y, [10.25, 11.5, 9, np.nan])
    np.testing.assert_array_equal(
        data.X[:, 5:], [[1, 0, 0, 1234.5, 3], [0, 1, 0, -0.75, 12000], [1, 0, 0, np.nan, 7], [0, 0, 1, 8.125, 5]]
    )
    assert data.X.flags.c_contiguous
    assert list(data.lines) == [2, 3, 4, 5]


UNTIDY = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "decimal comma": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234").replace("12000", "12.000"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "brackets": CLEAN.replace("-0.75", "(0.75)"),
    "typographic minus": CLEAN.replace("-0.75", "\u22120.75"),
    "currency": CLEAN.replace("1234.5", "$1234.5").replace("-0.75", "-$0.75").replace("8.125", "$8.125"),
    "error cell": CLEAN.replace("red,,", "red,#DIV/0!,"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Sales, by shop\n\n" + CLEAN,
    "padded title": "Sales,,,,,\nExported,2024-03-01,,,,\n,,,,,\n" + CLEAN,
    "group names": "where,,what,what,,result\n" + CLEAN,
    "units": f"{HEADER}\n,,,EUR,count,EUR\n{BODY}",
    "dashes": f"{HEADER}\n-,-,-,-,-,-\n{BODY}",
    "totals": CLEAN + "Total,,,1241.875,12015,30.75\n",
    "footnotes": CLEAN + "\nSource: the tills\nProvisional\n",
    "empty rows": CLEAN.replace("\nNA", "\n  \n,,,,,\nNA") + ",,,,,\n",
    "trailing comma on rows only": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "header case": HEADER.upper() + "\n" + BODY,
    "repeated header": CLEAN.replace("\n01", f"\n{HEADER}\n01"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "month names": CLEAN.replace("2024-01-05", "5 Jan 2024").replace("2024-01-13", '"January 13, 2024"'),
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_table_reads_like_the_clean_one(tmp_path, name):
    assert_same(load(tmp_path, UNTIDY[name]), load(tmp_path, CLEAN))


@pytest.mark.parametrize(("label", "encoding"), [("Москва центр", "cp1251"), ("東京のみせ", "cp932")])
def test_other_encoding_is_named_or_warned_about(tmp_path, label, encoding):
    content = f"shop,x,sales\n{label},1,2\n".encode(encoding)
    assert load(tmp_path, content, encoding=encoding).tasks[0] == label
    load(tmp_path, content)
    assert "--encoding" in read_table(tmp_path / "table.csv").warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("label", ["é", "ÉÉÉ", "São Paulo", "€5 ½ ±°"])
@pytest.mark.parametrize(("plain_rows", "accented_rows"), [(0, 1), (0, 300), (3000, 1)])
def test_encodings_that_need_no_flag(tmp_path, encoding, label, plain_rows, accented_rows):
    text = "shop,x,sales\n" + "a,1,2\n" * plain_rows + f"{label},1,2\n" * accented_rows
    assert load(tmp_path, text.encode(encoding)).tasks[-1] == label
    assert bool(read_table(tmp_path / "table.csv").warnings) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("label", ["a", "ÉÉÉ", "São Paulo"])
@pytest.mark.parametrize("rows", [1, 300])
def test_utf16_without_a_mark_is_right_for_latin_1(tmp_path, encoding, label, rows):
    text = "shop,x,sales\n" + f"{label},1,2\n" * rows
    assert load(tmp_path, text.encode(encoding)).tasks[-1] == label


def test_utf16_without_a_mark_is_not_misread_in_silence(tmp_path):
    content = "Łan,shop,sales\n1,Ład,2\n".encode("utf-16-le")
    assert load(tmp_path, content, encoding="utf-16-le").tasks[0] == "Ład"
    assert "--encoding" in read_table(tmp_path / "table.csv").warnings[0]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("cell", ["a,b,c\nd,e,f\ng,h,i\nj", 'say "a",\n\n"b",,,\nc', "a;b\n" * 9 + "c", "a\n1,2,3\n"])
def test_quoted_cell_with_separators_and_line_breaks(tmp_path, separator, cell):
    frame = pd.DataFrame({"shop": [cell, "b", cell], "x": [1, 2, 3], "sales": [4, 5, 6]})
    data = load(tmp_path, frame.to_csv(index=False, sep=separator))
    assert list(data.tasks) == [cell.strip(), "b", cell.strip()]
    assert data.y.tolist() == [4, 5, 6]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_row_names_are_left_out_with_a_warning(tmp_path, separator):
    text = '"shop","x","sales"\n"1","a",1.5,4\n"2","b b",2.5,5\n"3","a",NA,7\n'
    data = load(tmp_path, text.replace(",", separator))
    np.testing.assert_array_equal(data.X, [[1.5], [2.5], [np.nan]])
    assert data.y.tolist() == [4, 5, 7]
    assert "row name" in read_table(tmp_path / "table.csv").warnings[0]


@pytest.mark.parametrize(
    "error", ["#SPILL!", "#CALC!", "#BLOCKED!", "#FIELD!", "#GETTING_DATA", "#ERROR!", "#¡VALOR!", "#N/D", "Err:502"]
)
def test_spreadsheet_errors_are_missing(tmp_path, error):
    data = load(tmp_path, f"shop,x,c,sales\na,1,#tag!,1\na,{error},{error},{error}\n")
    np.testing.assert_array_equal(data.X, [[1, 1], [np.nan, np.nan]])
    np.testing.assert_array_equal(data.y, [1, np.nan])


def test_aligned_with_spaces(tmp_path):
    assert load(tmp_path, "shop   x  sales\n a  1.5  2\n b  2.5  3\n").X.tolist() == [[1.5], [2.5]]


def test_standard_input(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert_same(arrays("-"), load(tmp_path, CLEAN))


def test_lines_count_titles_blanks_and_quoted_breaks_across_blocks(tmp_path):
    data = load(tmp_path, 'Title\nshop,x,sales\n"a\nb",1,2\n\n' + "c,3,4\n" * 20_000)
    assert data.lines.tolist() == [3, *range(6, 20_006)]


def test_floats_keep_every_bit(tmp_path):
    x = np.random.default_rng(0).normal(size=500) * np.logspace(-200, 200, 500)
    data = load(tmp_path, "shop,x,sales\n" + "".join(f"a,{value!r},1\n" for value in x.tolist()))
    np.testing.assert_array_equal(data.X[:, 0], x)


def typed_rows():
    for shop, day, colour, price, visits, sales in (line.split(",") for line in BODY.splitlines()):
        price, sales = (float(cell) if cell else None for cell in (price, sales))
        yield [shop, datetime.date.fromisoformat(day), colour, price, int(visits), sales]


def test_parquet(tmp_path):
    rows = [dict(zip(HEADER.split(","), row, strict=True)) for row in typed_rows()]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    assert_same(arrays(tmp_path / "t.parquet", decimal=","), load(tmp_path, CLEAN))


def test_xlsx(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("Data")
    for row in [["A title"], [], HEADER.split(","), *typed_rows()]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    data = arrays(tmp_path / "t.xlsx")
    assert_same(data, load(tmp_path, CLEAN))
    assert_same(arrays(tmp_path / "t.xlsx", sheet="data", decimal=","), data)
    assert data.lines[0] == 4
    with pytest.raises(TableError, match=r"no sheet 'x'.*'Data'"):
        read_table(tmp_path / "t.xlsx", sheet="x")


def test_absent_extra(tmp_path, monkeypatch):
    pytest.importorskip("openpyxl").Workbook().save(tmp_path / "t.xlsx")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(TableError, match=r'pip install "\.\[xlsx\]"'):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("1.5,2.5\n3.5,4.5\n", "line 1 holds numbers"),
        (CLEAN.replace("sales", "sale"), "no column 'sales'.*Did you mean 'sale'"),
        (CLEAN.replace("12000", "lots"), "line 3, column 'visits': 'lots' is not a number.*--missing"),
        (CLEAN.replace("10.25", "\x1b[2J"), r"line 2, column 'sales': '\\x1b\[2J' is not a number"),
        (CLEAN.replace("12000", "inf"), "line 3, column 'visits': 'inf' is not a finite number"),
        (CLEAN.replace("12000", "12_000"), "line 3, column 'visits'"),
        (CLEAN.replace("12000", "12 kg"), "line 3, column 'visits'.*unit"),
        (CLEAN.replace("02-20", "02-30"), "line 5, column 'day': '2024-02-30' is not a date"),
        (CLEAN.replace("dark blue", "dark, blue"), "line 3 has 7 cells"),
        (CLEAN.replace("dark blue,", ""), "line 3 has 5 cells"),
        (CLEAN.replace("10.25", '"10.25'), "line 2: a quotation mark"),
        (CLEAN.replace("10.25", '"10.25').replace("grün", '"grün"'), "line 2: a quotation mark"),
        (CLEAN.replace("5,\n", '5,"7\n'), "line 5: a quotation mark"),
        (CLEAN.replace("NA", ""), "line 3, column 'shop': the task is empty"),
        ("shop,d,sales\na,01/02/2024,1\n", "line 2, column 'd'.*--dates"),
        ("shop;x;sales\na;1.234;1\n", "line 2, column 'x'.*--decimal"),
        ("shop,x,sales\na,1,yes\na,2,no\na,3,yes\na,4,no\na,5,maybe\n", "line 6, column 'sales': 'maybe'"),
        ("x,sales\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"PK\x03\x04 cut short", "damaged"),
        (bytes(range(256)) * 4, "not text"),
        ('[{"a": 1}]', "JSON"),
    ],
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(TableError, match=message):
        load(tmp_path, content)


def test_missing_file(tmp_path):
    with pytest.raises(TableError, match="no such file"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_COLUMNS", "MAX_LEVELS", "MAX_FEATURES", "MAX_CELLS"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(TableError, match="limit"):
        load(tmp_path, CLEAN)
