"""The disk cache of compiled kernels.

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

_PACKAGES = ("samplers", "ewa", "dcml_bridge")


@cache
def _file_hash(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


@cache
def source_stamp(module: str) -> str:
    """A hash of the module, of the project modules whose functions it can reach, and of this sub-package.

    The decorators ask for it while the module is being imported, so it stands for the code that runs, whatever
    happens to the files afterwards.
    """
    reached: set[str] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            homes = {getattr(value, "__module__", None) for value in list(vars(sys.modules[name]).values())}
            waiting += [home for home in homes if _is_ours(home)]  # type: ignore[misc]
    files = {Path(str(sys.modules[name].__file__)) for name in reached} | _toolkit_files()
    return hashlib.sha256(b"".join(map(_file_hash, sorted(files)))).hexdigest()


@cache
def _toolkit_files() -> set[Path]:
    return set(Path(__file__).parent.glob("*.py"))


def _is_ours(module: Any) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _PACKAGES


def _named_tuples(kind: Any) -> list[type]:
    """The classes of the named tuples in a type. Numba leaves their fields out of the type's name."""
    if isinstance(kind, types.CPointer):
        return _named_tuples(kind.dtype)
    if not isinstance(kind, types.BaseTuple):
        return []
    own = [kind.instance_class] if isinstance(kind, types.BaseNamedTuple) else []
    return own + [inner for item in kind for inner in _named_tuples(item)]


class DiskCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any], variant: Any = None) -> None:
        self._function = function
        self._given_variant = variant

    def _entry(self, signature: Any, codegen: Any) -> tuple[Any, Path, bytes]:
        """Numba's serialiser, the entry's file, and the stamp that the file must start with."""
        store = caching.CompileResultCacheImpl(self._function)
        arguments = tuple(getattr(signature, "args", signature))
        classes = [found for kind in arguments for found in _named_tuples(kind)]
        layouts = [(found, found._fields) for found in classes]  # type: ignore[attr-defined]
        machine = codegen.magic_tuple(), sys.version, numba.__version__
        key = repr((list(map(str, arguments)), layouts, machine, self._variant(codegen)))
        name = f"{self._function.__module__}.{self._function.__name__}.{hashlib.sha256(key.encode()).hexdigest()[:20]}"
        # An argument's class picks the body of a dispatched function, which lies in that class's module.
        modules = {found.__module__ for found in classes if _is_ours(found.__module__)}
        stamps = self._own_stamp() + "".join(map(source_stamp, sorted(modules)))
        return store, Path(store.locator.get_cache_path(), name + ".nbc"), hashlib.sha256(stamps.encode()).digest()

    def _variant(self, codegen: Any) -> Any:
        """What tells apart the functions of one name in one module."""
        return self._given_variant

    def _own_stamp(self) -> str:
        return source_stamp(self._function.__module__)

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
