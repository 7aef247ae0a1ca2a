"""What a prior must provide.

A new prior is one file with a subclass of `Prior`, which sets `spread` and writes:

- `arguments`, `holds` and, unless it is uniform, `log_density`.
- Exact draws: `fill` in NumPy; or a *geometry*, which is a named tuple that kernels can read and that implements
  `fill_draws`. Only a geometry can be drawn from in `@njit` code.
- *Free coordinates*, in which it has a density on all of R^d: `to_points`, `to_free` and `pull_back` in NumPy; or a
  `FreeMap` of kernels, with which an online round needs no Python.

Its geometry may add a `sweep` of its own for linear models (see `lines.py`).
"""

from collections.abc import Iterator
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers._numba.jit import dispatched, implements, kernel, lean_kernel
from samplers._numba.lanes import LANES
from samplers.checks import MAX_DIM, Seed, as_count, as_generator, check_memory, check_out
from samplers.kernels.blocks import in_blocks, out_of_blocks
from samplers.kernels.random import new_stream, seed_stream, seed_words
from samplers.missing import as_floats
from samplers.priors.free import first_tuning

ROUNDING = 1e-12  # the relative error by which a point may miss the support and still count as inside
INSIDE = 1.0 - 1e-14  # the norm that walkers keep to within a boundary; the margin absorbs rounding
_STREAM_NUMBERS = 8192  # in one batch of `stream`: enough to hide the call, and few enough to stay in the cache


@dispatched
def fill_draws(geometry: Any, stream: np.ndarray, rows: np.ndarray) -> None:
    """Fill contiguous rows (n, dim) with exact draws."""


class Source(NamedTuple):
    """A prior with its own random stream, in a form that Numba can read. Use one source in one thread at a time."""

    geometry: Any
    dim: int
    stream: np.ndarray


@dispatched
def draw_rows(source: Any, rows: np.ndarray) -> None:
    """Fill contiguous rows (n, dim) from a prior's source, or from an online learner's."""


@implements(draw_rows, Source)
def _draw_rows(source: Source, rows: np.ndarray) -> None:
    fill_draws(source.geometry, source.stream, rows)


