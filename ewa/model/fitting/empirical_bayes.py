"""Fitting a structure's variances, drift, noise and outliers, with its indices held fixed."""

import math
from typing import NamedTuple

import numpy as np

from ewa.model.fitting.drift import Residuals, error_variance, fill_errors, likeliest_drift
from ewa.model.forms import FORMS
from ewa.model.full_passes import Deviations, deviations
from ewa.model.kalman import JUMP, RESPONSE, ROWS, SIZE, SQUARES, TALLY_COLUMNS, TRUST, WEIGHT
from ewa.model.likelihoods import Units
from ewa.model.likelihoods.relative import summed_sizes
from ewa.model.outliers import COUNTS_AS, beyond_own_thresholds, find_threshold, winsorised
from ewa.model.structure import MAX_TASK_SLOPES, Past, Structure
from ewa.model.variances import NOISE_PULL, best_dof, log_step
from samplers.toolkit import Growing

_LEAST_NOISE, _MOST_NOISE = 1e-8, 2.0  # as shares of y's variance; with less, the filter loses its precision
_UNJUDGED_ROWS = 32  # among the first rows an outlier drags the fit along, and is better told by its y alone
_DOUBTFUL_ROWS = 20  # with as many, the noise is so uncertain that the threshold for new rows stands twice as far out
_ORDINARY_ROWS = 10  # that count towards a task's spread beside its own: more than one outlier can outweigh
_ROWS_FOR_DRIFT = 32


class Linearisation(NamedTuple):
    """What the indices are improved from."""

    coefficients: np.ndarray  # of each task
    pulls: np.ndarray  # each row's error, over its variance


def bounded_noise(noise: float) -> float:
    return min(max(noise, _LEAST_NOISE), _MOST_NOISE)


def restate(structure: Structure, past: Past, units: Units) -> None:
    """Give the rows their sites in new units, and with their present weights."""
    likelihood = structure.likelihood
    history = past.history
    structure.units = units
    if not likelihood.has_noise:  # such sites follow the fit
        return
    sites = structure.sites.values.copy()
    sites[:, RESPONSE] = likelihood.standardised(history.y, units)
    if len(sites) <= _UNJUDGED_ROWS and not likelihood.by_size:
        sites[:, TRUST] = np.minimum(sites[:, TRUST], winsorised(sites[:, RESPONSE])[1])
    trusted = past.trusted_by(structure.name)
    sites[trusted, TRUST] = 1.0
    sites[trusted, JUMP] = 0.0
    sites[:, WEIGHT] = past.weights * sites[:, TRUST]
    structure.sites = Growing(sites)
    if likelihood.by_size:
        tallies = np.zeros((len(history.codes), TALLY_COLUMNS))
        tallies[: len(structure.tallies.values)] = structure.tallies.values
        tallies[:, SIZE] = summed_sizes(sites[:, RESPONSE], history.tasks, structure.filter.least_size)
        structure.tallies = Growing(tallies)


def adapt(structure: Structure, past: Past, free: float) -> Linearisation:
    """After `solve`: one step towards the likeliest variances. `free` counts the indices' fitted parameters."""
    design = structure.design
    history = past.history
    found = deviations(design, structure.filter, history.lists)
    sloped = structure.sloped
    determined = np.maximum(1 - structure.covariance.diagonal() * structure.ridge, 0)
    structure.common_variances = structure.common_variances.adapted(sloped, structure.mean**2, determined)
    structure.task_variances = structure.task_variances.adapted(
        sloped[:MAX_TASK_SLOPES], found.squares, found.determined
    )
    if not structure.likelihood.has_noise:
        return Linearisation(found.coefficients, _refit_sites(structure, past, found))

    residuals = Residuals(
        found.residuals,
        structure.sites.values,
        past.steps,
        structure.noise_scales(),
        float(design.deviation_variances[0]),
    )
    if FORMS[structure.name].drifts and past.rows >= _ROWS_FOR_DRIFT:
        structure.drift = likeliest_drift(design.drift, residuals, history.lists, past.rows)
        change = float(error_variance(*structure.drift) / error_variance(*design.drift))
        residuals = residuals._replace(level_variance=change * residuals.level_variance)
        found = found._replace(penalties=found.penalties / change)
        structure.noise = max(structure.noise / change, _LEAST_NOISE)
    errors, variances = np.empty((2, len(history)))
    fill_errors(structure.drift, residuals, history.lists, errors, variances)
    variances -= 1 / residuals.sites[:, WEIGHT]
    np.maximum(variances, 0.0, out=variances)  # an outlier's inverse weight swamps the rest
    _judge_rows(structure, past, errors, variances, residuals.scales)
    pulls = errors / (variances + 1 / structure.sites.values[:, WEIGHT])
    squares = np.bincount(history.tasks, errors * pulls)
    # The level is integrated out of these errors, so it takes no degree of freedom.
    residual_dof = max(past.rows - determined.sum() - found.determined[1:].sum(), 0.0)
    residual_dof *= residual_dof / (residual_dof + free + 1e-9)  # about `free` less, but never below 0
    _refit_noise(structure, past, squares, residual_dof, found.penalties)
    return Linearisation(found.coefficients, pulls)


