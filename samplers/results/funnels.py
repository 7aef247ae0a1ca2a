"""Draws can mix well in the mouth of a funnel and never enter its neck, and no ESS or R-hat need show that.

The log density does. Of the log-concave laws it varies most under the exponential, where it is -Gamma(d). A spike or a
narrow mode makes it rise as far as a neck does, and two more tests tell them apart. In a neck several
coordinates are narrow together, so a law whose coordinates are independent has none. And chains are slow in a neck.
"""

import numpy as np

from samplers.results.findings import Finding

_DENSEST = 0.01  # the share of the draws whose log density is set against the mean
_MOST_RISE, _RISE_ALLOWANCE = 1.2, 0.3  # a factor and nats, which leave room for noise and for tails like a t(3)'s
_MOST_LINGERING = 0.2  # the share of those that follow another. It is under 0.1 where they mix, and over 0.3 in a neck
_NEIGHBOURS = 25  # on either side of a value, whose spacing gives its marginal log density to 0.14
_INDEPENDENT = 0.35  # nats, times sqrt(dim): the quartiles' distance in a log copula density that is only that noise


def funnel_in_chains(
    values: np.ndarray, energy: np.ndarray, log_density: np.ndarray, rescaled: tuple[int, ...]
) -> list[Finding]:
    """A move that cannot go deeper into a neck lingers just before it. The necks of `rescaled` scales do not count."""
    if not funnel_findings(values, energy, log_density):
        return []
    if rescaled:
        scales = values[..., list(rescaled)].reshape(energy.size, -1)
        logs = np.log(scales, out=scales.copy(), where=(scales > 0).all(axis=0))
        terms = np.column_stack([np.ones(len(logs)), logs, logs**2])
        energy, log_density = (_residuals(heights, terms) for heights in (energy, log_density))
    is_densest = log_density >= np.quantile(log_density, 1 - _DENSEST)
    lingers = (is_densest[:, 1:] & is_densest[:, :-1]).sum() > _MOST_LINGERING * is_densest.sum()
    return _steep_rise(energy, log_density, values.shape[-1]) if lingers else []


def funnel_findings(values: np.ndarray, energy: np.ndarray, log_density: np.ndarray) -> list[Finding]:
    findings = _steep_rise(energy, log_density, values.shape[-1])
    return [] if findings and _are_independent(values.reshape(energy.size, -1), log_density.ravel()) else findings


def _steep_rise(energy: np.ndarray, log_density: np.ndarray, dim: int) -> list[Finding]:
    """A rise that is due to the prior's own heavy tails does not count."""
    from scipy.special import gammaincinv

    rise = min(np.quantile(heights, 1 - _DENSEST) - heights.mean() for heights in (log_density, -energy))
    usual = dim - gammaincinv(dim, _DENSEST)
    if rise <= _MOST_RISE * usual + _RISE_ALLOWANCE:
        return []
    observation = (
        f"The densest draws are {rise:.1f} nats above the mean, where a law of one scale gives at most {usual:.1f}. "
        "That marks a funnel, whose neck may have been missed."
    )
    return [Finding("funnel", observation)]


def _residuals(heights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    return heights - (terms @ np.linalg.lstsq(terms, heights.ravel())[0]).reshape(heights.shape)


def _are_independent(points: np.ndarray, log_density: np.ndarray) -> bool:
    """Whether the marginal densities explain the joint one."""
    count, dim = points.shape
    ranks = points.argsort(axis=0).argsort(axis=0)
    ordered = np.sort(points, axis=0)
    below = np.maximum(ranks - _NEIGHBOURS, 0)
    above = np.minimum(ranks + _NEIGHBOURS, count - 1)
    spacings = (np.take_along_axis(ordered, above, 0) - np.take_along_axis(ordered, below, 0)) / (above - below)
    lower, upper = np.quantile(log_density + np.log(spacings + 1e-300).sum(axis=1), [0.25, 0.75])
    return bool(upper - lower < _INDEPENDENT * np.sqrt(dim))
