"""Any `Loss` as one compiled call on arrays of predictions, so that a kernel is compiled once for all losses."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline, lean_kernel
from samplers._numba.lanes import LANES, Lanes, load_strided, store_first, view
from samplers._numba.native import POINT, address_for
from samplers._numba.pointers import Callback, address_of_array, call_at, call_python, floats_at
from samplers.losses.built_in import Formula
from samplers.losses.formulas import DIFFERENCE_STEP, OwnFormula, loss_value, value_and_slope
from samplers.losses.pointwise import Loss, call_on_arrays


class Scorer(NamedTuple):
    """A kernel by its address, and the numbers that tell it which loss to compute."""

    address: int
    parameters: np.ndarray


NO_SCORER = Scorer(0, np.empty(0))


@inline
def score(scorer: Scorer, predictions: np.ndarray, y: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    """Write each prediction's loss against its y, and its slope unless `slopes` is empty. All are contiguous."""
    call_at(scorer.address, (scorer.parameters, predictions, y, values, slopes))


def scorer_of(loss: Loss) -> Scorer:
    formula = loss.formula
    if formula is None:
        kernel = _score_in_python
        parameters = Callback(partial(_score_arrays, loss)).handle
    else:
        kernel = _score_own if isinstance(formula, OwnFormula) else _score_built_in
        parameters = np.array(formula, np.float64)
    return Scorer(address_for(kernel, POINT, POINT, POINT, POINT, POINT), parameters)


@inline
def _store(out: np.ndarray, start: int, lanes: Lanes) -> None:
    if start + LANES <= len(out):
        view(out, start)[0] = lanes
    else:  # a masked store is slow on some processors
        store_first(view(out, start), len(out) - start, lanes)


@inline
def _score(formula: Any, predictions: np.ndarray, y: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> None:
    for start in range(0, len(predictions), LANES):
        count = len(predictions) - start
        if count >= LANES:
            prediction = view(predictions, start)[0]
            target = view(y, start)[0]
        else:  # the spare lanes repeat the last pair, so the user's function gets no pair that it was not asked about
            prediction = load_strided(view(predictions, start), 1, count)
            target = load_strided(view(y, start), 1, count)
        if len(slopes):
            value, slope = value_and_slope(formula, prediction, target)
            _store(slopes, start, slope)
        else:
            value = loss_value(formula, prediction, target)
        _store(values, start, value)


@lean_kernel
def _score_built_in(
    parameters: np.ndarray, predictions: np.ndarray, y: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    _score(Formula(int(parameters[0]), parameters[1]), predictions, y, values, slopes)


@lean_kernel
def _score_own(
    parameters: np.ndarray, predictions: np.ndarray, y: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    formula = OwnFormula(int(parameters[0]), int(parameters[1]), int(parameters[2]), int(parameters[3]))
    _score(formula, predictions, y, values, slopes)


@lean_kernel
def _score_in_python(
    parameters: np.ndarray, predictions: np.ndarray, y: np.ndarray, values: np.ndarray, slopes: np.ndarray
) -> None:
    inputs = address_of_array(predictions), address_of_array(y)
    outputs = address_of_array(values), address_of_array(slopes)
    call_python(int(parameters[0]), (len(predictions), len(slopes), *inputs, *outputs))


def _score_arrays(loss: Loss, count: int, slope_count: int, *addresses: int) -> None:
    predictions, y, values, slopes = (floats_at(address, (count,)) for address in addresses)
    with np.errstate(all="ignore"):  # as in compiled code. The caller judges what is not finite
        values[:] = call_on_arrays(loss.function, predictions, y)
        if slope_count and loss.given_derivative is not None:
            slopes[:] = call_on_arrays(loss.given_derivative, predictions, y)
        elif slope_count:
            steps = DIFFERENCE_STEP * (1 + np.abs(predictions))
            rises = call_on_arrays(loss.function, predictions + steps, y) - values
            slopes[:] = np.where(np.isfinite(rises), rises / steps, 0.0)
