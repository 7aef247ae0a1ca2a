"""Compiling for the lanes. Importing this teaches Numba their operations, which slows all later typing a little."""

import hashlib
import warnings
from typing import Any

import numba
from numba.core import caching, types

from samplers._numba.cache import DiskCache, source_stamp
from samplers._numba.compilers import KernelCompiler
from samplers._numba.vectorising.arrays import as_vector
from samplers._numba.vectorising.numbers import NUMBER, PARTED
from samplers._numba.vectorising.safety import copy_for_lanes, is_safe_type

_BLOCK = types.float64[:, ::1]


class _UsersCache(DiskCache):
    """For a function with `cache=True`. An entry is a file of its own, and holds while the function's code does."""

    def __init__(self, function: Any, code: Any) -> None:
        super().__init__(function.py_func)
        self._numbas = function._cache
        self._code = code

    def _variant(self, codegen: Any) -> Any:
        return self._function.__code__.co_firstlineno, self._numbas._index_key(None, codegen)

    def _own_stamp(self) -> str:
        # Comments and inferred attributes differ between code that was just compiled and the same code from the disk.
        lines = _llvm_text(self._code).splitlines()
        body = "\n".join(line for line in lines if not line.startswith((";", "attributes #")))
        return hashlib.sha256(body.encode()).hexdigest() + source_stamp(__name__)


def vectorise(function: Any, code: Any, data: Any) -> Any | None:
    """What Numba compiles for the lanes, or None if that is not known to be safe. `code` is the function's own.

    It takes a block (d, LANES) and data of this Numba type. If `data` is None, it takes two vectors of lanes instead.
    """
    if data is not None and not is_safe_type(data):
        return None
    signature = (NUMBER, NUMBER) if data is None else (_BLOCK, data)
    is_cached = isinstance(function._cache, caching.FunctionCache)
    cache = _UsersCache(function, code) if is_cached else caching.NullCache()
    result = cache.load_overload(signature, function.targetctx)
    if result is None and (result := _compiled(function, data, signature)) is not None:
        cache.save_overload(signature, result)
    return result


def may_branch(code: Any) -> bool:
    """Whether vectorised code has a branch at which the lanes can part."""
    return PARTED in _llvm_text(code)


def _llvm_text(code: Any) -> str:
    return str(code.library._get_module_for_linking())


def _entry(vectorised: Any, data: Any) -> Any:
    if data is None:
        return lambda prediction, y: vectorised(prediction, y)
    if data == types.none:
        return lambda block, data: vectorised(as_vector(block))
    return lambda block, data: vectorised(as_vector(block), data)


def _compiled(function: Any, data: Any, arguments: tuple[Any, ...]) -> Any | None:
    compile_entry = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, pipeline_class=KernelCompiler)
    try:
        with warnings.catch_warnings(action="ignore"):  # the user has had them for the function itself
            dispatcher = compile_entry(_entry(copy_for_lanes(function), data))
            dispatcher.compile(NUMBER(*arguments))
    except Exception:  # it is unsafe, or needs an operation that the lanes lack, on which Numba fails in many ways
        return None
    result = dispatcher.overloads[arguments]
    leaks = may_branch(result) and "NRT_MemInfo_alloc" in _llvm_text(result)  # an exception frees no array
    return None if leaks else result
