"""The project's Numba decorators.

A kernel that Python calls fills its arguments, and returns numbers at most. To hand back an array or a named tuple,
Numba calls into Python, and a Ctrl-C that is waiting there ends in a `SystemError` or a segmentation fault.
"""

from collections.abc import Callable
from typing import Any, get_args

import numba

from samplers._numba.cache import DiskCache, source_stamp
from samplers._numba.compilers import HelperCompiler, KernelCompiler
from samplers._numba.interrupts import uncollected, uninterrupted

_OPTIONS: dict[str, Any] = {
    # No "nnan" or "ninf", which remove tests for NaN and inf; no "reassoc", which lets inlining change the bits.
    "fastmath": {"contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INLINE: dict[str, Any] = {
    **_OPTIONS,
    "forceinline": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
    "pipeline_class": HelperCompiler,
}

Function = Callable[..., Any]


class _Disabled:
    """Stands for a kernel while Numba's compiler is switched off. Lanes exist in compiled code only."""

    def __init__(self, function: Function) -> None:
        self.py_func = function

    def __call__(self, *arguments: Any) -> None:
        raise RuntimeError("ewa-engine's kernels must be compiled, and NUMBA_DISABLE_JIT is set. Unset it to run this")

    compile = __call__


def _cached(function: Function, *, allocates: bool, variant: Any = None) -> Any:
    if numba.config.DISABLE_JIT:
        return _Disabled(function)
    source_stamp(function.__module__)
    dispatcher = numba.njit(nogil=True, _nrt=allocates, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    dispatcher._cache = DiskCache(function, variant)
    dispatcher.compile = uninterrupted(uncollected(dispatcher.compile))
    return dispatcher


def _check_result(function: Function) -> None:
    result = function.__annotations__.get("return")
    if not set(get_args(result) or [result]) <= {None, bool, int, float}:
        raise TypeError(f"the kernel {function.__name__} must fill its arguments, and return numbers at most")


def kernel(function: Function) -> Any:
    """Compile on first use, release the GIL, and keep the result on disk where that is possible."""
    _check_result(function)
    return _cached(function, allocates=True)


def kernel_for(function: Function, types: tuple[Any, ...]) -> Any:
    """As `kernel`, for a closure that was made for these Numba types. Each has its own entry on disk."""
    _check_result(function)
    return _cached(function, allocates=True, variant=list(map(str, types)))


def lean_kernel(function: Function) -> Any:
    """A kernel that makes no arrays, and so pays for no atomic reference counts in a hot loop."""
    _check_result(function)
    return _cached(function, allocates=False)


def array_function(function: Function) -> Any:
    """A compiled function that returns arrays, such as a gradient. Only compiled code may call it."""
    return _cached(function, allocates=True)


def inline(function: Function) -> Any:
    """Compile a helper into the kernels that call it. It may not make or return arrays."""
    source_stamp(function.__module__)
    return numba.njit(**_INLINE)(function)


def subroutine(function: Function) -> Any:
    """As `inline`, for a helper that is long or has many callers. LLVM decides whether to inline it."""
    source_stamp(function.__module__)
    return numba.njit(**_INLINE | {"forceinline": False})(function)


def allocating(function: Function) -> Any:
    """As `subroutine`, for a helper that counts references, and so may make arrays.

    If it returns one, only a `kernel` or another of these may call it.
    """
    source_stamp(function.__module__)
    return numba.njit(**_INLINE | {"forceinline": False, "_nrt": True})(function)


def specialise(stub: Function) -> Any:
    """Give `stub` a compiled body that is chosen by the types of its arguments, under the rules of `inline`."""
    source_stamp(stub.__module__)
    return numba.extending.overload(stub, jit_options=_INLINE, strict=False)


def overloaded(stub: Function, *, allocates: bool = True) -> Any:
    """As `specialise`, for a function that Python calls too, and whose compiled body may call a user's function."""
    source_stamp(stub.__module__)
    return numba.extending.overload(stub, jit_options={"_nrt": allocates}, strict=False)


_BODIES: dict[tuple[Function, type], Function] = {}


def dispatched(stub: Function) -> Any:
    """One function of an interface between kernels. The class of its first argument, a named tuple, picks the body.

    Each class gives its own with `implements`. The choice is made when the caller is compiled, and costs nothing.
    """
    specialise(stub)(lambda first, *others: _BODIES.get((stub, first.instance_class)))
    return stub


def implements(stub: Function, *classes: type) -> Callable[[Function], Function]:
    """The body of a dispatched function for these classes."""

    def register(body: Function) -> Function:
        source_stamp(body.__module__)
        _BODIES.update({(stub, kind): body for kind in classes})
        return body

    return register
