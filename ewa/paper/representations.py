"""What the tasks share: a map from theta and a row x to a few features in [-1, 1], on which each task learns its links.

Features of many thetas lie in blocks of the shape (blocks, rows, features, LANES), with a theta in each lane.
"""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ewa.kernels.projections import add_pulled_back, fill_indices
from samplers.toolkit import LANES, Prior, as_count, as_floats, in_blocks, out_of_blocks

_ROUNDING = 1e-12  # by which an index may pass 1
_FLOAT32_ROUNDING = 1e-6  # and a feature, which JAX computes in float32
_JAX_ROWS = 256  # in each call, since JAX compiles anew for each shape


class FeatureError(ValueError):
    """A fault of a feature map. Whoever knows which task the row is of adds that."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row


class Representation:
    count: int  # of the features
    has_gradient = True
    is_compiled = True  # whether threads may share its work

    def check_prior(self, prior: Prior) -> None:
        """Raise if it does not suit."""

    def columns(self, prior: Prior) -> int | None:
        """Of X, if they are known."""
        raise NotImplementedError

    def for_rows(self, prior: Prior, theta: np.ndarray, X: np.ndarray) -> "Representation":
        """Itself, ready for rows like these. Raises if their features can leave [-1, 1]. `theta` is any point."""
        raise NotImplementedError

    def features(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        """In blocks, at the precision of X."""
        raise NotImplementedError

    def pulled_back(self, thetas: np.ndarray, X: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The gradients (thetas, dim) of a loss that has these slopes in the features."""
        raise NotImplementedError

    def key(self) -> Any:
        """Equal for representations that are the same."""
        raise NotImplementedError

    def table(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The features as (thetas, rows, count), in float64."""
        blocks = self.features(thetas, X.astype(np.float64, copy=False))
        return np.clip(blocks.transpose(0, 3, 1, 2).reshape(-1, len(X), self.count)[: len(thetas)], -1.0, 1.0)


class Indices(Representation):
    """Several indices that the tasks share. A task predicts by the sum of a link of each, with one constant.

    theta holds the indices one after another, so its prior has `k` times as many coordinates as X has columns. Each
    index of a row must stay in [-1, 1]. With the linear dictionary `Chebyshev(2)`, this is the dictionary learning of
    Alquier, Mai and Pontil (2017).

    Parameters
    ----------
    k : int
        The number of indices.

    Examples
    --------
    >>> import ewa, samplers
    >>> prior = samplers.Product(a=samplers.L1Sphere(4), b=samplers.L1Sphere(4))
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=5.0)
    >>> learner = ewa.EWALL(prior, links, eta=100.0, representation=Indices(2), rng=0)
    >>> learner.learn_task(*ewa.simulate(tasks=1, rows=20, features=4, rng=0)[1][0]).predictions.shape
    (20,)
    """

    def __init__(self, k: int) -> None:
        self.count = as_count("k", k)

    def check_prior(self, prior: Prior) -> None:
        if prior.reach is None:
            raise ValueError(
                "EWALL needs a bounded prior that is built in (a ball, a sphere, a Box or a Simplex), "
                "so that theta . x stays in [-1, 1]. Any proper prior serves a FeatureMap"
            )
        if prior.dim % self.count:
            raise ValueError(f"theta cannot hold {self.count} indices of one length in its {prior.dim} coordinates")

    def columns(self, prior: Prior) -> int:
        return prior.dim // self.count

    def for_rows(self, prior: Prior, theta: np.ndarray, X: np.ndarray) -> "Indices":
        assert prior.reach is not None
        reach = prior.reach.reshape(self.count, -1).max(axis=0)
        if (sizes := np.abs(X) * reach).max() > 1 + _ROUNDING:
            i, j = np.unravel_index(sizes.argmax(), X.shape)
            raise FeatureError(
                f"X[{i}, {j}] is {X[i, j]:g}, so the index theta . x can leave [-1, 1]: scale this feature into "
                f"[-{1 / reach[j]:g}, {1 / reach[j]:g}] and clip new rows, or use a FeatureMap that ends in tanh, or "
                "SingleIndexRegressor, which scales for you"
            )
        for one_index in np.eye(self.count):
            largest = np.abs(prior.extremes(np.kron(one_index, X))).max(axis=0)
            if largest.max() > 1 + _ROUNDING:
                raise FeatureError(
                    f"for X[{largest.argmax()}], {prior!r} allows an index theta . x of {largest.max():g}, outside "
                    "[-1, 1]: scale the features, or use a smaller prior"
                )
        return self

    def features(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        blocks = in_blocks(thetas, X.dtype)
        out = np.empty((len(blocks), len(X), self.count, LANES), X.dtype)
        fill_indices(blocks.reshape(len(blocks), self.count, -1, LANES), np.ascontiguousarray(X), out)
        return out

    def pulled_back(self, thetas: np.ndarray, X: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(slopes), self.count, X.shape[1], LANES), X.dtype)
        add_pulled_back(slopes, X, sums)
        return out_of_blocks(sums.reshape(len(sums), -1, LANES), len(thetas))

    def key(self) -> Any:
        return self.count

    def __repr__(self) -> str:
        return f"Indices({self.count})"


class FeatureMap(Representation):
    """Any map to a few features that the tasks share. A task predicts by the sum of a link of each, with one constant.

    Parameters
    ----------
    f : callable
        `f(theta, X)` gives the features (rows, k) of the rows X, each in [-1, 1]. A row's features may depend on that
        row alone. It is a Python or Numba function; or one that returns a JAX array, whose gradient then moves pi_t.

    Examples
    --------
    >>> import ewa, numpy as np, samplers
    >>> soft_step = FeatureMap(lambda theta, X: np.tanh(4 * (X[:, :1] - theta[0])))
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=50.0)
    >>> learner = ewa.EWALL(samplers.Gaussian(0.0, 1.0), links, eta=5000.0, representation=soft_step, rng=0)
    >>> X = np.random.default_rng(0).uniform(-2, 2, (100, 1))
    >>> result = learner.learn_task(X, np.tanh(4 * (X[:, 0] - 0.5)))
    >>> float(learner.cloud.mean()[0].round(1))
    0.5
    """

    is_compiled = False

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise TypeError(f"FeatureMap takes a function of theta and X, not {f!r}")
        self.function = f
        self.__name__ = repr(self)  # by which a saved model asks for it

    def columns(self, prior: Prior) -> int | None:
        return None

    def for_rows(self, prior: Prior, theta: np.ndarray, X: np.ndarray) -> "Representation":
        found = self.function(theta.copy(), X.copy())
        if np.ndim(found) != 2 or len(found) != len(X) or not np.shape(found)[1]:
            raise FeatureError(f"the feature map must return the shape ({len(X)}, k), not {np.shape(found)}")
        is_jax = "jax" in sys.modules and isinstance(found, sys.modules["jax"].Array)
        return (_JaxMap if is_jax else _PythonMap)(self.function, X.shape[1], np.shape(found)[1])

    def __repr__(self) -> str:
        return f"FeatureMap({getattr(self.function, '__name__', self.function)})"


class _PythonMap(FeatureMap):
    """A feature map that has met its first rows, and so knows its shapes."""

    has_gradient = False

    def __init__(self, function: Callable[..., Any], columns: int, count: int) -> None:
        super().__init__(function)
        self._columns = columns
        self.count = count

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self._columns, self.count)

    def columns(self, prior: Prior) -> int:
        return self._columns

    def for_rows(self, prior: Prior, theta: np.ndarray, X: np.ndarray) -> Representation:
        self.features(theta[None], X)
        return self

    def features(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        values = self._values(thetas, X)
        if not (is_inside := np.abs(values) <= 1 + _FLOAT32_ROUNDING).all():
            k, row, j = np.unravel_index(is_inside.argmin(), values.shape)
            shown = np.array2string(thetas[k], precision=4, threshold=10)
            raise FeatureError(
                f"feature {j} is {values[k, row, j]:g} at theta = {shown}, and must lie in [-1, 1]", int(row)
            )
        return in_blocks(values.reshape(len(values), -1), X.dtype).reshape(-1, len(X), self.count, LANES)

    def _values(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        """(thetas, rows, count). The function gets copies, which it may write to."""
        out = np.empty((len(thetas), len(X), self.count))
        for own, theta in zip(out, thetas, strict=True):
            found = as_floats(self.function(theta.copy(), X.astype(np.float64)))
            if found.shape != own.shape:
                raise FeatureError(f"the feature map must return the shape {own.shape}, not {found.shape}", len(X) - 1)
            own[:] = found
        return out

    def key(self) -> Any:
        return (id(self.function),)


class _JaxMap(_PythonMap):
    """It runs in JAX's own mode, which by default is float32, on one block of thetas and a fixed number of rows."""

    has_gradient = True

    @cached_property
    def _compiled(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        import jax

        def pulled_back(theta: Any, X: Any, slopes: Any) -> Any:
            features, pull_back = jax.vjp(lambda theta: self.function(theta, X), theta)
            return pull_back(slopes.astype(features.dtype))[0]

        return jax.jit(jax.vmap(self.function, (0, None))), jax.jit(jax.vmap(pulled_back, (0, None, 2)))

    def _values(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        pieces = _padded(X, _JAX_ROWS, "edge")
        blocks = [
            np.hstack([self._compiled[0](own, rows) for rows in pieces]) for own in _padded(thetas, LANES, "edge")
        ]
        return np.vstack(blocks)[: len(thetas), : len(X)]

    def pulled_back(self, thetas: np.ndarray, X: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        pieces = _padded(X, _JAX_ROWS, "edge")
        sums = []
        for own, own_slopes in zip(_padded(thetas, LANES, "edge"), slopes, strict=True):
            parts = zip(pieces, _padded(own_slopes, _JAX_ROWS, "constant"), strict=True)
            sums.append(np.sum([self._compiled[1](own, rows, part) for rows, part in parts], axis=0))
        gradients = np.vstack(sums)[: len(thetas)]
        if np.isnan(gradients).any() and np.isfinite(slopes).all():
            raise FeatureError(
                f"or a later one, JAX finds a NaN in the gradient of {self!r}. It does so at the "
                "corner of a square root or a norm, and in the unused branch of a `where`"
            )
        return gradients


def _padded(array: np.ndarray, length: int, mode: Any) -> np.ndarray:
    """Cut along the first axis into pieces of this length."""
    widths = [(0, -len(array) % length)] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array, widths, mode).reshape(-1, length, *array.shape[1:])


def as_representation(representation: Any) -> Representation:
    if representation is None:
        return Indices(1)
    if not isinstance(representation, Representation):
        raise TypeError(f"representation must be None, Indices(k) or FeatureMap(f), not {representation!r}")
    return representation


def is_one_index(representation: Representation) -> bool:
    return isinstance(representation, Indices) and representation.count == 1
