"""Compiling for the lanes. Importing this teaches Numba their operations, which slows all later typing a little."""

import warnings
from typing import Any

import numba
from numba.core import caching, types

from samplers.kernels.cache import DiskCache, source_stamp
from samplers.kernels.compilers import KernelCompiler
from samplers.vectorising.arrays import as_vector
from samplers.vectorising.numbers import NUMBER, OPTIONS, PARTED

_BLOCK = types.float64[:, ::1]


class _UsersCache(DiskCache):
    """For a function with `cache=True`. An entry lies beside Numba's own, and goes stale when that one does."""

    def __init__(self, function: Any) -> None:
        super().__init__(function.py_func)
        self._numbas = function._cache

    def _variant(self, codegen: Any) -> Any:
        return self._function.__code__.co_firstlineno, self._numbas._index_key(None, codegen)

    def _own_stamp(self) -> str:
        return repr(self._numbas._impl.locator.get_source_stamp()) + source_stamp(__name__)


def vectorise(function: Any, data: Any) -> Any | None:
    """What Numba compiles, or None if the function cannot be vectorised.

    It takes a block (d, LANES) and data of this Numba type. If `data` is None, it takes two vectors of lanes instead.
    """
    signature = (NUMBER, NUMBER) if data is None else (_BLOCK, data)
    cache = _UsersCache(function) if isinstance(function._cache, caching.FunctionCache) else caching.NullCache()
    result = cache.load_overload(signature, function.targetctx)
    if result is None and (result := _compiled(_entry(function, data), *signature)) is not None:
        cache.save_overload(signature, result)
    return result


def _entry(function: Any, data: Any) -> Any:
    vectorised = numba.njit(**OPTIONS, boundscheck=function.targetoptions.get("boundscheck"))(function.py_func)
    if data is None:
        return lambda prediction, y: vectorised(prediction, y)
    if data == types.none:
        return lambda block, data: vectorised(as_vector(block))
    return lambda block, data: vectorised(as_vector(block), data)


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
