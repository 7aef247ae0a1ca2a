"""N: sparse regression with 100 rows and 1,000 features, five of them in use, under `StudentT`.

NUTS samples asinh(x/scale), whose tails are light, with a diagonal mass matrix. Both sides' draws are compared there.
"""

import jax.numpy as jnp
import numpy as np

from benchmarks.chains import UNIT, our_side, starting_points
from benchmarks.measure import Peer, Settings, compare
from benchmarks.peers.nuts import nuts_sides
from benchmarks.rows import Target
from samplers import EmpiricalRisk, GibbsPosterior, StudentT

_ROWS, _NOISE, _SCALE, _DOF = 100, 0.5, 0.003, 3.0
_WANTED_ESS = 30_000  # the usual 100,000 would fill gigabytes
_PRECISION = 1 / (2 * _NOISE**2)


def sparse_regression(settings: Settings):
    rng, dim = np.random.default_rng(0), settings.size(1000, 100)
    X = rng.normal(size=(_ROWS, dim))
    y = X[:, :5] @ [2.0, -1.5, 1.0, -1.0, 1.5] + _NOISE * rng.normal(size=_ROWS)
    posterior = GibbsPosterior(StudentT(dim, _SCALE, _DOF), EmpiricalRisk(X, y), rate=_ROWS * _PRECISION)
    ours, peers = our_side(posterior, settings, view=_position, wanted_ess=_WANTED_ESS), []
    if settings.peers:
        starts = _position(starting_points(posterior))
        peers = [Peer(nuts_sides(_log_density, (X, y), starts, settings, dense=False), Target(3, 30))]
    yield from compare(f"sparse regression, n = {_ROWS}, d = {dim:,}", UNIT, ours, peers, settings)


def _position(x: np.ndarray) -> np.ndarray:
    return np.arcsinh(x / _SCALE)


def _log_density(position, X, y):
    score = jnp.sinh(position)
    log_prior = 0.5 * (jnp.log1p(score**2) - (_DOF + 1) * jnp.log1p(score**2 / _DOF)).sum()
    return log_prior - _PRECISION * ((X @ (_SCALE * score) - y) ** 2).sum()
