"""Losses of one prediction against one y."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import lean_kernel
from samplers._numba.lanes import LANES, view
from samplers._numba.vectorised import repeated_after_withdrawal
from samplers.checks import as_choice, as_positive
from samplers.losses.built_in import BUILT_IN, Formula, Traits
from samplers.losses.formulas import DIFFERENCE_STEP, loss_slope, loss_value, own_formula
from samplers.losses.table import COUNTS, SIGNS
from samplers.missing import as_floats

_SIGNS = frozenset({-1.0, 1.0})


@lean_kernel
def _apply(formula: Any, slope: bool, pairs: np.ndarray, out: np.ndarray) -> None:
    """`pairs` holds the predictions, and under them their y."""
    for start in range(0, len(out), LANES):
        prediction = view(pairs[0], start)[0]
        y = view(pairs[1], start)[0]
        view(out, start)[0] = loss_slope(formula, prediction, y) if slope else loss_value(formula, prediction, y)


class Loss:
    """A loss of one prediction against one y.

    Call it as `loss(prediction, y)`, on numbers or on arrays that broadcast. A name serves wherever a `Loss` does. With
    the prediction p and the error `e = p - y`, the built-in losses are::

        squared   e^2
        absolute  |e|
        huber     e^2/2 for |e| <= delta, then delta (|e| - delta/2)
        pinball   max(-q e, (1 - q) e)
        logistic  log(1 + exp(-y p))
        hinge     max(0, 1 - y p)
        zero_one  1 if y p <= 0, else 0
        poisson   exp(p) - y p

    All but `zero_one` are convex in the prediction. `logistic`, `hinge` and `zero_one` take the labels -1 and 1.
    `poisson` takes counts of 0 or more, and predicts their log mean.

    Parameters
    ----------
    loss : str or callable
        One of the names above, or your own `function(prediction, y)`. That works on NumPy arrays, or is a Numba
        function of two numbers, which then runs compiled.
    parameter : float, optional
        The `huber` loss's delta, by default 1, or the `pinball` loss's quantile q, by default 0.5. The other losses
        take none.
    derivative : callable, optional
        The derivative of your own function in the prediction, with the same arguments. By default it is taken by
        central differences.

    Attributes
    ----------
    name : str
        The name of a built-in loss, or "custom".
    parameter : float or None
        The delta or the quantile, if the loss has one.

    Examples
    --------
    >>> Loss("squared").bound(2, 1), Loss("squared").lipschitz(2, 1)
    (9.0, 6.0)
    >>> Loss("huber", 0.5)([0.5, 2.0], 0.0)
    array([0.125, 0.875])
    """

    def __init__(
        self,
        loss: str | Callable[..., Any],
        parameter: float | None = None,
        *,
        derivative: Callable[..., Any] | None = None,
    ) -> None:
        self.name = "custom" if callable(loss) else as_choice("loss", loss, BUILT_IN)
        self.function = loss if callable(loss) else None
        self.given_derivative = derivative
        self._traits = BUILT_IN.get(self.name, Traits())
        self.labels = self._traits.labels
        self.parameter = self._traits.parameter
        if parameter is not None:
            if self.parameter is None:
                raise ValueError(f"the {self.name} loss takes no parameter")
            self.parameter = as_positive(f"the {self.name} parameter", parameter)
            if self.parameter >= (limit := self._traits.parameter_below):
                raise ValueError(f"the {self.name} parameter must lie between 0 and {limit:g}, not {parameter}")
        self._built_in = None if callable(loss) else Formula(list(BUILT_IN).index(loss), self.parameter or 0.0)
        own_formula(self.function, derivative)  # compiled now, and not within a round

    @property
    def formula(self) -> Any:
        """What kernels compute it from, if they can. It follows a Numba function that is compiled afresh."""
        return self._built_in or own_formula(self.function, self.given_derivative)

    @property
    def key(self) -> Any:
        """Equal for losses that are the same."""
        return self.formula or (id(self.function), id(self.given_derivative))

    @property
    def convex(self) -> bool:
        """Whether the loss is known to be convex in the prediction."""
        return self._traits.convex

    @property
    def has_slope(self) -> bool:
        """Whether its derivative says anything of where it is lower."""
        return self._traits.has_slope

    @property
    def steepest(self) -> float:
        """A bound on its slope, or infinity if none is known."""
        return max(self.parameter or 1.0, 1.0) if self._traits.lipschitz else math.inf

    def __call__(self, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        return self._evaluate(self.function, False, prediction, y)

    def derivative(self, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The derivative of the loss in the prediction, or a subgradient at a corner.

        Parameters
        ----------
        prediction, y : array_like
            The predictions and their targets, which broadcast against each other.

        Returns
        -------
        ndarray
            The derivative for each pair.
        """
        if self.formula is None and self.given_derivative is None:
            step = DIFFERENCE_STEP * (1 + np.abs(prediction))
            return (self(prediction + step, y) - self(prediction - step, y)) / (2 * step)
        return self._evaluate(self.given_derivative, True, prediction, y)

    def bound(self, max_prediction: float, max_y: float = 1.0) -> float:
        """The largest loss over `|prediction| <= max_prediction` and `|y| <= max_y`.

        It is found on a grid, and is exact for a built-in loss.

        Parameters
        ----------
        max_prediction : float
            The largest absolute prediction.
        max_y : float, default 1.0
            The largest absolute y. A loss of the labels -1 and 1 ignores it.

        Returns
        -------
        float
            The largest loss, which is C in the regret bounds.
        """
        return float(self(*self._grid(max_prediction, max_y)).max())

    def lipschitz(self, max_prediction: float, max_y: float = 1.0) -> float:
        """The steepest slope in the prediction over `|prediction| <= max_prediction` and `|y| <= max_y`.

        It is found on a grid. It is infinite for `zero_one`, which jumps.

        Parameters
        ----------
        max_prediction : float
            The largest absolute prediction.
        max_y : float, default 1.0
            The largest absolute y. A loss of the labels -1 and 1 ignores it.

        Returns
        -------
        float
            The largest absolute derivative, which is L1 in the regret bounds.
        """
        if not self.has_slope:
            return float("inf")
        return float(np.abs(self.derivative(*self._grid(max_prediction, max_y))).max())

    def check_labels(self, y: np.ndarray) -> None:
        """Refuse a y that this loss does not take."""
        if self.labels == SIGNS and not _SIGNS.issuperset(y.ravel().tolist()):  # for one row, far quicker than NumPy
            raise ValueError(f"the {self.name} loss takes the labels -1 and 1, but {_first(y, np.abs(y) != 1)}")
        if self.labels == COUNTS and y.min() < 0:
            raise ValueError(f"the {self.name} loss takes counts of 0 or more, but {_first(y, y < 0)}")

    def check_slope(self, user: str) -> None:
        """Refuse a loss whose derivative says nothing of where it is lower."""
        if not self.has_slope:
            raise ValueError(f"{user} follows a gradient, and the {self.name} loss has none: use 'logistic' or 'hinge'")

    def _grid(self, max_prediction: float, max_y: float) -> tuple[np.ndarray, np.ndarray]:
        # The grid holds the corners, where every built-in loss and its slope peak.
        max_y = 1.0 if self.labels == SIGNS else as_positive("max_y", max_y, zero=True)
        line = np.linspace(-1, 1, 101)
        predictions = as_positive("max_prediction", max_prediction, zero=True) * line[:, None]
        return predictions, max_y * (np.abs(line) if self.labels == COUNTS else line)

    def _evaluate(self, function: Any, slope: bool, prediction: ArrayLike, y: ArrayLike) -> np.ndarray:
        prediction = as_floats(prediction)
        y = as_floats(y)
        shape = prediction.shape if prediction.shape == y.shape else np.broadcast(prediction, y).shape
        if self.formula is None:
            out = call_on_arrays(function, *np.broadcast_arrays(prediction, y))
        else:
            out = call_on_lanes(self.formula, slope, prediction, y, shape)
        if self.function is not None and np.isnan(out).any():
            k = np.isnan(out).argmax()
            a, b = np.broadcast_arrays(prediction, y)
            raise ValueError(f"the loss is NaN for the prediction {a.flat[k]} and y = {b.flat[k]}")
        return out

    def __repr__(self) -> str:
        shown = repr(self.function or self.name)
        return f"Loss({shown})" if self.parameter is None else f"Loss({shown}, {self.parameter})"


