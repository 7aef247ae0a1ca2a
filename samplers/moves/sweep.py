"""A linear model's energy along lines, for the priors that sweep their own coordinates."""

from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements, inline, lean_kernel
from samplers._numba.lanes import LANES, Lanes, any_lane, full, view, where
from samplers.kernels.blocks import aligned_empty, combine, copy_lane, fill_block
from samplers.losses.conjugate import gram_form
from samplers.losses.energy import Energy
from samplers.losses.formulas import MOST_SUMMED, OwnFormula, loss_slope, loss_value, weighted_sum
from samplers.losses.pointwise import as_loss, call_on_lanes
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.rows import RowLoss
from samplers.moves.base import Sample
from samplers.moves.compiled import CompiledMove, Stretch
from samplers.moves.target import Target
from samplers.priors.base import Prior
from samplers.priors.lines import NO_PARTNER, advance, open_line, rise, sweep, try_offers, try_step

_AN_ENTRY = 2e-8  # seconds for each entry of X, in a sweep of a block
_MOST_UPDATES, _MOST_SWEEPS = 30_000, 400  # between two draws
_DRAWS_BETWEEN_SUMS = 8  # of the predictions, which cost a sweep and clear the rounding of the updates
_ENERGY, _SLOPE, _CURVATURE = _NOTES = range(3)
_ALIKE = 0.6  # a correlation from which a column can stand in for another
_MAX_PAIRED = 5000  # columns up to which all their correlations are worth finding
_CURVATURE_POINTS = 64  # enough for one row's mean curvature, whose noise then averages out over the rows
_IN_RANGE = 1e-9  # relative: what of a quadratic's b may lie outside the range of its A
_FLAT = 1e-100  # stands for a curvature of 0, to divide by


class SweptRows(NamedTuple):
    formula: Any
    is_squared: bool  # the energy is then a parabola along a line, and a trial needs no pass over the rows
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    constant: float  # that the energy has beside the rows


class LinearModel(NamedTuple):
    rows: SweptRows
    columns: np.ndarray  # (d, n)
    labels: np.ndarray  # (n, 2): y and the weight
    curvatures: np.ndarray  # (n,): typical second derivatives in the prediction, weights included
    widths: np.ndarray  # (d,). `lines.sweep` says what this and the next three are
    pulls: np.ndarray
    partners: np.ndarray
    signs: np.ndarray
    predictions: np.ndarray  # (n, LANES). This and the rest are one thread's workspace
    direction: np.ndarray  # (n, LANES): of the predictions along the open line
    notes: np.ndarray  # (3, LANES)
    offers: np.ndarray  # (d, LANES)
    allowances: np.ndarray

    def with_own_workspace(self) -> "LinearModel":
        dim, rows = self.columns.shape
        lengths = {"predictions": rows, "direction": rows, "notes": len(_NOTES), "offers": dim, "allowances": dim}
        workspace: dict[str, Any] = {name: aligned_empty((length, LANES)) for name, length in lengths.items()}
        return self._replace(**workspace)


@implements(open_line, LinearModel)
def _open_line(model: LinearModel, own: Lanes, j: int, a: Lanes, k: int, b: Lanes) -> tuple[Lanes, Lanes]:
    rows = model.rows
    predictions = view(model.predictions, 0)
    notes = view(model.notes, 0)
    first = model.columns[j]
    second = model.columns[k]
    slope = full(a, 0.0)
    curvature = full(a, _FLAT)
    for i in range(len(rows.y)):
        direction = own * predictions[i] + a * first[i] + b * second[i]
        view(model.direction, 0)[i] = direction
        curved = model.curvatures[i] * direction
        curvature += curved * direction
        if rows.is_squared:
            slope += curved * (predictions[i] - rows.y[i])
        else:
            slope += rows.weights[i] * direction * loss_slope(rows.formula, predictions[i], full(a, rows.y[i]))
    notes[_SLOPE] = slope
    notes[_CURVATURE] = curvature
    return slope, curvature


@implements(rise, LinearModel)
def _rise(model: LinearModel, t: Lanes) -> tuple[Lanes, Lanes]:
    rows = model.rows
    notes = view(model.notes, 0)
    if rows.is_squared:
        return t * (notes[_SLOPE] + 0.5 * t * notes[_CURVATURE]), notes[_SLOPE] + t * notes[_CURVATURE]
    energy = full(t, 0.0)
    slope = full(t, 0.0)
    for i in range(len(rows.y)):
        direction = view(model.direction, 0)[i]
        y = full(t, rows.y[i])
        prediction = view(model.predictions, 0)[i] + t * direction
        energy += rows.weights[i] * loss_value(rows.formula, prediction, y)
        slope += rows.weights[i] * direction * loss_slope(rows.formula, prediction, y)
    return energy - notes[_ENERGY], slope


