"""A JAX function of one point, run on many in float64, with the values that a call of it would read now."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import numpy as np

from samplers.calls.closure import digest, reachable
from samplers.calls.function import as_number, call

_BATCH = 64  # points a call, as many as walk in step. JAX compiles anew for each shape, so all calls have this one
_ARRAYS = (np.ndarray, jax.Array)
# The kinds of data that are traced, so that new values need no compilation. Each next entry freezes more of them, for
# a function that needs their values: whole numbers to bound a slice, any number to branch on, arrays to mask with.
_TRACED = ((*_ARRAYS, float, int, np.number, np.bool_), (*_ARRAYS, float, np.floating), _ARRAYS, ())
_UNTRACEABLE = (TypeError, IndexError, ValueError)  # JAX's errors for a value that a trace does not know are of these


class _Compiled(NamedTuple):
    """Functions of a batch of points and the traced data. They keep none of the user's arrays alive."""

    values: Callable[..., Any]
    values_and_gradients: Callable[..., Any] | None  # None if JAX cannot differentiate the function


class JaxFunction:
    """It is compiled once for each shape of the data, and again when something that it closes over has changed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._compiled: dict[Any, _Compiled | None] = {}  # None where tracing failed
        self._closure = b""

    @property
    def is_batched(self) -> bool:
        return any(self._compiled.values())

    def refresh(self) -> None:
        if self._compiled and _digest(self.function) != self._closure:
            self._compiled = {}

    def evaluate(self, points: np.ndarray, data: Any, with_gradient: bool) -> tuple[np.ndarray, np.ndarray | None]:
        leaves, structure = jax.tree.flatten(data)
        leaves = list(map(_own_copy, leaves))
        for kinds in _TRACED:
            is_traced = tuple(isinstance(leaf, kinds) and _is_numeric(leaf) for leaf in leaves)
            compiled = self._compiled_for(points.shape[1], structure, leaves, is_traced)
            if compiled is not None:
                traced = [leaf for leaf, wanted in zip(leaves, is_traced, strict=True) if wanted]
                return _in_batches(compiled, points, traced, with_gradient)
        # The function branches on x, or has a fault of its own, which a plain call then raises.
        with _in_float64(self.function):
            values = [call(self.function, jax.tree.map(_own_copy, data), jax.numpy.array(x)) for x in points]
        return np.array(list(map(as_number, values))), None

    def _compiled_for(self, dim: int, structure: Any, leaves: list[Any], is_traced: tuple[bool, ...]) -> Any:
        kinds = tuple(_kind(leaf) if traced else _digest(leaf) for leaf, traced in zip(leaves, is_traced, strict=True))
        key = dim, structure, kinds
        if key not in self._compiled:
            with _in_float64(self.function):
                self._compiled[key] = _compile(self.function, dim, structure, leaves, is_traced)
            self._closure = _digest(self.function)  # after the trace, since the function may count its calls
        return self._compiled[key]


def _compile(function: Any, dim: int, structure: Any, leaves: list[Any], is_traced: tuple[bool, ...]) -> Any:
    def of_point(x: Any, traced: list[Any]) -> Any:
        given = iter(traced)
        data = structure.unflatten(
            next(given) if wanted else leaf for leaf, wanted in zip(leaves, is_traced, strict=True)
        )
        return jax.numpy.asarray(call(function, data, x), np.float64).reshape(())

    traced = [leaf for leaf, wanted in zip(leaves, is_traced, strict=True) if wanted]
    try:
        trace = jax.make_jaxpr(of_point)(np.zeros(dim), traced)
    except _UNTRACEABLE:
        return None
    # The arrays that it closes over become arguments: as constants they would be slow to compile.
    jaxpr, constants = trace.jaxpr, [jax.numpy.array(constant) for constant in trace.consts]

    def replayed(x: Any, constants: list[Any], traced: list[Any]) -> Any:
        return jax.core.eval_jaxpr(jaxpr, constants, x, *traced)[0]

    def batched(form: Callable[..., Any]) -> Callable[..., Any]:
        lowered = jax.jit(jax.vmap(form, in_axes=(0, None, None))).lower(np.zeros((_BATCH, dim)), constants, traced)
        executable = lowered.compile()
        return lambda points, traced: executable(points, constants, traced)

    try:
        with_gradients = batched(jax.value_and_grad(replayed))
    except (*_UNTRACEABLE, NotImplementedError):  # a `while_loop` or a callback, say
        with_gradients = None
    return _Compiled(batched(replayed), with_gradients)


def _in_batches(
    compiled: _Compiled, points: np.ndarray, traced: list[Any], with_gradient: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    count = len(points)
    padded = points[np.minimum(np.arange(count + -count % _BATCH), count - 1)]
    batches = padded.reshape(-1, _BATCH, points.shape[1])
    with jax.enable_x64(True):
        if not with_gradient or compiled.values_and_gradients is None:
            return np.concatenate([compiled.values(batch, traced) for batch in batches])[:count], None
        values, gradients = zip(*(compiled.values_and_gradients(batch, traced) for batch in batches), strict=True)
        return np.concatenate(values)[:count], np.concatenate(gradients)[:count]


@contextmanager
def _in_float64(function: Any) -> Iterator[None]:
    """JAX remembers the precision that it gave a NumPy array, while a cached trace refers to that array."""
    arrays = [value for value in reachable(function, (jax.Array,)) if type(value) is np.ndarray and _is_numeric(value)]
    try:
        with jax.enable_x64(True):
            _forget_other_precision(arrays)
            yield
    finally:
        _forget_other_precision(arrays)


def _forget_other_precision(arrays: list[np.ndarray]) -> None:
    if any(map(_has_other_precision, arrays)):
        jax.clear_caches()
        gc.collect()


def _has_other_precision(array: np.ndarray) -> bool:
    """Than the present mode would give it. The barrier is an operation that does nothing."""
    traced = jax.eval_shape(lambda: jax.lax.optimization_barrier(array))
    return traced.dtype != jax.dtypes.canonicalize_dtype(array.dtype)


def _is_numeric(leaf: Any) -> bool:
    return not isinstance(leaf, np.ndarray) or leaf.dtype.kind in "biufc"


def _own_copy(leaf: Any) -> Any:
    """JAX never sees the user's own NumPy arrays. Narrow types are widened: it would divide int32 in float32."""
    if not isinstance(leaf, (*_ARRAYS, np.generic)):
        return leaf
    if jax.dtypes.issubdtype(leaf.dtype, np.floating):
        return np.array(leaf, np.float64)[()]
    if jax.dtypes.issubdtype(leaf.dtype, np.integer) and leaf.dtype.itemsize < 8:
        return np.array(leaf, np.int64)[()]
    return np.array(leaf) if isinstance(leaf, np.ndarray) else leaf


def _kind(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype, getattr(leaf, "weak_type", False)) if hasattr(leaf, "dtype") else type(leaf)


def _digest(root: Any) -> bytes:
    return digest(
        _as_numpy(value) if isinstance(value, jax.Array) else value for value in reachable(root, (jax.Array,))
    )


def _as_numpy(array: jax.Array) -> np.ndarray:
    return np.asarray(jax.random.key_data(array) if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key) else array)
