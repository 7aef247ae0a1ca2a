"""A structure's features: 1, then T_1 .. T_7 of each squashed index, then the standardised columns that have slopes."""

from typing import NamedTuple

import numpy as np

from ewa.estimators.scaling import Clipping
from ewa.kernels.chebyshev import SQUASH, squash
from samplers.toolkit import dot, inline

DEGREE = 7  # with the constant, the paper's dictionary of 8


class Design(NamedTuple):
    clipping: Clipping
    thetas: np.ndarray  # (indices, columns), each index of unit variance
    slopes: np.ndarray  # positions among the columns
    deviation_variances: np.ndarray  # of a task's deviations, in units of the noise: for the leading features


@inline
def feature_count(design: Design) -> int:
    return 1 + DEGREE * len(design.thetas) + len(design.slopes)


@inline
def fill_features(design: Design, row: np.ndarray, x: np.ndarray, features: np.ndarray) -> None:
    """Write the standardised row and its features."""
    clipping = design.clipping
    for j in range(len(x)):
        value = min(max(row[clipping.columns[j]], clipping.low[j]), clipping.high[j])
        x[j] = (value - clipping.centre[j]) / clipping.scale[j]
    features[0] = 1.0
    for k in range(len(design.thetas)):
        z = squash(dot(x, design.thetas[k]))
        before, now = 1.0, z
        for j in range(DEGREE):
            features[1 + k * DEGREE + j] = now
            before, now = now, 2.0 * z * now - before
    for j in range(len(design.slopes)):
        features[1 + DEGREE * len(design.thetas) + j] = x[design.slopes[j]]


@inline
def fill_tangents(design: Design, x: np.ndarray, coefficients: np.ndarray, features: np.ndarray) -> None:
    """After the features, write the derivatives in each theta of the fit that has these coefficients."""
    for k in range(len(design.thetas)):
        z = features[1 + k * DEGREE]
        slope = 0.0
        before, now = 0.0, 1.0  # T_j' = j U_{j-1}
        for j in range(DEGREE):
            slope += coefficients[1 + k * DEGREE + j] * (j + 1) * now
            before, now = now, 2.0 * z * now - before
        slope *= (1.0 - z * z) ** 1.5 / SQUASH**0.5
        for j in range(len(x)):
            features[feature_count(design) + k * len(x) + j] = slope * x[j]
