"""Calling a Numba function by its address, so that one compiled kernel serves every function of a signature."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numba
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils, errors, event, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.experimental.function_type import FunctionModel
from numba.extending import NativeValue, intrinsic, register_model, unbox

from samplers._numba.interrupts import uninterrupted
from samplers._numba.pointers import call_address

NONE = types.none
INTEGER = types.int64
REAL = types.float64
POINT = REAL[::1]
POINTS = REAL[:, ::1]
BLOCKS = REAL[:, :, ::1]
STRIDED_POINT = REAL[:]
_REMEMBERED = 256  # compiled functions; forgetting one only means looking it up again
_types: dict[Any, Any] = {}
_kept: dict[int, Any] = {}  # compiled code by its address, which must stay valid even after `recompile()`


class _AddressType(types.FunctionType):
    """A first-class function that is passed as its address. Numba's own looks the address up on each call, in 70 us."""


register_model(_AddressType)(FunctionModel)


@unbox(_AddressType)
def _unbox_address(kind: Any, address: Any, c: Any) -> Any:
    function = cgutils.create_struct_proxy(kind)(c.context, c.builder)
    function.jit_addr = c.pyapi.long_as_voidptr(address)  # the convention that lets exceptions through
    return NativeValue(function._getvalue())


def caller(signature: Any) -> Any:
    """`call(address, arguments)` for kernels. It casts the arguments to this signature's."""

    @intrinsic
    def call(_: Any, address: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, own: Any, values: Any) -> Any:
            return call_address(context, builder, signature, *values)

        return signature.return_type(types.intp, types.Tuple(signature.args)), generate

    return call


def address_of(code: Any) -> int:
    """The address of what Numba compiled for one signature."""
    address = code.library.get_pointer_to_function(code.fndesc.llvm_func_name)
    _kept[address] = code
    return address


def code_at(address: int) -> Any:
    return _kept[address]


class Compiled(NamedTuple):
    """A Numba function on one signature. A kernel takes `address` as an argument of the type `kind`."""

    kind: Any
    address: int
    parallel: bool = False  # whether it starts Numba's own threads

    @property
    def returns_number(self) -> bool:
        return isinstance(self.kind.signature.return_type, types.Number | types.Boolean)

    @property
    def returns_array(self) -> bool:
        return isinstance(self.kind.signature.return_type, types.Array)


def is_jitted(function: Any) -> bool:
    """As Numba's function of this name, which runs an import statement in every call."""
    return isinstance(function, Dispatcher)


def version(function: Any) -> Any:
    """A value that changes when the function is compiled afresh by `recompile()`. None for a Python function."""
    overloads = getattr(function, "overloads", None)
    # An OrderedDict's own iterator hashes each key, which for Numba's types takes 20 us.
    return next(iter(dict.values(overloads))).library if overloads else None


def compiled(function: Any, *arguments: Any) -> Compiled | None:
    """What a call of the Numba function runs on these argument types, or None if only Python can make that call."""
    return _compiled(function, version(function), arguments)


@lru_cache(maxsize=_REMEMBERED)
@uninterrupted
@global_compiler_lock  # each chain's thread asks, and Numba's contexts are not thread-safe
def _compiled(function: Any, _version: Any, arguments: tuple[Any, ...]) -> Compiled | None:
    cpu_target.target_context.refresh()
    found = cpu_target.typing_context.resolve_function_type(numba.typeof(function), arguments, {})
    code = None if found is None else function.overloads.get(tuple(found.args))
    if code is None or code.objectmode or len(found.args) != len(arguments):
        return None
    kind = _AddressType(types.unliteral(found.return_type)(*found.args))
    return Compiled(kind, address_of(code), parallel=_starts_threads(function, set()) or bool(code.reload_init))


def _starts_threads(function: Any, seen: set[Any]) -> bool:
    """Whether a Numba function has `parallel=True`, or names one that has."""
    if not is_jitted(function) or function in seen:
        return False
    seen.add(function)
    names = inspect.getclosurevars(function.py_func)
    callees = [*names.globals.values(), *names.nonlocals.values()]
    return bool(function.targetoptions.get("parallel")) or any(_starts_threads(callee, seen) for callee in callees)


def of_two_numbers(function: Any) -> Compiled | None:
    """The Numba function as one from two float64 to a float64. None if it is written for arrays."""
    try:
        native = compiled(function, REAL, REAL)
    except errors.NumbaError:
        return None
    if native is None or not native.returns_number:
        return None
    if native.kind.signature == REAL(REAL, REAL):
        return native
    return compiled(numba.njit(lambda first, second: 1.0 * numba.float64(function(first, second))), REAL, REAL)


def type_of(value: Any) -> Any:
    """`numba.typeof`, which takes 10 us an array, remembered by the fingerprint that Numba's own dispatch uses."""
    try:
        fingerprint = compute_fingerprint(value), _classes(value)
    except (NotImplementedError, ValueError):  # for a typed list, say, which Numba's dispatch also types the slow way
        return numba.typeof(value)
    if fingerprint not in _types:
        _types[fingerprint] = numba.typeof(value)
    return _types[fingerprint]


def _classes(value: Any) -> Any:
    return type(value), *(_classes(item) for item in (value if isinstance(value, tuple) else ()))


@lru_cache(maxsize=_REMEMBERED)
def entry_point(loop: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel compiled for exactly these types. Dispatch on values would compile it again for each function."""
    return loop.compile(arguments)


@lru_cache(maxsize=_REMEMBERED)
def address_for(kernel: Any, *arguments: Any) -> int:
    """Of a kernel compiled for exactly these types, for `call_at`."""
    kernel.compile(arguments)
    return address_of(kernel.overloads[arguments])


@contextmanager
def on_first_compilation(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` when Numba first starts to compile within the block."""

    class Listener(event.Listener):
        done = False

        def on_start(self, _: Any) -> None:
            if not self.done:
                self.done = True
                action()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
