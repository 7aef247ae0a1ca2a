"""Compiling for the lanes. Importing this teaches Numba their operations, which slows all later typing a little."""

import warnings
from typing import Any

import numba
from numba.core import types

from samplers.kernels.compilers import KernelCompiler
from samplers.vectorising.arrays import as_vector
from samplers.vectorising.numbers import NUMBER, OPTIONS, PARTED

_BLOCK = types.float64[:, ::1]


def vectorise(function: Any, data: Any) -> Any | None:
    """What Numba compiles, or None if the function cannot be vectorised.

    It takes a block (d, LANES) and data of this Numba type. If `data` is None, it takes two vectors of lanes instead.
    """
    vectorised = numba.njit(**OPTIONS, boundscheck=function.targetoptions.get("boundscheck"))(function.py_func)
    if data is None:
        return _compiled(lambda prediction, y: vectorised(prediction, y), NUMBER, NUMBER)
    if data == types.none:
        return _compiled(lambda block, data: vectorised(as_vector(block)), _BLOCK, data)
    return _compiled(lambda block, data: vectorised(as_vector(block), data), _BLOCK, data)


def _compiled(entry: Any, *arguments: Any) -> Any | None:
    dispatcher = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)(entry)
    try:
        with warnings.catch_warnings(action="ignore"):  # the user has had them for the function itself
            dispatcher.compile(NUMBER(*arguments))
    except Exception:  # Numba's own implementations fail on lanes in many ways
        return None
    result = dispatcher.overloads[arguments]
    code = result.library.get_llvm_str()
    leaks = PARTED in code and "NRT_MemInfo_alloc" in code  # Numba frees nothing on its way out of an exception
    return None if leaks else result
