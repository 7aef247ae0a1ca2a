"""What a function reads besides its arguments: its closure, defaults and globals, and all that those hold.

JAX freezes these values when it traces a function. A digest of them shows when it must be traced again.
"""

import gc
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_PLAIN = (bool, int, float, complex, str, bytes, np.generic)


def reachable(root: Any, ends: tuple[type, ...]) -> Iterator[Any]:
    """The objects that `root` can read, in a fixed order.

    Libraries' globals count as constant; `ends` are not entered.
    """
    own_package = _package(root)
    waiting = [root]
    seen = {}
    while waiting:
        value = waiting.pop()
        yield value
        if id(value) not in seen and not isinstance(value, (*_PLAIN, *ends)):
            seen[id(value)] = value  # kept alive, so that no other object gets its id
            waiting += _parts(value, own_package)


def digest(values: Iterator[Any]) -> bytes:
    """Of the numbers, texts and arrays among these values, and of the kinds of the others."""
    summary = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            summary.update(f"{value.dtype}{value.shape}".encode())
            summary.update(value.tobytes())
        elif isinstance(value, (*_PLAIN, CodeType, ModuleType, type, range, np.ufunc)):
            summary.update(ascii(value).encode())
        else:
            summary.update(type(value).__qualname__.encode())
    return summary.digest()


def _parts(value: Any, own_package: str) -> list[Any]:
    if isinstance(value, FunctionType):
        read = _globals_read(value, own_package) if _is_users(value, own_package) else []
        return [value.__code__, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value), *read]
    if isinstance(value, type):
        return list(vars(value).values()) if _is_users(value, own_package) else []
    if isinstance(value, np.ndarray):
        return value.ravel().tolist() if value.dtype.hasobject else []
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, ModuleType | CodeType) or _package(type(value)) == "samplers":
        return []
    if callable(value) and hasattr(value, "__wrapped__") and not hasattr(value, "__self__"):
        return [value.__wrapped__]  # and not the caches of a wrapper such as `jax.jit`
    return gc.get_referents(value)


def _globals_read(function: FunctionType, own_package: str) -> list[Any]:
    """Those that its code names, and the attributes that it names of the user's own modules."""
    names = sorted(_names(function.__code__))
    spaces = [function.__globals__]
    found = []
    for space in spaces:
        for value in (space[name] for name in names if name in space):
            found.append(value)
            is_users_module = isinstance(value, ModuleType) and _is_users(value, own_package)
            if is_users_module and not any(vars(value) is known for known in spaces):
                spaces.append(vars(value))
    return found


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _module_name(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", ""))


def _package(value: Any) -> str:
    return _module_name(value).partition(".")[0]


def _is_users(value: Any, own_package: str) -> bool:
    """Whether a function, class or module is in the loss's own package, or in none that is installed."""
    if _package(value) in sys.stdlib_module_names or _package(value) in ("jax", "numpy", "samplers"):
        return False
    file = getattr(sys.modules.get(_module_name(value)), "__file__", None) or ""
    return _package(value) == own_package or not file.startswith(_LIBRARY_FOLDERS)
