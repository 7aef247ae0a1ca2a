"""The priors as users meet them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import MAX_DIM, Seed, as_array, as_count, as_generator, as_positive, check_room
from samplers.kernels.lanes import LANES
from samplers.kernels.random import new_stream, seed_words
from samplers.priors.exact import Source, draw, draw_seeded
from samplers.priors.geometry import BALL, GAUSSIAN, SPARSE, SPHERE, Geometry

_ROUNDING = 1e-12


class Prior:
    """What every prior can do. `dim` is its number of coordinates."""

    def __init__(self, kind: int, radius: float, weights: np.ndarray, centre: np.ndarray | None = None) -> None:
        self.dim = as_count("the dimension", len(weights), 1, MAX_DIM)
        centre = np.zeros(self.dim) if centre is None else centre
        self._geometry = Geometry(kind, as_positive("radius", radius), weights, centre)
        self._stretch = 1 / weights

    def sample(self, size: int | None = None, *, rng: Seed = None, out: np.ndarray | None = None) -> np.ndarray:
        """Exact draws, float64, of shape (size, dim), or (dim,) with no size. `out` is filled and returned."""
        shape: tuple[int, ...] = (self.dim,)
        if size is not None:
            shape = (as_count("size", size, 0), self.dim)
            check_room("the draws", *shape)
        if out is None:
            out = np.empty(shape)
        else:
            check_out(out, (len(out), self.dim) if size is None and np.ndim(out) == 2 else shape)
        (kind, radius, _, centre), words = self._geometry, seed_words(as_generator(rng))
        draw_seeded(kind, radius, centre, self._stretch, words, out.reshape(-1, self.dim))
        return out

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        """An endless iterator of single draws, made in batches. A draw is yours to keep: none is overwritten."""
        source, rows = self.source(rng), max(LANES, 8192 // self.dim)

        def batch() -> Iterator[np.ndarray]:
            while True:
                out = np.empty((rows, self.dim))
                draw(source, out)
                yield out

        return chain.from_iterable(batch())

    def source(self, rng: Seed = None) -> Source:
        """The prior and a random stream, to pass into your own Numba function for `samplers.draw`."""
        return Source(self._geometry, new_stream(as_generator(rng)), self._stretch, np.ones(LANES))

    def contains(self, x: ArrayLike) -> Any:
        """Whether a point, or each of an array of points, lies in the support, up to rounding."""
        points = np.asarray(x, dtype=np.float64)
        if points.shape[-1:] != (self.dim,):
            raise ValueError(f"x must have {self.dim} coordinates on its last axis; it has the shape {points.shape}")
        kind, radius, weights, _ = self._geometry
        excess = (np.abs(points) * weights).sum(axis=-1) / radius - 1
        inside = np.isfinite(excess) if kind == GAUSSIAN else (excess if kind == BALL else abs(excess)) <= _ROUNDING
        return bool(inside) if points.ndim == 1 else inside

    def __eq__(self, other: object) -> bool:
        same: Any = np.array_equal
        return isinstance(other, Prior) and all(map(same, self._geometry, other._geometry))

    def __hash__(self) -> int:
        return hash((self._geometry.kind, self.dim))

    def _arguments(self) -> dict[str, Any]:
        """What the constructor needs to build this prior again."""
        return {"dim": self.dim, "radius": self._geometry.radius}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self._arguments().items())})"


def check_out(out: Any, shape: tuple[int, ...]) -> None:
    if not (isinstance(out, np.ndarray) and out.dtype == np.float64 and out.flags.c_contiguous and out.flags.writeable):
        raise ValueError("out must be a writable, C-contiguous float64 array")
    if out.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {out.shape}")


def _ones(dim: int) -> np.ndarray:
    return np.ones(as_count("dim", dim, 1, MAX_DIM))


def _all_positive(name: str, values: np.ndarray) -> np.ndarray:
    if values.min() < 1e-300:
        raise ValueError(f"{name}[{values.argmin()}] is {values.min()}; each must be above 0")
    return values


class L1Ball(Prior):
    """Uniform on {x : sum |x_j| <= radius}.

    >>> ball = L1Ball(3, radius=2.0)
    >>> bool(ball.contains(ball.sample(100, rng=0)).all())
    True
    """

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(BALL, radius, _ones(dim))
        self.radius = float(radius)


class WeightedL1Ball(Prior):
    """Uniform on {x : sum weights_j |x_j| <= radius}.

    >>> WeightedL1Ball([1, 2, 3]).contains([0.0, 0.6, 0.0])
    False
    """

    def __init__(self, weights: ArrayLike, radius: float = 1.0) -> None:
        super().__init__(BALL, radius, _all_positive("weights", as_array("weights", weights, (None,))))
        self.weights, self.radius = self._geometry.weights.copy(), float(radius)

    def _arguments(self) -> dict[str, Any]:
        return {"weights": self.weights, "radius": self.radius}


class L1Sphere(Prior):
    """Uniform on {x : sum |x_j| = radius}.

    >>> float(abs(L1Sphere(5).sample(rng=0)).sum().round(12))
    1.0
    """

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        super().__init__(SPHERE, radius, _ones(dim))
        self.radius = float(radius)


class SparseL1Sphere(Prior):
    """The prior of Alquier and Biau (2013) on the unit l1 sphere.

    A support of size i has the weight 10^-i and is picked uniformly; x is uniform on that face of the sphere.

    >>> x = SparseL1Sphere(50).sample(10_000, rng=0)
    >>> float(((x != 0).sum(axis=1) == 1).mean().round(1))
    0.9
    """

    def __init__(self, dim: int) -> None:
        super().__init__(SPARSE, 1.0, _ones(dim))
        self.radius = 1.0

    def _arguments(self) -> dict[str, Any]:
        return {"dim": self.dim}


class Gaussian(Prior):
    """N(mean, diag(scale^2)). One of `mean` and `scale` may be a single number.

    >>> Gaussian([0.0, 5.0], 0.1).sample(4, rng=0).shape
    (4, 2)
    """

    def __init__(self, mean: ArrayLike, scale: ArrayLike) -> None:
        dim = np.size(mean) if np.ndim(mean) else np.size(scale)
        self.mean, self.scale = (
            as_array(name, value if np.ndim(value) else np.full(dim, value), (dim,))
            for name, value in (("mean", mean), ("scale", scale))
        )
        super().__init__(GAUSSIAN, 1.0, 1 / _all_positive("scale", self.scale), self.mean.copy())

    def _arguments(self) -> dict[str, Any]:
        return {"mean": self.mean, "scale": self.scale}


def as_prior(prior: Any) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be one of the priors in samplers, such as L1Ball(dim), not {prior!r}")
    return prior


def prior_state(prior: Prior) -> dict[str, Any]:
    """A prior as names, numbers and arrays."""
    return {"kind": type(prior).__name__, "arguments": prior._arguments()}


def prior_from_state(state: dict[str, Any]) -> Prior:
    kinds: dict[str, Any] = {kind.__name__: kind for kind in Prior.__subclasses__()}
    return kinds[state["kind"]](**state["arguments"])