@kernel
def draw(source: Any, out: np.ndarray) -> None:
    """Fill an array with draws from a prior or from an online learner. It can be called in `@njit` code.

    Parameters
    ----------
    source : Source or LearnerSource
        A built-in prior's `source(rng)`, for exact draws, or an `OnlineEWA`'s `source(rounds)`, for draws from its
        present law. Use a source in one thread at a time.
    out : ndarray
        Shape (dim,) or (size, dim). The C-contiguous float64 array to fill.

    Examples
    --------
    >>> import numba, numpy as np, samplers
    >>> @numba.njit
    ... def mean_norm(source, count):
    ...     x, norms = np.empty(3), 0.0
    ...     for _ in range(count):
    ...         samplers.draw(source, x)
    ...         norms += np.abs(x).sum()
    ...     return norms / count
    >>> round(mean_norm(samplers.L1Ball(3).source(rng=0), 100_000), 2)
    0.75
    """
    if out.shape[-1] != source.dim:
        raise ValueError("the last axis of out must have the prior's dimension")
    draw_rows(source, out.reshape(out.size // source.dim, source.dim))


@lean_kernel
def _draw_seeded(geometry: Any, words: np.ndarray, stream: np.ndarray, rows: np.ndarray) -> None:
    """Seed and draw in one call, since a call costs more than a single draw."""
    seed_stream(words, stream)
    fill_draws(geometry, stream, rows)


class Prior:
    """The base class of all priors, which gives them `sample`, `stream`, `source` and `contains`.

    Use one of its subclasses, or `CustomPrior` for a law of your own. An improper prior has no exact draws, and so
    refuses all of these but `contains`.

    Parameters
    ----------
    dim : int
        The number of coordinates, from 1 to 1,000,000.

    Attributes
    ----------
    dim : int
        The number of coordinates.

    Examples
    --------
    >>> from samplers import L1Ball
    >>> prior = L1Ball(3)
    >>> prior.sample(5, rng=0).shape, prior.contains(next(prior.stream(rng=0)))
    ((5, 3), True)
    """

    geometry: Any = ()
    free_map: Any = None
    linear_map: tuple[np.ndarray, np.ndarray] | None = None  # a tuning and scales for which x = centre + scales * free
    spread: np.ndarray  # each coordinate's standard deviation, or another typical size

    proper = True  # whether it is a probability law, and so has exact draws
    uniform = False  # whether the density is constant within the boundary that `norm_weights` or `bounds` give
    norm_weights = np.empty(0)  # the boundary sum_j norm_weights_j |x_j| <= 1, if it has that one
    bounds = np.empty((2, 0))  # each coordinate's lowest and highest value, if those are its boundary
    precision: np.ndarray | None = None  # of each coordinate, if the prior is Gaussian around `centre`
    reach: np.ndarray | None = None  # the largest |x_j|, if the prior is bounded
    log_concave = False  # whether its log density is concave, so that a convex loss leaves one mode
    symmetric = False  # whether x and -x are equally likely
    connected = True  # whether a path leads from any point to any other
    sparse = False  # whether coordinates are exactly 0, and so need moves that add and remove them
    has_sweep = False  # whether its geometry implements `sweep`
    needs_sweep = False  # whether that is its best move for any linear model, and not only for one with few rows
    has_slow_sweep = False  # whether HMC beats it even with few rows
    differentiable = True  # whether it has `pull_back`
    thread_safe = True  # whether several threads may use it at once
    is_users_code = False  # whether it calls functions that a saved model cannot hold
    far_modes = 0.0  # how far out a free coordinate may have a mode that no draw from the prior hints at

    def __init__(self, dim: int) -> None:
        self.dim = as_count("dim", dim, 1, MAX_DIM)
        self.centre = np.zeros(self.dim)  # the mean, or another middle
        self.spans: dict[str, slice] = {}  # of its named blocks, if it has any

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to build this prior again."""
        raise NotImplementedError

    def saved_arguments(self) -> dict[str, Any]:
        """The same as names, numbers and arrays."""
        return self.arguments()

    @classmethod
    def from_saved(cls, arguments: dict[str, Any]) -> "Prior":
        return cls(**arguments)

    @property
    def merged(self) -> "Prior":
        """The same law without blocks, if one prior can say it."""
        return self

    def leaves(self) -> "list[tuple[slice, Prior]]":
        """The priors without blocks that it is made of, each with its coordinates."""
        return [(slice(0, self.dim), self)]

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each of the points (..., dim) lies in the support."""
        raise NotImplementedError

    @property
    def usual_reach(self) -> np.ndarray | None:
        """`sum_j |x_j|/usual_reach_j` is at most 1, as a rule. None if its tails may be too heavy for any such rule."""
        return self.reach

    @property
    def hides_mass(self) -> bool:
        """Whether places that its draws never reach, far in a heavy tail or on a rare support, can come to matter."""
        return not self.log_concave and (self.usual_reach is None or self.sparse)

    @property
    def truncates_gaussians(self) -> bool:
        """Whether its product with a Gaussian is a Gaussian, within its boundary if it has one."""
        return self.uniform or (self.proper and self.precision is not None)

    def log_density(self, points: np.ndarray) -> np.ndarray | float:
        """At points of the support, up to a constant."""
        return 0.0

    def first_tuning(self) -> np.ndarray:
        """Of its free coordinates, as suits its own draws."""
        return first_tuning(self.dim)

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points (n, dim) of free coordinates, and the prior's log density in those, which includes the Jacobian.

        It is -inf where there is no point. `tuning` is for a map that adapts to the posterior; others ignore it.
        """
        blocks = in_blocks(free)
        points = np.empty(blocks.shape)
        log_density = np.empty(len(blocks) * LANES)
        self.free_map.to_points(self.free_map.parameters, tuning, blocks, points, log_density)
        return out_of_blocks(points, len(free)), log_density[: len(free)]

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        """Free coordinates, drawn from their law given the points. `retune` first suits `tuning` to them, in place."""
        blocks = in_blocks(points)
        free = np.empty(blocks.shape)
        self.free_map.to_free(self.free_map.parameters, tuning, retune, blocks, free, new_stream(rng))
        return out_of_blocks(free, len(points))

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """From the energy's gradients in the points, those of energy - log density in the free coordinates."""
        blocks = in_blocks(gradients)
        self.free_map.pull_back(self.free_map.parameters, tuning, in_blocks(free), in_blocks(points), blocks)
        return out_of_blocks(blocks, len(free))

    def extremes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest X @ x for each row. A bounded prior that lies in no l1 ball writes its own."""
        largest = np.abs(X * self.reach).max(axis=1)
        return -largest, largest

    def clearance(self, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """How many times each row of `steps` fits on either side of the centre, if the prior `truncates_gaussians`."""
        return np.full(len(steps), np.inf)

    def pulled_inside(self, points: np.ndarray) -> np.ndarray:
        """Points near 0, as candidates for a start. A prior whose support lies elsewhere moves them there."""
        return points

    def scattered(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Points all over the support, as candidates for a start. They need not be exact draws."""
        if self.proper and self.free_map is None:
            return self.sample(count, rng=rng)
        return self.to_points(rng.standard_normal((count, self.dim)), self.first_tuning())[0]

    def check_proper(self, use: str) -> None:
        if not self.proper:
            raise ValueError(
                f"{use} needs a proper prior, and {self!r} is improper: it has no draws and no evidence. "
                "Use a Gaussian or a bounded prior; an improper one serves GibbsPosterior's sample and stream"
            )

    def sample(self, size: int | None = None, *, rng: Seed = None, out: np.ndarray | None = None) -> np.ndarray:
        """Make exact, independent draws.

        Parameters
        ----------
        size : int, optional
            The number of draws. By default it is one, or as many as `out` has rows.
        rng : int or numpy.random.Generator, optional
            The seed or the generator.
        out : ndarray, optional
            Shape (size, dim) or (dim,). A C-contiguous float64 array, which is filled and returned.

        Returns
        -------
        ndarray
            Shape (size, dim) or (dim,). The draws, in float64. A single draw without a `size` has the shape (dim,).
        """
        self.check_proper("an exact draw")
        shape: tuple[int, ...] = (self.dim,)
        if size is not None:
            shape = (as_count("size", size, 0), self.dim)
            check_memory("the draws", *shape)
        if out is None:
            out = np.empty(shape)
        else:
            check_out(out, (len(out), self.dim) if size is None and np.ndim(out) == 2 else shape)
        self.fill(as_generator(rng), out.reshape(-1, self.dim))
        return out

    def fill(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        """With exact draws."""
        _draw_seeded(self.geometry, seed_words(rng), np.empty((4, LANES), np.uint64), rows)

    def stream(self, rng: Seed = None) -> Iterator[np.ndarray]:
        """Iterate over exact draws without end. This is the fast way to one draw at a time.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed or the generator.

        Returns
        -------
        iterator of ndarray
            Shape (dim,). The draws. They are made in batches, and none is overwritten.
        """
        self.check_proper("an exact draw")
        generator = as_generator(rng)
        rows = max(LANES, _STREAM_NUMBERS // self.dim)
        return chain.from_iterable(self.sample(rows, rng=generator) for _ in count())

    def source(self, rng: Seed = None) -> Source:
        """Give a built-in prior a form that `samplers.draw` takes in your own `@njit` code.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed or the generator.

        Returns
        -------
        Source
            The prior with a random stream of its own. Use it in one thread at a time.
        """
        self.check_proper("an exact draw")
        if not self.geometry:
            raise TypeError(
                f"a {type(self).__name__} cannot be drawn inside @njit: pass an array from its sample(size)"
            )
        return Source(self.geometry, self.dim, new_stream(as_generator(rng)))

    def contains(self, x: ArrayLike) -> Any:
        """Test whether points lie in the support, up to rounding.

        Parameters
        ----------
        x : array_like
            Shape (dim,) or (..., dim). One point, or an array of points.

        Returns
        -------
        bool or ndarray of bool
            The answer for each point, in the shape of x without its last axis.
        """
        points = as_floats(x)
        if points.shape[-1:] != (self.dim,):
            raise ValueError(f"x must have {self.dim} coordinates on its last axis; it has the shape {points.shape}")
        inside = self.holds(points)
        return bool(inside) if points.ndim == 1 else inside

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Prior) or self.dim != other.dim:
            return False
        mine = self._definition()
        theirs = other._definition()
        return mine[0] is theirs[0] and all(map(np.array_equal, mine[1], theirs[1]))

    def __hash__(self) -> int:
        return hash((self._definition()[0], self.dim))

    def _definition(self) -> tuple[type, Any]:
        """Two classes with one geometry are one law."""
        return (type(self.geometry), self.geometry) if self.geometry else (type(self), self.arguments().values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in self.arguments().items())})"


def as_prior(prior: Any) -> Prior:
    if not isinstance(prior, Prior):
        raise TypeError(f"prior must be one of the priors in samplers, such as L1Ball(dim), not {prior!r}")
    return prior


def _built_in(parent: Any = Prior) -> dict[str, Any]:
    """By name. A class stands before its parent."""
    kinds: dict[str, Any] = {}
    for kind in parent.__subclasses__():
        if kind.__module__.startswith("samplers."):
            kinds |= _built_in(kind) | {kind.__name__: kind}
    return kinds


def prior_state(prior: Prior) -> dict[str, Any]:
    """A prior as names, numbers and arrays. A user's subclass is saved as the prior that it derives from."""
    for name, kind in _built_in().items():
        if isinstance(prior, kind):
            return {"kind": name, "arguments": prior.saved_arguments()}
    raise TypeError(f"cannot save {prior!r}, which is not one of the priors in samplers: make it a CustomPrior")


def prior_from_state(state: dict[str, Any]) -> Prior:
    return _built_in()[state["kind"]].from_saved(state["arguments"])
