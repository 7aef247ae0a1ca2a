"""Losses of one prediction against one y. Each formula is written once, on lanes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_choice, as_positive
from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.lanes import LANES, Lanes, full, load_first, store_first, view, where
from samplers.kernels.maths import maximum, minimum, sigmoid, softplus
from samplers.missing import as_floats, unmasked

NAMES = ("squared", "absolute", "huber", "pinball", "logistic", "hinge")
SQUARED, ABSOLUTE, HUBER, PINBALL, LOGISTIC, HINGE = range(len(NAMES))
_DEFAULT_PARAMETERS = {"huber": 1.0, "pinball": 0.5}
_OF_SIGNS = ("logistic", "hinge")  # the losses whose y is -1 or 1
_DIFFERENCE_STEP = 1e-6  # near the cube root of float64's precision, which balances rounding against curvature


class Formula(NamedTuple):
    """A built-in loss, as kernels see it."""

    kind: int
    parameter: float


@inline
def loss_value(formula: Formula, prediction: Lanes, y: Lanes) -> Lanes:
    error = prediction - y
    if formula.kind == SQUARED:
        return error * error
    if formula.kind == ABSOLUTE:
        return abs(error)
    if formula.kind == HUBER:
        inner = minimum(abs(error), formula.parameter)
        return inner * (abs(error) - 0.5 * inner)
    if formula.kind == PINBALL:
        return maximum(-formula.parameter * error, (1.0 - formula.parameter) * error)
    if formula.kind == LOGISTIC:
        return softplus(-(prediction * y))
    return maximum(1.0 - prediction * y, 0.0)


@inline
def loss_slope(formula: Formula, prediction: Lanes, y: Lanes) -> Lanes:
    """A subgradient in the prediction."""
    error = prediction - y
    zero = full(prediction, 0.0)
    if formula.kind == SQUARED:
        return 2.0 * error
    if formula.kind == ABSOLUTE:
        return where(error > 0.0, 1.0, where(error < 0.0, -1.0, zero))
    if formula.kind == HUBER:
        return maximum(minimum(error, formula.parameter), -formula.parameter)
    if formula.kind == PINBALL:
        return where(error > 0.0, 1.0 - formula.parameter, where(error < 0.0, -formula.parameter, zero))
    if formula.kind == LOGISTIC:
        return -(y * sigmoid(-(prediction * y)))
    return where(prediction * y < 1.0, -y, zero)


@lean_kernel
def _apply(formula: Formula, slope: bool, predictions: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(out), LANES):
        left = len(out) - start
        a, b = load_first(view(predictions, start), left), load_first(view(y, start), left)
        store_first(view(out, start), left, loss_slope(formula, a, b) if slope else loss_value(formula, a, b))


class Loss:
    """A loss of a prediction against y, convex in the prediction.

    `Loss("huber", 0.5)` is built in; `Loss(function)` is your own, where `function(prediction, y)` works on NumPy
    arrays. Its `derivative` in the prediction is taken by central differences unless you give one.

    ========  ====================================================  =========
    squared   (prediction - y)^2
    absolute  |prediction - y|
    huber     e^2/2 for |e| <= delta, then delta (|e| - delta/2)    delta = 1
    pinball   max(q (y - prediction), (q - 1)(y - prediction))      q = 0.5
    logistic  log(1 + exp(-y prediction)), for y = -1 or 1
    hinge     max(0, 1 - y prediction), for y = -1 or 1
    ========  ====================================================  =========

    >>> Loss("squared").bound(2, 1), Loss("squared").lipschitz(2, 1)
    (9.0, 6.0)
    """

    def __init__(
        self,
        loss: str | Callable[..., Any],
        parameter: float | None = None,
        *,
        derivative: Callable[..., Any] | None = None,
    ) -> None:
        self.name = "custom" if callable(loss) else as_choice("loss", loss, NAMES)
        self.function = loss if callable(loss) else None
        self.given_derivative = derivative
        default = _DEFAULT_PARAMETERS.get(self.name)
        if parameter is not None and default is None:
            raise ValueError(f"the {self.name} loss takes no parameter")
        self.parameter = default if parameter is None else as_positive(f"the {self.name} parameter", parameter)
        if self.name == "pinball" and parameter is not None and parameter >= 1:
            raise ValueError(f"the pinball loss's quantile must lie between 0 and 1, not {parameter}")
        self.formula = None if callable(loss) else Formula(NAMES.index(loss), self.parameter or 0.0)

    def __call__(self, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        return self._evaluate(self.function, False, prediction, y)

    def derivative(self, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        if self.formula is None and self.given_derivative is None:
            step = _DIFFERENCE_STEP * (1 + np.abs(prediction))
            return (self(prediction + step, y) - self(prediction - step, y)) / (2 * step)
        return self._evaluate(self.given_derivative, True, prediction, y)

    def bound(self, max_prediction: float, max_y: float = 1.0) -> float:
        """C: the largest loss over |prediction| <= max_prediction and |y| <= max_y."""
        return float(self(*self._grid(max_prediction, max_y)).max())

    def lipschitz(self, max_prediction: float, max_y: float = 1.0) -> float:
        """L1: the steepest slope in the prediction over the same range."""
        return float(np.abs(self.derivative(*self._grid(max_prediction, max_y))).max())

    def check_labels(self, y: np.ndarray) -> None:
        """Refuse a y that this loss does not take."""
        if self.name in _OF_SIGNS and (wrong := np.flatnonzero(np.abs(y) != 1)).size:
            raise ValueError(f"the {self.name} loss takes the labels -1 and 1, but y[{wrong[0]}] is {y[wrong[0]]:g}")

    def _grid(self, max_prediction: float, max_y: float) -> tuple[np.ndarray, np.ndarray]:
        # The grid holds the corners, where every built-in loss and its slope peak.
        max_y = 1.0 if self.name in _OF_SIGNS else as_positive("max_y", max_y, zero=True)
        line = np.linspace(-1, 1, 101)
        return as_positive("max_prediction", max_prediction, zero=True) * line[:, None], max_y * line

    def _evaluate(self, function: Any, slope: bool, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        a, b = map(as_floats, np.broadcast_arrays(unmasked(prediction), unmasked(y)))
        out = np.empty(a.shape)
        if self.formula is not None:
            _apply(self.formula, slope, a.ravel(), b.ravel(), out.ravel())
            return out
        try:
            result = function(a.copy(), b.copy())
        except (TypeError, ValueError):  # written for single numbers; a real fault is raised again
            result = np.vectorize(function, otypes=[float])(a, b)
        if np.shape(result) != a.shape:
            raise ValueError(f"the loss must return one value for each prediction, not the shape {np.shape(result)}")
        out[...] = result
        if np.isnan(out).any():
            k = np.isnan(out).argmax()
            raise ValueError(f"the loss is NaN for the prediction {a.flat[k]} and y = {b.flat[k]}")
        return out

    def __repr__(self) -> str:
        shown = repr(self.function or self.name)
        return f"Loss({shown})" if self.parameter is None else f"Loss({shown}, {self.parameter})"


def as_loss(loss: Any) -> Loss:
    return loss if isinstance(loss, Loss) else Loss(loss)