def _first(y: np.ndarray, wrong: np.ndarray) -> str:
    position = [int(k) for k in np.unravel_index(wrong.argmax(), y.shape)]
    return f"y{position or ''} is {y[tuple(position)]:g}"


@repeated_after_withdrawal
def call_on_lanes(
    formula: Any, slope: bool, prediction: np.ndarray, y: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    size = math.prod(shape)
    pairs = np.empty((2, size + -size % LANES))
    pairs[0, :size].reshape(shape)[...] = prediction
    pairs[1, :size].reshape(shape)[...] = y
    pairs[:, size:] = pairs[:, :1]  # the user's function gets no pair that it was not asked about
    out = np.empty(pairs.shape[1])
    _apply(formula, slope, pairs, out)
    return out[:size].reshape(shape)


def call_on_arrays(function: Any, prediction: np.ndarray, y: np.ndarray) -> np.ndarray:
    try:
        result = function(prediction.copy(), y.copy())
    except (TypeError, ValueError):  # written for single numbers; a real fault is raised again
        result = np.vectorize(function, otypes=[float])(prediction, y)
    if y.size == np.size(result) == 1:  # a function of single numbers also runs on these, and may return a constant
        result = np.reshape(result, y.shape)
    if np.shape(result) != y.shape:
        raise ValueError(f"the loss must return one value for each prediction, not the shape {np.shape(result)}")
    return as_floats(result)


_by_name = cache(Loss)


def as_loss(loss: Any) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if hasattr(loss, "row_losses") or hasattr(loss, "evaluate_many"):
        raise TypeError(f"loss must be a name, a Loss or a function of (prediction, y), not {type(loss).__name__}")
    return _by_name(loss) if isinstance(loss, str) else Loss(loss)
