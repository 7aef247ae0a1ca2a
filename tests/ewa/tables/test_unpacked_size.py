"""A small file that unpacks past a limit is refused without the memory being taken."""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ewa import limits
from ewa.tables import TableError, read_table
from tests.memory import taking_under

MIB = 2**20
LONG_TEXT = "x" * MIB


def repeated(value, rows, kind=None):
    """A column of one value, which takes no memory here."""
    return pa.chunked_array([pa.array([value] * 10, kind)] * (rows // 10))


def write_parquet(path, cells, **options):
    table = pa.table({"x": cells, "y": np.arange(len(cells))})
    pq.write_table(table, path, compression="zstd", write_statistics=False, **options)
    return path


DELTA = {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}, "data_page_size": 2**30}
ONE_PAGE = {"dictionary_pagesize_limit": 2**30}
EXPANDING = {
    "dictionary": (repeated(LONG_TEXT, 300), ONE_PAGE),
    "row groups": (repeated(LONG_TEXT[:100_000], 3000), {"row_group_size": 500}),
    "categorical": (pa.DictionaryArray.from_arrays(np.zeros(300, np.int32), [LONG_TEXT]), ONE_PAGE),
    "delta": (repeated(LONG_TEXT, 300), DELTA),
    "fixed width": (repeated(LONG_TEXT.encode(), 300, pa.binary(MIB)), ONE_PAGE),
    "runs of numbers": (pa.chunked_array([np.zeros(MIB)] * 16), {}),
}


def outcome_and_arrows_peak(path, run_python):
    script = f"""
import json, pyarrow
from ewa import limits
from ewa.tables import TableError, read_table
limits.MAX_BYTES = 200 * 2**20
try:
    outcome = read_table({str(path)!r}).warnings[0]
except TableError as error:
    outcome = str(error)
print(json.dumps([outcome, pyarrow.default_memory_pool().max_memory()]))
"""
    return json.loads(run_python("-c", script))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPANDING)
def test_parquet_cells_count_as_they_are_in_memory(name, tmp_path, run_python):
    cells, options = EXPANDING[name]
    path = write_parquet(tmp_path / "t.parquet", cells, **options)
    outcome, peak = outcome_and_arrows_peak(path, run_python)
    assert "unpacked, is over the limit" in outcome and peak < 100 * MIB


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(pa, "json_"), reason="this pyarrow has no JSON type")
def test_parquet_text_under_an_extension_type(tmp_path, run_python):
    path = write_parquet(tmp_path / "t.parquet", repeated(LONG_TEXT, 300, pa.json_()), **ONE_PAGE)
    outcome, peak = outcome_and_arrows_peak(path, run_python)
    assert "unpacked, is over the limit" in outcome and peak < 100 * MIB


@pytest.mark.slow
def test_a_nested_parquet_column_is_left_out_unread(tmp_path, run_python):
    path = write_parquet(tmp_path / "t.parquet", repeated([0] * 100_000, 400))
    outcome, peak = outcome_and_arrows_peak(path, run_python)
    assert "'x' holds list" in outcome and peak < 10 * MIB


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
def test_parquet_text_just_within_the_limit_is_read(encoding, kind, tmp_path, monkeypatch):
    texts = ["a" * 1000, None, "b" * 1000] * 10
    columns = [[{"x": 1, "z": [2]}] * 30, pa.array(texts, kind), range(30), pa.nulls(30, pa.string())]
    options = {"use_dictionary": False, "column_encoding": {"x": encoding}} if encoding else {}
    stored = pa.table(columns, names=["nested", "x", "nested.x", "none"])
    pq.write_table(stored, tmp_path / "t.parquet", write_statistics=False, **options)
    monkeypatch.setattr(limits, "MAX_BYTES", 22_000)
    table = read_table(tmp_path / "t.parquet")
    assert table.columns == ["x", "nested.x", "none"]
    assert table.frame["x"].fillna("").tolist() == [text or "" for text in texts]
    monkeypatch.setattr(limits, "MAX_BYTES", 19_000)
    with pytest.raises(TableError, match="unpacked, is over the limit"):
        read_table(tmp_path / "t.parquet")