@implements(advance, LinearModel)
def _advance(model: LinearModel, t: Lanes, risen: Lanes) -> None:
    if any_lane(abs(t) > 0.0):
        predictions = view(model.predictions, 0)
        notes = view(model.notes, 0)
        for i in range(len(model.rows.y)):
            predictions[i] = predictions[i] + t * view(model.direction, 0)[i]
        notes[_ENERGY] = notes[_ENERGY] + risen


@implements(try_offers, LinearModel)
def _try_offers(model: LinearModel, block: np.ndarray) -> None:
    """One pass over the rows both carries out the last coordinate's step and judges this one's."""
    rows = model.rows
    x = view(block, 0)
    predictions = view(model.predictions, 0)
    last = model.columns[0]
    taken = full(block, 0.0)
    energy = view(model.notes, 0)[_ENERGY]
    for j in range(len(block)):
        column = model.columns[j]
        offer = view(model.offers, 0)[j]
        step = offer - x[j]
        even = odd = full(block, 0.0)  # two sums hide each other's latency
        if rows.is_squared:
            for i in range(len(column)):
                prediction = predictions[i] = predictions[i] + taken * last[i]
                even, odd = odd, even + (model.curvatures[i] * column[i]) * (prediction - rows.y[i])
            risen = step * (even + odd) + step * step * (0.5 / model.widths[j] ** 2)
        else:
            for i in range(len(column)):
                prediction = predictions[i] = predictions[i] + taken * last[i]
                losses = loss_value(rows.formula, prediction + step * column[i], full(block, rows.y[i]))
                even, odd = odd, even + rows.weights[i] * losses
            risen = even + odd - energy
        accepted = risen < view(model.allowances, 0)[j]
        x[j] = where(accepted, offer, x[j])
        last = column
        taken = where(accepted, step, 0.0)
        energy = energy + where(accepted, risen, 0.0)
    for i in range(len(last)):
        predictions[i] = predictions[i] + taken * last[i]
    view(model.notes, 0)[_ENERGY] = energy


@implements(try_step, LinearModel)
def _try_step(model: LinearModel, j: int, a: Lanes, k: int, b: Lanes, allowance: Lanes) -> Lanes:
    predictions = view(model.predictions, 0)
    trials = view(model.direction, 0)
    notes = view(model.notes, 0)
    first = model.columns[j]
    second = model.columns[k]
    energy = full(a, 0.0)
    for i in range(len(first)):
        trials[i] = predictions[i] + a * first[i] + b * second[i]
    for start in range(0, len(first), MOST_SUMMED):
        labels = model.labels[start : start + MOST_SUMMED]
        energy += weighted_sum(model.rows.formula, view(model.direction, start * LANES), labels)
    accepted = energy - notes[_ENERGY] < allowance
    if any_lane(accepted):
        for i in range(len(first)):
            predictions[i] = where(accepted, trials[i], predictions[i])
        notes[_ENERGY] = where(accepted, energy, notes[_ENERGY])
    return accepted


@inline
def _predict(model: LinearModel, block: np.ndarray) -> None:
    rows = model.rows
    energy = full(block, 0.0)
    for i in range(len(rows.y)):
        prediction = combine(block, rows.X[i])
        view(model.predictions, 0)[i] = prediction
        energy += rows.weights[i] * loss_value(rows.formula, prediction, full(block, rows.y[i]))
    view(model.notes, 0)[_ENERGY] = energy


