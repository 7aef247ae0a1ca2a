"""Hierarchical models in JAX, on unconstrained coordinates.

The first coordinate of each is the log of a group's scale.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Hierarchy(NamedTuple):
    loss: Callable  # minus the log density, of x and the data
    data: tuple
    dim: int


def _half_cauchy(log_scale):
    return jnp.logaddexp(log_scale, -log_scale).sum()


def _half_normal(log_scale):
    return 0.5 * jnp.exp(2 * log_scale) - log_scale


def _normal(residuals, log_scale):
    return 0.5 * (residuals**2).sum() * jnp.exp(-2 * log_scale) + residuals.size * log_scale


def centred_means(groups: int = 60) -> Hierarchy:
    """One noisy measurement of each mean, so the law has a funnel's neck."""

    def loss(x, data):
        log_tau, mu, means = x[0], x[1], x[2:]
        return _normal(data[0] - means, 0.0) + _normal(means - mu, log_tau) + _half_normal(log_tau) + 0.5 * mu**2

    y = np.random.default_rng(0).normal(size=groups)
    return Hierarchy(loss, ((y - y.mean()) / y.std() * np.sqrt(1.81),), groups + 2)


def horseshoe(rows: int = 100, features: int = 50) -> Hierarchy:
    """Carvalho, Polson and Scott (2010), non-centred, with five true coefficients."""

    def loss(x, data):
        X, y = data
        log_tau, log_sigma, log_local, scores = x[0], x[1], x[2 : 2 + features], x[2 + features :]
        coefficients = scores * jnp.exp(log_local + log_tau)
        prior = 0.5 * (scores**2).sum() + _half_cauchy(log_local) + _half_cauchy(log_tau) + _half_normal(log_sigma)
        return _normal(y - X @ coefficients, log_sigma) + prior

    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    return Hierarchy(loss, (X, X[:, :5] @ [2.0, -1.5, 1.0, 0.5, -0.5] + rng.normal(size=rows)), 2 + 2 * features)


def varying_intercepts(groups: int, rows_a_group: int = 5) -> Hierarchy:
    """A centred regression with one slope, and groups of uneven sizes."""

    def loss(x, data):
        group, feature, y = data
        log_tau, log_sigma, mu, slope, intercepts = x[0], x[1], x[2], x[3], x[4:]
        prior = _normal(intercepts - mu, log_tau) + _half_normal(log_tau) + _half_normal(log_sigma)
        return _normal(y - intercepts[group] - slope * feature, log_sigma) + prior + (mu**2 + slope**2) / 200

    rng, rows = np.random.default_rng(0), groups * rows_a_group
    group, feature = rng.integers(groups, size=rows), rng.normal(size=rows)
    y = rng.normal(1.0, 0.5, groups)[group] + 0.7 * feature + rng.normal(size=rows)
    return Hierarchy(loss, (group, feature, y), groups + 4)


def hierarchies() -> dict[str, Hierarchy]:
    return {
        "60 centred means": centred_means(),
        "a horseshoe, 50 features": horseshoe(),
        "varying intercepts, 100 groups": varying_intercepts(100),
        "varying intercepts, 1,000 groups": varying_intercepts(1000),
    }
