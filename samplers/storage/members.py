"""The members of a model file, read within a limit on their unpacked size."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from samplers.storage.errors import ModelFileError
from samplers.storage.zips import check_stated_sizes, unpacked_size

MAX_MODEL_EXPANSION = 100  # times the file's size, which leaves room for parsing a manifest that fills the file
MODEL_ALLOWANCE = 64 * 1024**2  # on top of that, for a small model of very regular rows that was zipped again
MANIFEST = "model.json"
_PARSING_COST = 50  # bytes of memory for a byte of JSON at worst: "{}," becomes two dicts of 64 bytes, each in a list


class Members:
    """Reads a model file's manifest and arrays, and refuses the file before they take more memory than it may ask for.

    The limit grows with the file. `write_model` packs nothing, so what it wrote is within the limit at any size.
    """

    def __init__(self, path: str | Path, archive: zipfile.ZipFile, file_size: int) -> None:
        self._path = path
        self._archive = archive
        self._limit = MODEL_ALLOWANCE + MAX_MODEL_EXPANSION * file_size
        self._used = _PARSING_COST * archive.getinfo(MANIFEST).file_size
        self._check(self._used + unpacked_size(archive))
        check_stated_sizes(archive)

    def manifest(self) -> Any:
        return json.loads(self._archive.read(MANIFEST))

    def array(self, name: str) -> np.ndarray:
        """One .npy member. No memory is asked for on the word of its header alone."""
        size = self._archive.getinfo(name).file_size
        self._used += size  # on each read, since a manifest could name one member any number of times
        self._check(self._used)
        npy = np.lib.format
        with self._archive.open(name) as stream:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
            if math.prod(shape) * dtype.itemsize != size - stream.tell():
                raise ValueError(f"{name} does not hold the {shape} values that it declares")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)

    def _check(self, needed: int) -> None:
        if needed > self._limit:
            raise ModelFileError(
                f"{self._path} would take {needed / 2**20:,.0f} MiB to unpack and parse, which is over the limit of "
                f"{self._limit / 2**20:,.0f} MiB for a file of its size. If you trust it, unzip it and zip it again "
                "without compression"
            )
