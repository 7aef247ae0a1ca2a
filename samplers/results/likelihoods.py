"""Each row's log likelihood at each draw, which ArviZ needs for `loo` and `compare`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samplers.calls.data import copy_arrays
from samplers.checks import check_memory
from samplers.losses.energy import FUNCTIONS, Energy
from samplers.losses.pointwise import Loss
from samplers.losses.risk import EmpiricalRisk

Groups = dict[str, dict[str, np.ndarray]]


def of_risk(values: np.ndarray, rate: float, risk: Any) -> Groups:
    if not isinstance(risk, EmpiricalRisk):
        raise ValueError(
            "log_likelihood=True needs a loss that is an EmpiricalRisk, which has rows. For any other, give a function "
            "of x, or of x and data, that returns each row's log likelihood"
        )
    check_memory("the rows' log likelihoods", *values.shape[:2], len(risk.y))
    losses = np.array([risk.row_losses(chain @ risk.X.T) for chain in values])
    rate_a_row = rate / len(risk.y)
    weights = 1.0 if risk.weights is None else risk.weights
    log_likelihoods = -rate_a_row * losses - weights * _log_normaliser(risk.loss, rate_a_row, risk.y)
    return {"log_likelihood": {"y": log_likelihoods}, "observed_data": {"y": risk.y}}


def _log_normaliser(loss: Loss, rate: float, y: np.ndarray) -> float | np.ndarray:
    """What makes exp(-rate * loss) a density of y, so that it compares with other models. It is 0 where none is known.

    The logistic and the Poisson losses are densities at the rate 1 alone, and at any other are powers of those.
    """
    if loss.function is not None or rate == 0:
        return 0.0
    parameter = loss.parameter or 0.0
    match loss.name:
        case "squared":
            return 0.5 * math.log(math.pi / rate)
        case "absolute":
            return math.log(2 / rate)
        case "pinball":
            return -math.log(rate * parameter * (1 - parameter))
        case "huber":
            corner = parameter * math.sqrt(rate / 2)
            middle = math.sqrt(2 * math.pi / rate) * math.erf(corner)
            return math.log(middle + 2 * math.exp(-(corner**2)) / (rate * parameter))
        case "poisson":
            return rate * np.array([math.lgamma(count + 1) for count in y])
    return 0.0


def of_function(values: np.ndarray, function: Callable[..., Any], energy: Energy | None) -> Groups:
    """`energy` has the posterior's data, unless the result has left it behind."""
    if not callable(function):
        raise TypeError(f"log_likelihood must be a plain function of x, or of x and data, not {function!r}")
    data = _data_for(function, energy)
    points = values.reshape(-1, values.shape[-1])
    first = _rows_at(function, points[0], data)
    check_memory("the rows' log likelihoods", len(points), len(first))
    table = np.empty((len(points), len(first)))
    for k, point in enumerate(points):
        rows = _rows_at(function, point, data)
        if len(rows) != len(first):
            raise ValueError(f"log_likelihood returned {len(first)} rows at one draw, and {len(rows)} at another")
        table[k] = rows
    return {"log_likelihood": {"y": table.reshape(*values.shape[:2], -1)}}


def _data_for(function: Callable[..., Any], energy: Energy | None) -> tuple[Any, ...]:
    """The arguments after x. The function gets a copy, which it may write to."""
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = inspect.signature(function).parameters.values()
    if sum(one.kind in kinds and one.default is one.empty for one in parameters) < 2:
        return ()
    losses = [term.loss for term in energy.terms] if energy is not None else []
    if len(losses) != 1 or not isinstance(losses[0], FUNCTIONS) or losses[0].data is None:
        raise ValueError("log_likelihood takes x and data, but this result has no data=: give a function of x alone")
    return (copy_arrays(losses[0].data),)


def _rows_at(function: Callable[..., Any], point: np.ndarray, data: tuple[Any, ...]) -> np.ndarray:
    rows = np.asarray(function(point.copy(), *data), np.float64)
    if not rows.ndim:
        raise ValueError("log_likelihood must return one number for each row, and not their sum")
    if not (rows < np.inf).all():
        shown = np.array2string(point, precision=6, threshold=10)
        raise ValueError(f"log_likelihood is NaN or +inf for row {(rows < np.inf).argmin()}, at the draw x = {shown}")
    return rows.ravel()
