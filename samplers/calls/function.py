"""A loss that is a function of one point, in Python or in Numba."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from samplers._numba.jit import allocating, kernel, overloaded
from samplers._numba.lanes import LANES, scratch, store_first, view
from samplers._numba.native import (
    INTEGER,
    NONE,
    POINT,
    POINTS,
    Compiled,
    compiled,
    entry_point,
    is_jitted,
    type_of,
    version,
)
from samplers._numba.vectorised import (
    NO_LANE,
    NOT_VECTORISED,
    call_vectorised,
    confirms,
    is_in_use,
    lane_to_check,
    vectorised_handle,
)
from samplers.calls.data import copy_arrays, same_arrays
from samplers.kernels.blocks import fill_block
from samplers.kernels.linalg import copy_into

# What a loss raises far out. `math.log(-1)` and a singular matrix raise the second.
ARITHMETIC = ArithmeticError, ValueError
IN_LANES = "compiled, and vectorised: 16 points at once, in the lanes"
_FEWEST_TO_VECTORISE = 4  # points. Its call costs about as much as so many of the function's own, at worst


def call(function: Any, data: Any, x: Any) -> Any:
    return function(x) if data is None else function(x, data)


@overloaded(call)
def _compiled_call(function: Any, data: Any, x: Any) -> Any:
    if data == NONE:
        return lambda function, data, x: function(x)
    return lambda function, data, x: function(x, data)


@allocating
def _value_or_nan(function: Any, data: Any, point: np.ndarray) -> float:
    try:
        return np.float64(call(function, data, point))
    except Exception:  # Numba cannot tell one kind from another
        return math.nan


@kernel
def _evaluate(
    function: Any, data: Any, handle: int, lenient: bool, points: np.ndarray, block: np.ndarray, out: np.ndarray
) -> None:
    """The function comes by address, so this is compiled once for a signature, and keeps its disk cache."""
    losses = scratch(out, 1, 1)
    point = np.empty(points.shape[1])
    for start in range(0, len(points), LANES):
        count = min(LANES, len(points) - start)
        if handle != NOT_VECTORISED and count >= _FEWEST_TO_VECTORISE:
            fill_block(points, start, block)
            trusted = call_vectorised(handle, block, data, losses)
            lane = lane_to_check(handle, points[start, 0]) if trusted else NO_LANE
            if lane != NO_LANE:
                copy_into(point, points[start + min(lane, count - 1)])
                trusted = confirms(handle, losses[0], lane, np.float64(call(function, data, point)))
            if trusted:
                store_first(view(out, start), count, losses[0])
                continue
        for i in range(start, start + count):
            copy_into(point, points[i])
            out[i] = _value_or_nan(function, data, point) if lenient else np.float64(call(function, data, point))


@kernel
def _differentiate(gradient: Any, data: Any, points: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    point = np.empty(points.shape[1])
    for i in range(len(points)):
        if abs(values[i]) < math.inf:
            copy_into(point, points[i])
            found = call(gradient, data, point)
            if len(found) != len(point):
                raise TypeError("the gradient must return one number for each coordinate")
            for j in range(len(point)):
                out[i, j] = found[j]


class FunctionLoss:
    """A function of x, or of x and data, with the batch interface of every loss.

    The function gets its own copy of x. Its first call is made on a copy of the data too, and if it writes there, so
    is every later one. `role` names it in errors.
    """

    def __init__(self, function: Any, data: Any = None, gradient: Any = None, *, role: str = "the loss") -> None:
        self.function = function
        self.data = data
        self.gradient = gradient
        self.may_be_funnel = getattr(function, "may_be_funnel", True)  # which a function may deny, as an object may
        self.cost: float | None = None
        self._role = role
        self._writes_data = False if data is None else None  # None until the first call
        self._native: tuple[Any, Compiled | None] | None = None  # with the version of the function
        self._loop: tuple[Compiled, Any, int] | None = None  # the code, the kernel that calls it, and its handle
        self._handles: dict[int, int] = {}  # of the vectorised function, by the address of the function's own code
        if self.native is not None and not self.native.returns_number:
            raise self._wrong_result(f"{role} must return one number", function, self.native)

    def __reduce__(self) -> tuple[Any, ...]:
        # An address means nothing elsewhere.
        return partial(FunctionLoss, role=self._role), (self.function, self.data, self.gradient)

    @property
    def thread_safe(self) -> bool:
        """A Python function holds the GIL, and Numba's `workqueue` threads abort when two callers meet."""
        return self.native is not None and not self.parallel

    @property
    def parallel(self) -> bool:
        """Whether the function or its gradient starts Numba's own threads."""
        return any(native is not None and native.parallel for native in (self.native, self.native_gradient))

    @cached_property
    def data_type(self) -> Any:
        if isinstance(self.data, list) and len(set(map(type_of, self.data))) > 1:
            raise ValueError("Numba takes every item of a list to be of the first one's type")
        return type_of(self.data)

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

    def evaluate_many(self, points: np.ndarray, *, lenient: bool = False) -> np.ndarray:
        """If `lenient`, compiled code whose arithmetic fails gives NaN."""
        out = np.empty(len(points))
        native = self.native
        if len(points) and not self._changes_data(points[0]) and native is not None:
            if self._loop is None or self._loop[0] is not native:
                types = native.kind, self.data_type, INTEGER, type_of(True), POINTS, POINTS, POINT
                self._loop = native, entry_point(_evaluate, *types), self.vectorised(points[0])
            _, loop, handle = self._loop
            loop(native.address, self.data, handle, lenient, points, np.empty((points.shape[1], LANES)), out)
            if lenient and math.isnan(out[first := out.argmin()]):  # argmin finds a NaN first
                with suppress(*ARITHMETIC):  # any other exception is the user's own, and must reach them
                    self._of_point(self.function)(points[first].copy())
        else:
            function = self._of_point(self.function)
            for i, x in enumerate(points.copy()):  # the function may write to its point
                out[i] = as_number(function(x), self._role)
        return out

    def gradient_many(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient is asked only where the function is finite."""
        values = self.evaluate_many(points)
        gradients = np.zeros(points.shape)
        native = None if self._changes_data(points[0]) else self.native_gradient
        if native is not None:
            loop = entry_point(_differentiate, native.kind, self.data_type, POINTS, POINT, POINTS)
            loop(native.address, self.data, points, values, gradients)
            return values, gradients
        gradient = self._of_point(self.gradient)
        for i in np.flatnonzero(np.isfinite(values)):
            found = np.asarray(gradient(points[i].copy()), np.float64)
            if found.shape != points[i].shape:
                raise TypeError(f"the gradient must return the shape {points[i].shape}, not {found.shape}")
            gradients[i] = found
        return values, gradients

    @property
    def evaluation(self) -> str:
        """How it has been run."""
        if self.native is None:
            return "in Python, point by point. numba.njit would make it far faster"
        if is_in_use(self._handles.get(self.native.address, NOT_VECTORISED)):
            return IN_LANES
        return "compiled, point by point, since it uses something that is not known to be safe to vectorise"

    def vectorised(self, point: np.ndarray) -> int:
        """The handle of the function compiled for the lanes, if it has one. `point` is any point of the support."""
        native = self.native
        if native is None:
            return NOT_VECTORISED
        if native.address not in self._handles:
            self._handles[native.address] = (
                vectorised_handle(self.function, native.address, self.data_type)
                if self.runs_compiled(point) and not self.parallel
                else NOT_VECTORISED
            )
        return self._handles[native.address]

    def _of_point(self, function: Any) -> Callable[[np.ndarray], Any]:
        """The function with its data given. One that writes to its data gets a copy in each call."""
        if self.data is None:
            return function
        return lambda point: function(point, copy_arrays(self.data) if self._writes_data else self.data)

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
            arguments = (POINT,) if self.data is None else (POINT, self.data_type)
        except ValueError:
            raise TypeError("a Numba loss takes as data an array, a number, or a tuple of them") from None
        if function.py_func.__code__.co_argcount > len(arguments) + len(function.py_func.__defaults__ or ()):
            raise TypeError(f"{function.__name__} takes more than x: pass its second argument as data=")
        return compiled(function, *arguments)

    @staticmethod
    def _wrong_result(demand: str, function: Any, native: Compiled) -> TypeError:
        return TypeError(f"{demand}, but {function.__name__} returns {native.kind.signature.return_type}")


def as_number(value: Any, role: str = "the loss") -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{role} must return one number, not {value!r}") from None
