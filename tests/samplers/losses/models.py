"""A dozen models of two parameters, each as a loss in Python, Numba, JAX and PyTorch."""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from samplers import from_jax, from_torch

ROUNDS, ROWS = 3, 8


class Model(NamedTuple):
    make: Any  # of the array library, the loss of x and data
    data: Any  # of a generator, one round's data
    special: Any = None  # the losses that need a library's own functions, by its name


def rows(rng):
    X = rng.normal(size=(ROWS, 2))
    return X, X @ [1.0, -0.5] + 0.5 * rng.normal(size=ROWS)


def labels(rng):
    X, y = rows(rng)
    return X, np.sign(y)


def squares(xp):
    return lambda x, data: ((data[0] @ x - data[1]) ** 2).sum()


def squares_by_columns(x, data):  # Numba's matrix product takes one type only
    return ((data[0][:, 0] * x[0] + data[0][:, 1] * x[1] - data[1]) ** 2).sum()


def gaussian_process(xp):
    def loss(x, data):
        distances, identity, y = data
        factor = xp.linalg.cholesky(xp.exp(-distances * xp.exp(x[0])) + xp.exp(x[1] - 2) * identity)
        return 0.5 * (xp.linalg.solve(factor, y) ** 2).sum() + xp.log(xp.diag(factor)).sum()

    return loss


def process_data(rng):
    t = np.sort(rng.uniform(0, 5, ROWS))
    return (t[:, None] - t) ** 2, np.eye(ROWS), np.sin(t) + 0.3 * rng.normal(size=ROWS)


def normal_in_torch(x, y):
    import torch

    return -torch.distributions.Normal(x[0], x[1].exp()).log_prob(y).sum() - 0.5 * len(y) * np.log(2 * np.pi)


def correlated_in_torch(x, y):
    import torch

    law = torch.distributions.MultivariateNormal(x[0].expand(len(y)), x[1].exp() * torch.eye(len(y)))
    return -law.log_prob(y) - 0.5 * len(y) * np.log(2 * np.pi)


def branching(xp):
    def loss(x, y):
        if x[0] < 0:
            return np.inf
        return ((y - x[0]) ** 2).sum() + x[1] ** 2

    return loss


def halving_in_python(x, y):
    size, steps = 4 + (x**2).sum() * 8, 0.0
    while size > 1:
        size, steps = size / 2, steps + 1
    return steps + size + (x[0] - y[0]) ** 2


def halving_in_jax(x, y):
    import jax

    size, steps = jax.lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (4 + (x**2).sum() * 8, 0.0))
    return steps + size + (x[0] - y[0]) ** 2


def values(rng):
    return 0.5 + rng.normal(size=ROWS)


MODELS = {
    "regression": Model(squares, rows),
    "logistic": Model(lambda xp: lambda x, data: xp.log1p(xp.exp(-data[1] * (data[0] @ x))).sum(), labels),
    "no gradient": Model(lambda xp: lambda x, data: ((data[0] @ x) * data[1] < 0).sum(), labels),
    "float32": Model(
        squares, lambda rng: tuple(a.astype(np.float32) for a in rows(rng)), {"numba": squares_by_columns}
    ),
    "integer features": Model(
        squares, lambda rng: (rng.integers(-1, 2, (ROWS, 2)), rng.integers(0, 2, ROWS)), {"numba": squares_by_columns}
    ),
    "groups and counts": Model(
        lambda xp: lambda x, data: (xp.exp(x[data[0]]) - data[1] * x[data[0]]).sum(),
        lambda rng: (rng.integers(0, 2, ROWS).astype(np.uint8), rng.poisson(2.0, ROWS)),
    ),
    "a slice's bound": Model(
        lambda xp: lambda x, data: ((data[0][: data[1]] - x[0]) ** 2).sum() + abs(x[1] - x[0]),
        lambda rng: (values(rng), 5),
    ),
    "gaussian process": Model(gaussian_process, process_data),
    "distributions": Model(
        lambda xp: lambda x, y: 0.5 * ((y - x[0]) ** 2).sum() * xp.exp(-2 * x[1]) + len(y) * x[1],
        values,
        {"torch": normal_in_torch},
    ),
    "distributions that vmap refuses": Model(
        lambda xp: lambda x, y: 0.5 * ((y - x[0]) ** 2).sum() * xp.exp(-x[1]) + 0.5 * len(y) * x[1],
        values,
        {"torch": correlated_in_torch},
    ),
    "a branch that forbids": Model(branching, values),
    "a while loop": Model(lambda xp: halving_in_python, values, {"jax": halving_in_jax}),
}


def function_in(library, name):
    if library == "jax":
        import jax.numpy as xp
    elif library == "torch":
        import torch as xp
    else:
        xp = np
    return (MODELS[name].special or {}).get(library) or MODELS[name].make(xp)


@cache
def loss_in(library, name):
    wrap = {"python": lambda f: f, "numba": numba.njit, "jax": from_jax, "torch": from_torch}[library]
    return wrap(function_in(library, name))


def rounds_of(name):
    rng = np.random.default_rng(0)
    return [MODELS[name].data(rng) for _ in range(ROUNDS)]
