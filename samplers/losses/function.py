"""A loss that is a function of one point, in Python or in Numba."""

from functools import cached_property
from typing import Any

import numpy as np

from samplers._numba.jit import kernel
from samplers._numba.native import POINT, POINTS, Compiled, compiled, entry_point, is_jitted, type_of, version
from samplers._numba.vectorised import NOT_VECTORISED, vectorised_handle
from samplers.losses.calls import BadValue, Context, bad_loss, call, energies, energy_gradient
from samplers.losses.data import copy_arrays, same_arrays


@kernel
def _evaluate(function: Any, context: Context, points: np.ndarray, out: np.ndarray) -> None:
    energies(function, context, points, out)


@kernel
def _differentiate(gradient: Any, context: Context, point: np.ndarray, out: np.ndarray) -> None:
    energy_gradient(gradient, context, point, out)


class FunctionLoss:
    """A function of x, or of x and data, with the batch interface of every loss.

    The function gets its own copy of x. Its first call is made on a copy of the data too, and if it writes there, so
    is every later one. `trusted` skips that trial, for a function of ours, which is in the lanes already.
    """

    def __init__(self, function: Any, data: Any = None, gradient: Any = None, *, trusted: bool = False) -> None:
        self.function = function
        self.data = data
        self.gradient = gradient
        self.cost: float | None = None
        self._trusted = trusted
        self._writes_data = False if trusted or data is None else None  # None until the first call
        self._native: tuple[Any, Compiled | None] | None = None  # with the version of the function
        self._handles: dict[int, int] = {}  # of the vectorised function, by the address of the function's own code
        if self.native is not None and not self.native.returns_number:
            raise self._wrong_result("the loss must return one number", function, self.native)

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionLoss, (self.function, self.data, self.gradient)  # an address means nothing elsewhere

    @property
    def thread_safe(self) -> bool:
        """A Python function holds the GIL, and Numba's `workqueue` threads abort when two callers meet."""
        return self.native is not None and not self.parallel

    @property
    def parallel(self) -> bool:
        """Whether the function or its gradient starts Numba's own threads."""
        return any(native is not None and native.parallel for native in (self.native, self.native_gradient))

    @cached_property
    def context_type(self) -> Any:
        return type_of(Context.of(1.0, self.data, 1))

    @property
    def native(self) -> Compiled | None:
        """It follows a function that the user compiles afresh, with `recompile()`."""
        if self._native is None or self._native[0] is not version(self.function):
            native = self._compile(self.function)
            self._native = version(self.function), native
        return self._native[1]

    @property
    def native_gradient(self) -> Compiled | None:
        native = self._compile(self.gradient)
        if native is not None and not native.returns_array:
            raise self._wrong_result("the gradient must return an array", self.gradient, native)
        return native

    def runs_compiled(self, point: np.ndarray) -> bool:
        """Whether compiled loops may call the function on our own data. `point` is any point of the support."""
        return not self._changes_data(point) and self.native is not None

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        out = np.empty(len(points))
        if not len(points):
            return out
        if not self.runs_compiled(points[0]):
            for i, x in enumerate(points):
                out[i] = self.in_python(x)
            return out
        native = self.native
        assert native is not None
        context = Context.of(1.0, self.data, points.shape[1], self.vectorised(points[0]))
        try:
            entry_point(_evaluate, native.kind, self.context_type, POINTS, POINT)(native.address, context, points, out)
        except BadValue:
            raise bad_loss(context.point) from None
        return out

    def vectorised(self, point: np.ndarray) -> int:
        """The handle of the function compiled for the lanes, if it has one. `point` is any point of the support."""
        native = None if self._trusted else self.native
        if native is None:
            return NOT_VECTORISED
        if native.address not in self._handles:
            self._handles[native.address] = (
                vectorised_handle(self.function, native.address, self.context_type.types[1])
                if self.runs_compiled(point) and not self.parallel
                else NOT_VECTORISED
            )
        return self._handles[native.address]

    def in_python(self, point: np.ndarray) -> float:
        """The loss by a plain call, once `runs_compiled` has refused."""
        return _as_number(self._call(self.function, point))

    def gradient_at(self, point: np.ndarray) -> np.ndarray:
        native = None if self._changes_data(point) else self.native_gradient
        if native is not None:
            gradient = np.empty(len(point))
            loop = entry_point(_differentiate, native.kind, self.context_type, POINT, POINT)
            loop(native.address, Context.of(1.0, self.data, len(point)), np.array(point), gradient)
            return gradient
        gradient = np.array(self._call(self.gradient, point), dtype=np.float64)
        if gradient.shape != point.shape:
            raise ValueError(f"the gradient must return the shape {point.shape}, not {gradient.shape}")
        return gradient

    def _call(self, function: Any, point: np.ndarray) -> Any:
        return call(function, copy_arrays(self.data) if self._writes_data else self.data, point.copy())

    def _changes_data(self, point: np.ndarray) -> bool:
        if self._writes_data is None:
            trial = copy_arrays(self.data)
            for function in filter(None, (self.function, self.gradient)):
                call(function, trial, point.copy())
            self._writes_data = not same_arrays(trial, self.data)
        return self._writes_data

    def _compile(self, function: Any) -> Compiled | None:
        if not is_jitted(function):
            return None
        try:
            arguments = (POINT,) if self.data is None else (POINT, self.context_type.types[1])
        except ValueError:
            raise TypeError("a Numba loss takes as data an array, a number, or a tuple of them") from None
        if function.py_func.__code__.co_argcount > len(arguments) + len(function.py_func.__defaults__ or ()):
            raise TypeError(f"{function.__name__} takes more than x: pass its second argument as data=")
        return compiled(function, *arguments)

    @staticmethod
    def _wrong_result(demand: str, function: Any, native: Compiled) -> TypeError:
        return TypeError(f"{demand}, but {function.__name__} returns {native.kind.signature.return_type}")


def _as_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"the loss must return one number, not {value!r}") from None