@lean_kernel
def _run(geometry: Any, model: LinearModel, stretch: Stretch, block: np.ndarray) -> None:
    points, streams, thin, first, end, values, energy = stretch
    for start in range(0, len(points), LANES):
        fill_block(points, start, block)
        for column in range(first, end):
            if (column - first) % _DRAWS_BETWEEN_SUMS == 0:
                _predict(model, block)
            for _ in range(thin):
                sweep(geometry, model, block, streams[start // LANES])
            for lane in range(min(LANES, len(points) - start)):
                energy[start + lane, column] = model.notes[_ENERGY, lane] + model.rows.constant
                copy_lane(block, lane, values[start + lane, column])


class Sweep(CompiledMove):
    name = "sweep"
    min_windows = 3
    thin = 2
    particle_correlation = 0.25  # no proposal is fitted to the particles, so what is left of them biases nothing

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        if not target.prior.has_sweep:
            raise ValueError(f"method='sweep' needs a built-in prior that has a sweep, and {target.prior!r} has none")
        rows = rows_to_sweep(target.prior, target.energy)
        if rows is None:
            raise ValueError(
                "method='sweep' needs a compiled EmpiricalRisk, or a QuadraticLoss that is a sum of squares"
            )
        self._rows = rows
        self.cost = _AN_ENTRY * rows.X.size
        self.max_thin = min(2 + _MOST_UPDATES // target.prior.dim, _MOST_SWEEPS)
        target.met_forbidden |= isinstance(rows.formula, OwnFormula)  # the kernel would not tell

    def tune(self, sample: Sample, rng: np.random.Generator) -> None:
        self._model = linear_model(self._rows, sample.points)

    def run_kernel(self, stretch: Stretch) -> None:
        block = aligned_empty((stretch.points.shape[1], LANES))
        _run(self.target.prior.geometry, self._model.with_own_workspace(), stretch, block)

    def correlation(self, before: np.ndarray, now: np.ndarray) -> float:
        """Each coordinate counts by its variance, so that a few large ones are not hidden among a thousand near 0."""
        before = before - before.mean(axis=0)
        now = now - now.mean(axis=0)
        squares = np.vdot(before, before) * np.vdot(now, now)
        return float(np.vdot(before, now) / np.sqrt(squares)) if squares else 0.0


def rows_to_sweep(prior: Prior, energy: Energy) -> SweptRows | None:
    """The energy as one table of rows, if the prior has a sweep and the losses are compiled and of one kind."""
    if not prior.has_sweep or not any(term.rate for term in energy.terms):
        return None
    losses = [term.loss for term in energy.terms]
    if all(isinstance(loss, RowLoss) and loss.loss.key == losses[0].loss.key for loss in losses):
        if losses[0].loss.formula is None:
            return None
        table = np.vstack([term.loss.shortest * np.append(np.ones(prior.dim + 1), term.rate) for term in energy.terms])
        X, y, weights = (np.ascontiguousarray(part) for part in (table[:, :-2], table[:, -2], table[:, -1]))
        return SweptRows(losses[0].loss.formula, losses[0].loss.name == "squared", X, y, weights, 0.0)
    quadratic = gram_form(prior, energy)
    return None if quadratic is None else _rows_of_quadratic(quadratic)


def _rows_of_quadratic(quadratic: QuadraticLoss) -> SweptRows | None:
    """A row for each eigenvector. None unless the quadratic is a sum of squares."""
    curvatures, directions = np.linalg.eigh(quadratic.A)
    kept = curvatures > _IN_RANGE * np.abs(curvatures).max()
    along = quadratic.b @ directions
    if not (kept.any() and quadratic.is_convex()) or np.abs(along[~kept]).sum() > _IN_RANGE * np.abs(along).sum():
        return None
    y = along[kept] / curvatures[kept]
    weights = curvatures[kept] / 2
    constant = float(quadratic.constant - weights @ y**2)
    return SweptRows(as_loss("squared").formula, True, directions.T[kept].copy(), y, weights, constant)


def linear_model(rows: SweptRows, points: np.ndarray) -> LinearModel:
    """`points` follow the target, and tell what is typical of it."""
    few = points[:: max(len(points) // _CURVATURE_POINTS, 1)]
    predictions = np.einsum("ij,kj->ki", rows.X, few)
    slopes = call_on_lanes(rows.formula, True, predictions, rows.y, predictions.shape)
    curvatures = rows.weights * (2.0 if rows.is_squared else _row_curvatures(predictions, slopes))
    widths = 1 / np.sqrt(np.einsum("i,ij,ij->j", curvatures, rows.X, rows.X) + _FLAT)
    pulls = np.abs(few / widths - np.einsum("ki,ij->kj", slopes * rows.weights, rows.X) * widths).mean(axis=0)
    no_workspace = [np.empty((0, LANES))] * 5
    columns = rows.X.T.copy()
    labels = np.column_stack([rows.y, rows.weights])
    return LinearModel(rows, columns, labels, curvatures, widths, pulls, *_partners(rows.X, curvatures), *no_workspace)


def _row_curvatures(predictions: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The regression of each row's slope on its prediction, which a loss with a corner has too."""
    offsets = predictions - predictions.mean(axis=0)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.abs((slopes * offsets).sum(axis=0) / (offsets**2).sum(axis=0)), posinf=0.0)


def _partners(X: np.ndarray, curvatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dim = X.shape[1]
    if dim > _MAX_PAIRED:
        return np.full(dim, NO_PARTNER), np.ones(dim)
    scaled = X * np.sqrt(curvatures)[:, None]
    scaled /= np.sqrt((scaled**2).sum(axis=0)) + _FLAT
    correlations = scaled.T @ scaled
    np.fill_diagonal(correlations, 0.0)
    nearest = np.abs(correlations, dtype=np.float32).argmax(axis=1)  # so that BLAS's last bits cannot pick the partner
    found = correlations[np.arange(dim), nearest]
    return np.where(np.abs(found) > _ALIKE, nearest, NO_PARTNER), np.copysign(1.0, found)
