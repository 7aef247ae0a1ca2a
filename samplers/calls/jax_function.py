"""A JAX function of one point, run on many in float64, with the values that a call of it would read now."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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

    values: Any  # None in float32, which only steers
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
        if (bound := self._bound(points.shape[1], data, np.float64)) is not None:
            return _in_batches(*bound, points, with_gradient)
        # The function branches on x, or has a fault of its own, which a plain call then raises.
        with _in_float64(self.function):
            values = [call(self.function, jax.tree.map(_own_copy, data), jax.numpy.array(x)) for x in points]
        return np.array(list(map(as_number, values))), None

    def rough_gradients(self, dim: int, data: Any) -> Callable[[np.ndarray], Any] | None:
        """The values and gradients of points, with x and a copy of the data in float32; or None if that fails."""
        bound = self._bound(dim, data, np.float32)
        return None if bound is None or bound[0].values_and_gradients is None else partial(_in_batches, *bound)

    def _bound(self, dim: int, data: Any, precision: type) -> tuple[_Compiled, list[Any]] | None:
        """The compiled function, and the data that it takes."""
        leaves, structure = jax.tree.flatten(data)
        leaves = [_own_copy(leaf, precision) for leaf in leaves]
        for kinds in _TRACED:
            is_traced = tuple(isinstance(leaf, kinds) and _is_numeric(leaf) for leaf in leaves)
            pairs = list(zip(leaves, is_traced, strict=True))
            key = dim, precision, structure, tuple(_kind(leaf) if traced else _digest(leaf) for leaf, traced in pairs)
            if key not in self._compiled:
                with _in_float64(self.function):
                    self._compiled[key] = _compile(self.function, np.zeros(dim, precision), structure, pairs)
                self._closure = _digest(self.function)  # after the trace, since the function may count its calls
            if (compiled := self._compiled[key]) is not None:
                return compiled, [leaf for leaf, traced in pairs if traced]
        return None


def _compile(function: Any, point: np.ndarray, structure: Any, leaves: list[tuple[Any, bool]]) -> _Compiled | None:
    """For points like this one, which is traced at its own precision. Each leaf of the data says if it is traced."""

    def of_point(x: Any, traced: list[Any]) -> Any:
        given = iter(traced)
        data = structure.unflatten(next(given) if is_traced else leaf for leaf, is_traced in leaves)
        return jax.numpy.asarray(call(function, data, x), np.float64).reshape(())

    traced = [leaf for leaf, is_traced in leaves if is_traced]
    try:
        trace = jax.make_jaxpr(of_point)(point, traced)
    except _UNTRACEABLE:
        return None
    # The arrays that it closes over become arguments: as constants they would be slow to compile.
    jaxpr = trace.jaxpr
    constants = [jax.numpy.array(constant) for constant in trace.consts]

    def replayed(x: Any, constants: list[Any], traced: list[Any]) -> Any:
        return jax.core.eval_jaxpr(jaxpr, constants, x.astype(point.dtype), *traced)[0]

    def batched(form: Callable[..., Any]) -> Callable[..., Any]:
        lowered = jax.jit(jax.vmap(form, in_axes=(0, None, None))).lower(
            np.zeros((_BATCH, len(point))), constants, traced
        )
        executable = lowered.compile()
        return lambda points, traced: executable(points, constants, traced)

    def with_gradient(x: Any, constants: list[Any], traced: list[Any]) -> Any:
        """In one array, since handing each back takes as long as a small model."""
        value, gradient = jax.value_and_grad(replayed)(x, constants, traced)
        return jax.numpy.append(gradient, value)

    try:
        with_gradients = batched(with_gradient)
    except (*_UNTRACEABLE, NotImplementedError):  # a `while_loop` or a callback, say
        with_gradients = None
    return _Compiled(batched(replayed) if point.dtype == np.float64 else None, with_gradients)


def _in_batches(
    compiled: _Compiled, traced: list[Any], points: np.ndarray, with_gradient: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    count = len(points)
    padded = np.vstack([points, points[-1:].repeat(-count % _BATCH, axis=0)]) if count % _BATCH else points
    batches = padded.reshape(-1, _BATCH, points.shape[1])
    with jax.enable_x64(True):
        if not with_gradient or compiled.values_and_gradients is None:
            return np.concatenate([compiled.values(batch, traced) for batch in batches])[:count], None
        both = np.concatenate([compiled.values_and_gradients(batch, traced) for batch in batches])
    return both[:count, -1].copy(), both[:count, :-1]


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


def _own_copy(leaf: Any, precision: type = np.float64) -> Any:
    """JAX never sees the user's own NumPy arrays. Narrow types are widened: it would divide int32 in float32."""
    if not isinstance(leaf, (*_ARRAYS, np.generic)):
        return leaf
    if jax.dtypes.issubdtype(leaf.dtype, np.floating):
        return np.array(leaf, precision)[()]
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