def _refit_sites(structure: Structure, past: Past, found: Deviations) -> np.ndarray:
    sites = structure.sites.values.copy()
    signal = sites[:, RESPONSE] - found.residuals + found.levels[past.history.tasks]
    sites[:, RESPONSE], weights = structure.likelihood.sites(past.history.y, signal).T
    sites[:, WEIGHT] = weights * past.weights
    structure.sites = Growing(sites)
    return sites[:, WEIGHT] * (sites[:, RESPONSE] - signal)


def _judge_rows(
    structure: Structure, past: Past, errors: np.ndarray, variances: np.ndarray, scales: np.ndarray
) -> None:
    """Decide anew which rows are outliers. `variances` are those of the errors less the noise, in its units."""
    tasks = past.history.tasks
    tallies = structure.tallies.values
    units = structure.units
    volatility = (_ORDINARY_ROWS + tallies[:, SQUARES]) / (_ORDINARY_ROWS + tallies[:, ROWS])
    noises = (structure.noise * np.maximum(volatility, np.minimum(scales, 1.0)))[tasks]
    grains = (
        units.grain * (past.history.counts / tallies[:, SIZE])[tasks] if structure.likelihood.by_size else units.grain
    )
    scores = errors / np.maximum(np.sqrt(noises * (1 / np.minimum(past.sample_weights, 1.0) + variances)), grains)
    scores[past.trusted_by(structure.name)] = 0.0
    threshold = find_threshold(scores, past.dates)
    outliers = beyond_own_thresholds(scores, threshold, tasks, past.dates)
    if outliers.any() or structure.sites.values[:, TRUST].min() < 1:
        sites = structure.sites.values.copy()
        sites[:, TRUST] = 1.0
        sites[outliers, TRUST] = COUNTS_AS**2 * noises[outliers] / errors[outliers] ** 2
        sites[:, WEIGHT] = past.weights * sites[:, TRUST]
        structure.sites = Growing(sites)
    structure.threshold = threshold * (1 + _DOUBTFUL_ROWS / past.rows) if units.scale else math.inf
    counted = past.weights * ~(outliers | past.is_mistake)  # in logs a typo may look ordinary, and yet swamp a mean
    structure.correction = structure.likelihood.correction(
        errors, structure.noise * scales[tasks] * (1 + variances), counted, units
    )


def _refit_noise(structure: Structure, past: Past, squares: np.ndarray, dof: float, penalties: np.ndarray) -> None:
    """From each task's weighted squared errors."""
    ratio = float((squares / structure.noise_scales()).sum()) / structure.noise
    step = log_step(ratio, dof, math.log(structure.noise / structure.likelihood.first_noise), NOISE_PULL)
    structure.noise = bounded_noise(structure.noise * math.exp(step))
    tallies = structure.tallies.values.copy()
    tallies[:, SQUARES] = (squares + penalties) / structure.noise
    tallies[:, ROWS] = np.bincount(past.history.tasks, past.weights)
    structure.tallies = Growing(tallies)
    if FORMS[structure.name].task_noise and len(tallies) > 1:
        structure.noise_dof = best_dof(tallies[:, SQUARES], tallies[:, ROWS])
