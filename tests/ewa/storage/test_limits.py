"""A model file cannot ask for much more memory than its size, and an honest one always opens."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from samplers.storage.archive import read_model, write_model
from samplers.storage.errors import ModelFileError
from samplers.storage.members import MODEL_ALLOWANCE
from tests.memory import taking_under

MIB = 2**20


def manifest(state):
    return json.dumps({"format": 2, "kind": "State", "state": state}).encode()


def state_of(path):
    return read_model(path, {"State": dict})


def packed(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def assert_refused(path, cause, mebibytes=5):
    with taking_under(mebibytes), pytest.raises(ModelFileError, match=cause):
        state_of(path)


def test_a_manifest_counts_by_what_parsing_it_takes(tmp_path):
    content = manifest({"a": [{}] * MIB})
    assert len(content) < MODEL_ALLOWANCE / 10
    assert_refused(packed(tmp_path / "m", {"model.json": content}), "over the limit.*without compression")


def test_members_count_together(tmp_path):
    write_model(tmp_path / "m", "State", {str(k): np.zeros(MIB, np.int8) for k in range(80)})
    assert_refused(packed(tmp_path / "packed", members_of(tmp_path / "m")), "over the limit")


def test_one_member_that_is_named_many_times(tmp_path):
    write_model(tmp_path / "m", "State", {"a": np.zeros(MIB, np.int8)})
    members = members_of(tmp_path / "m")
    members["model.json"] = manifest({"a": [json.loads(members["model.json"])["state"]["a"]] * 500})
    assert_refused(packed(tmp_path / "packed", members), "over the limit", 70)


def test_a_member_that_is_longer_than_it_states(tmp_path):
    content = manifest({})
    with zipfile.ZipFile(tmp_path / "m", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", content + b" " * 50 * MIB)
        stated = archive.getinfo("model.json")
        stated.file_size, stated.CRC = len(content), zipfile.crc32(content)
    assert_refused(tmp_path / "m", "damaged")


def test_a_method_whose_blocks_have_no_bound(tmp_path):
    assert_refused(packed(tmp_path / "m", {"model.json": manifest({})}, zipfile.ZIP_BZIP2), "another method")


def test_a_fraction_with_an_exponent(tmp_path):
    assert_refused(packed(tmp_path / "m", {"model.json": manifest({"a": {"$fraction": "1e99999"}})}), "damaged")


def test_what_was_saved_opens_at_any_size(tmp_path, monkeypatch):
    monkeypatch.setattr("samplers.storage.members.MODEL_ALLOWANCE", 0)
    for state in ({"labels": [0] * 20_000}, {"X": np.zeros(MIB)}):
        write_model(tmp_path / "m", "State", state)
        np.testing.assert_equal(state_of(tmp_path / "m"), state)


@pytest.mark.parametrize("name", ["run", "dcml"])
def test_a_model_that_was_zipped_again(name, tmp_path):
    path = Path(__file__).with_name("format_1") / f"{name}.ewa"
    builders = {"DCML": dict, "SingleIndexRegressor": dict}
    np.testing.assert_equal(read_model(packed(tmp_path / "m", members_of(path)), builders), read_model(path, builders))
