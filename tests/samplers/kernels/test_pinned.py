"""A pinned value reaches a kernel whole, and lives for as long as its bytes do."""

import gc
import weakref
from typing import NamedTuple

import numpy as np

from samplers._numba.jit import lean_kernel
from samplers._numba.native import address_for, type_of
from samplers._numba.pinned import pinned, pointer_to, value_at
from samplers._numba.pointers import address_of_array, call_at


class Mixed(NamedTuple):
    is_on: bool  # which takes one bit in a register, and a byte in memory
    factor: float
    inner: tuple[np.ndarray, int]
    out: np.ndarray


@lean_kernel
def _scale(pointer):
    value = value_at(pointer)
    table, row = value.inner
    for j in range(len(value.out)):
        value.out[j] = value.factor * table[row, j] if value.is_on else -1.0


@lean_kernel
def _call(kernel, memory):
    call_at(kernel, (address_of_array(memory),))


def test_a_kernel_reads_every_field_and_works_on_the_arrays_themselves():
    table = np.zeros((3, 4), np.float32)
    for is_on, expected in ((True, [10.0, 12.5, 15.0, 17.5]), (False, [-1.0] * 4)):
        value = Mixed(is_on, 2.5, (table, 1), np.zeros(4))
        memory = pinned(value, type_of(value))
        table[:] = np.arange(12).reshape(3, 4)
        _call(address_for(_scale, pointer_to(type_of(value))), memory)
        assert value.out.tolist() == expected


def test_the_bytes_keep_the_arrays_alive_and_no_longer():
    value = Mixed(True, 1.0, (np.zeros((3, 4), np.float32), 0), np.zeros(4))
    memory = pinned(value, type_of(value))
    watched = weakref.ref(value.out)
    del value
    gc.collect()
    assert watched() is not None
    del memory
    assert watched() is None