NAMESPACE = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
STRINGS_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
HEADER = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
ROW = '<row><c t="s"><v>2</v></c><c><v>1</v></c></row>'


def workbook(path, rows=ROW, text="shop", more_strings="", styles="", prolog=""):
    """With a header, and `text` as the shared string that `ROW` refers to."""
    pytest.importorskip("openpyxl").Workbook().save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    override = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{STRINGS_TYPE}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", override)
    strings = "".join(f"<si><t>{one}</t></si>" for one in ("x", "y", text))
    parts["xl/sharedStrings.xml"] = f"{prolog}<sst {NAMESPACE}>{strings}{more_strings}</sst>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {NAMESPACE}><sheetData>{HEADER}{rows}</sheetData></worksheet>"
    parts["xl/styles.xml"] = parts["xl/styles.xml"].replace("</cellXfs>", f"{styles}</cellXfs>")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 50 * MIB)
    monkeypatch.setattr(limits, "MAX_CELLS", 2_000_000)
    for name in ("MAX_SHEET_ROWS", "MAX_STREAMED_PART_ELEMENTS", "MAX_WHOLE_PART_ELEMENTS"):
        monkeypatch.setattr(limits, name, 5000)


WORKBOOKS = {
    "a shared string": ({"rows": ROW * 3000, "text": " " + "x" * 32_000}, "unpacked, is over the limit"),
    "a far column": ({"rows": '<row><c r="XFD1"><v>1</v></c></row>' * 200}, "limit of 2,000,000 cells"),
    "a far row": ({"rows": '<row r="999999999"><c><v>1</v></c></row>'}, "limit of 5,000 rows"),
    "one long row": ({"rows": f"<row>{'<c/>' * 200_000}</row>"}, "sheet1.xml is over the limit"),
    "unused strings": ({"more_strings": "<si/>" * 200_000}, "sharedStrings.xml is over the limit"),
    "styles": ({"styles": f"<row>{'<xf/>' * 1000}</row>" * 200}, "styles.xml is over the limit"),
    "entities": ({"prolog": '<!DOCTYPE sst [<!ENTITY a "aaaa">]>', "text": "&a;"}, "document type"),
}


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize("name", WORKBOOKS)
def test_workbooks_past_a_limit(name, tmp_path):
    parts, cause = WORKBOOKS[name]
    path = workbook(tmp_path / "t.xlsx", **parts)
    with taking_under(20), pytest.raises(TableError, match=cause):  # reading any file takes one block of 16 MiB
        read_table(path)


@pytest.mark.usefixtures("small_limits")
def test_the_cells_of_rows_that_were_read_count_as_no_elements(tmp_path):
    table = read_table(workbook(tmp_path / "t.xlsx", ROW * 3000))
    assert table.frame.to_numpy().tolist() == [["shop", 1]] * 3000


def test_a_workbook_part_that_is_longer_than_it_states(tmp_path):
    with zipfile.ZipFile(workbook(tmp_path / "t.xlsx"), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("docProps/custom.xml", bytes(50 * MIB))
        stated = archive.getinfo("docProps/custom.xml")
        stated.file_size, stated.CRC = 1, zipfile.crc32(bytes(1))
    with taking_under(20), pytest.raises(TableError, match="damaged"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.usefixtures("small_limits")
def test_short_rows_of_text_are_counted_before_they_are_padded(tmp_path):
    header = "x,y" + "," * 10_000 + "\n"
    (tmp_path / "t.csv").write_text(header + "1,2\n" * 1000)
    with taking_under(20), pytest.raises(TableError, match="limit of 2,000,000 cells"):
        read_table(tmp_path / "t.csv")
    (tmp_path / "t.csv").write_text("x,y" + "," * 100 + "\n1,2\n3,4\n")
    assert read_table(tmp_path / "t.csv").frame.to_numpy().tolist() == [["1", "2"], ["3", "4"]]
