"""A file whose arrays do not fit together is refused, and never read past an array's end."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import ewa

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).with_name("format_1")


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, content):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("name", ["regressor", "classifier", "ewall"])
@pytest.mark.parametrize("version", [1, 4])
def test_any_shortened_array(name, version, tmp_path):
    path = FOLDER / f"{name}.ewa"
    if version == 4:
        ewa.load(path).save(path := tmp_path / "whole")
    content = members(path)
    assert json.loads(content["model.json"])["format"] == version
    for member in set(content) - {"model.json"}:
        array, stream = np.load(io.BytesIO(content[member])), io.BytesIO()
        if array.size:
            np.save(stream, array[:-1])
            with pytest.raises(ValueError, match="damaged"):
                ewa.load(write(tmp_path / "short", content | {member: stream.getvalue()}))


def test_an_array_that_declares_a_huge_size(tmp_path):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**13, 3)})
    with pytest.raises(ValueError, match="damaged"):
        ewa.load(write(tmp_path / "huge", members(FOLDER / "regressor.ewa") | {"0.npy": stream.getvalue()}))
