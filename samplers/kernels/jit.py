"""The project's Numba decorators, and the disk cache behind them.

Numba's own cache misses a change to a callee in another file, fails at import where nothing is writable, and lets
two processes give two signatures the same file. This one stamps an entry with every source file that the kernel can
reach, looks for its folder on first use, and names each file after its signature.
"""

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize, types

# No "nnan" or "ninf", which remove tests for NaN and inf; no "reassoc", which lets inlining change the bits.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}
_PACKAGES = ("samplers", "ewa", "dcml_bridge")


def kernel(function: Callable[..., Any], *, allocates: bool = True) -> Any:
    """Compile on first use, release the GIL, and keep the result on disk where that is possible."""
    dispatcher = numba.njit(nogil=True, _nrt=allocates, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def lean_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that makes and returns no arrays, and so pays for no atomic reference counts in a hot loop."""
    return kernel(function, allocates=False)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a helper into the kernels that call it. Like a lean kernel, it may not make or return arrays."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(
        function
    )


def specialise(stub: Callable[..., Any]) -> Any:
    """Give `stub` a compiled body that is chosen by the types of its arguments, under the rules of `inline`."""
    return numba.extending.overload(stub, jit_options={"forceinline": True, "_nrt": False, **_OPTIONS}, strict=False)


@cache
def _source_stamp(module: str) -> str:
    """A hash of the module, of the project modules whose functions it can reach, and of this sub-package."""
    seen: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in seen:
            seen.add(name)
            homes = [getattr(value, "__module__", None) for value in vars(sys.modules[name]).values()]
            waiting += [home for home in homes if isinstance(home, str) and home.partition(".")[0] in _PACKAGES]
    files = {Path(str(sys.modules[name].__file__)) for name in seen} | set(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


def _describe(kind: Any) -> str:
    """A type's name, with the field names that Numba leaves out of a named tuple's."""
    if isinstance(kind, types.BaseTuple):
        return f"{getattr(kind, 'instance_class', '')}{getattr(kind, 'fields', '')}{[_describe(t) for t in kind]}"
    return str(kind)


class _DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _entry(self, signature: Any, codegen: Any) -> tuple[Any, Path, bytes]:
        store = caching.CompileResultCacheImpl(self._function)
        arguments = tuple(getattr(signature, "args", signature))
        key = repr(([_describe(kind) for kind in arguments], codegen.magic_tuple(), sys.version, numba.__version__))
        name = f"{self._function.__module__}.{self._function.__name__}.{hashlib.sha256(key.encode()).hexdigest()[:20]}"
        stamp = _source_stamp(self._function.__module__).encode()
        return store, Path(store.locator.get_cache_path(), name + ".nbc"), stamp

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        with suppress(Exception):  # an absent, unreadable or damaged entry only means compiling again
            store, path, stamp = self._entry(sig, target_context.codegen())
            content = path.read_bytes()
            if content.startswith(stamp):
                return store.rebuild(target_context, pickle.loads(content[len(stamp) :]))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError, RuntimeError, pickle.PicklingError):  # RuntimeError: no folder is writable
            store, path, stamp = self._entry(sig, cres.codegen)
            if store.check_cachable(cres):
                draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
                try:
                    draft.write_bytes(stamp + serialize.dumps(store.reduce(cres)))
                    os.replace(draft, path)
                finally:
                    draft.unlink(missing_ok=True)
