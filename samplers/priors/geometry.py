"""A prior as kernels see it: a density over positions u in R^d, and a map from a position to a point x.

On a ball and under a Gaussian, x = u. A sphere has no volume, so there x = R u/|u|_1, and u gets the density

    |u|_1^-d exp(-(log |u|_2)^2 / (2 thickness^2)),

under which x is uniform on the sphere and log |u|_2 is an independent Gaussian. Any thickness is exact; one near the
posterior's own width makes u nearly Gaussian, and lets a move cross the sphere's edges without noticing them.
"""

import math
from typing import NamedTuple

import numpy as np

from samplers.kernels.jit import inline, lean_kernel
from samplers.kernels.linalg import copy_into, dot, weighted_l1

BALL, SPHERE, GAUSSIAN, SPARSE = range(4)
SPARSITY = 0.1  # each further non-zero coordinate multiplies the sparse prior's weight by this


class Geometry(NamedTuple):
    kind: int
    radius: float
    weights: np.ndarray  # of the norm, or a Gaussian's 1/scale
    centre: np.ndarray


@inline
def place(geometry: Geometry, thickness: float, position: np.ndarray, point: np.ndarray) -> float:
    """Write the point of a position, and return the position's log prior up to a constant: -inf outside."""
    if geometry.kind == SPHERE:
        norm = weighted_l1(position, geometry.weights)
        if not 0.0 < norm < math.inf:
            return -math.inf
        factor = geometry.radius / norm
        for j in range(len(position)):
            point[j] = factor * position[j]
        return -len(position) * math.log(norm) - 0.125 * (math.log(dot(position, position)) / thickness) ** 2
    copy_into(point, position)
    if geometry.kind == GAUSSIAN:
        squares = 0.0
        for j in range(len(position)):
            squares += ((position[j] - geometry.centre[j]) * geometry.weights[j]) ** 2
        return -0.5 * squares if squares < math.inf else -math.inf
    return 0.0 if weighted_l1(position, geometry.weights) <= geometry.radius else -math.inf


@lean_kernel
def place_all(
    geometry: Geometry, thickness: float, positions: np.ndarray, points: np.ndarray, log_priors: np.ndarray
) -> None:
    for i in range(len(positions)):
        log_priors[i] = place(geometry, thickness, positions[i], points[i])


@lean_kernel
def pull_back(geometry: Geometry, thickness: float, position: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the energy's gradient in x into the gradient in u of the energy minus the log prior."""
    if geometry.kind == GAUSSIAN:
        for j in range(len(position)):
            gradient[j] += (position[j] - geometry.centre[j]) * geometry.weights[j] ** 2
    elif geometry.kind == SPHERE:
        norm, square = weighted_l1(position, geometry.weights), dot(position, position)
        along_signs = (len(position) - geometry.radius * dot(gradient, position) / norm) / norm
        outwards = 0.5 * math.log(square) / (thickness**2 * square)
        for j in range(len(position)):
            through_point = gradient[j] * geometry.radius / norm
            gradient[j] = through_point + along_signs * np.sign(position[j]) + outwards * position[j]
