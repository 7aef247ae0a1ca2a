"""Dictionaries: a link is h(z) = sum_j beta_j phi_j(z) on [-1, 1].

Kernels are compiled for a dictionary's size, which travels as the length of a tuple.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.kernels.chebyshev import fill_chebyshev
from samplers.toolkit import (
    LANES,
    LaneArray,
    Lanes,
    as_count,
    as_floats,
    dispatched,
    full,
    implements,
    in_blocks,
    lean_kernel,
    sin_cos_pi,
    view,
)

MAX_SIZE = 64  # a learner's state of size^2 vectors must fit on the stack
GRID = np.linspace(-1, 1, 4001)  # fine enough to find the height and slope of any of so many functions
_ROUNDING = 1e-9  # by which an index may pass 1


class ChebyshevBasis(NamedTuple):
    size: tuple[int, ...]


class FourierBasis(NamedTuple):
    size: tuple[int, ...]


class TableBasis(NamedTuple):
    """Values that Python computed."""

    size: tuple[int, ...]
    values: np.ndarray  # (blocks, rows, size, LANES)


@dispatched
def fill_basis(basis: Any, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    """out[j] = phi_j(z)."""


@implements(fill_basis, ChebyshevBasis)
def _fill_chebyshev(basis: ChebyshevBasis, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    fill_chebyshev(basis.size, z, 1.0, out)


@implements(fill_basis, FourierBasis)
def _fill_fourier(basis: FourierBasis, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    out[0] = 1.0
    first_sine, first_cosine = sin_cos_pi(z)
    sine = first_sine
    cosine = first_cosine
    for j in range(1, len(basis.size)):
        out[j] = cosine if j % 2 else sine
        if j % 2 == 0:
            sine, cosine = sine * first_cosine + cosine * first_sine, cosine * first_cosine - sine * first_sine


@implements(fill_basis, TableBasis)
def _fill_from_table(basis: TableBasis, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    for j in range(len(basis.size)):
        out[j] = view(basis.values[block, row], 0)[j]


@dispatched
def fill_slopes(basis: Any, z: Lanes, out: LaneArray) -> None:
    """out[j] = the derivative of phi_j at z, from j = 1 on."""


@implements(fill_slopes, ChebyshevBasis)
def _chebyshev_slopes(basis: ChebyshevBasis, z: Lanes, out: LaneArray) -> None:
    """j times the polynomial U_{j-1} of the second kind."""
    earlier = full(out, 0.0)
    second_kind = full(out, 1.0)
    for j in range(1, len(basis.size)):
        out[j] = j * second_kind
        earlier, second_kind = second_kind, (z + z) * second_kind - earlier


@implements(fill_slopes, FourierBasis)
def _fourier_slopes(basis: FourierBasis, z: Lanes, out: LaneArray) -> None:
    first_sine, first_cosine = sin_cos_pi(z)
    sine = first_sine
    cosine = first_cosine
    for j in range(1, len(basis.size)):
        out[j] = math.pi * ((j + 1) // 2) * (-sine if j % 2 else cosine)
        if j % 2 == 0:
            sine, cosine = sine * first_cosine + cosine * first_sine, cosine * first_cosine - sine * first_sine


def project(X: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """X @ theta in [-1, 1], with bits that do not depend on how many rows come together."""
    return np.minimum(np.maximum((X * theta).sum(axis=-1), -1.0), 1.0)


@lean_kernel
def _tabulate(basis: Any, z: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        fill_basis(basis, view(z, 0)[k], 0, 0, view(out[k], 0))


class Dictionary:
    """`size` functions. Calling it on z gives their values, with the shape of z and then `size`."""

    symmetric = True  # closed under z -> -z, up to signs
    basis: Any = None  # what kernels compute it from, if they can

    def __init__(self, size: int) -> None:
        self.size = as_count("the dictionary's size", size, 1, MAX_SIZE)
        self.origins = np.arange(self.size)  # each function's place in the dictionary of its own link

    def __call__(self, z: ArrayLike) -> np.ndarray:
        """Evaluate every function.

        Parameters
        ----------
        z : array_like
            Indices in [-1, 1], of any shape.

        Returns
        -------
        ndarray
            The values, with the shape of z and then `size`.
        """
        z = as_floats(z)
        check_index(z)
        blocks = in_blocks(z.reshape(-1, 1))
        out = np.empty((len(blocks), self.size, LANES))
        _tabulate(self.basis, blocks, out)
        return out.transpose(0, 2, 1).reshape(-1, self.size)[: z.size].reshape(*z.shape, self.size)

    def at(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        """The values (thetas, rows, size) at each theta's features of the rows."""
        return self(project(thetas[:, None], X))

    def in_lanes(self, thetas: np.ndarray, blocks: np.ndarray, X: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """The basis, the thetas' blocks and the rows, as the kernels take them for the same values."""
        return self.basis, blocks, X

    def lipschitz(self) -> float:
        """The Lipschitz constant of the links with `sum_j j |beta_j| <= 1`."""
        slopes = np.abs(np.diff(self(GRID), axis=0)).max(axis=0) / (GRID[1] - GRID[0])
        return float((slopes / np.arange(1, self.size + 1)).max())

    def key(self) -> tuple[Any, ...]:
        """Equal for dictionaries that are the same."""
        return type(self.basis), self.size

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"


class Chebyshev(Dictionary):
    """The dictionary of Chebyshev polynomials on [-1, 1]: `T_k(z) = cos(k arccos z)`, for k from 0 to size - 1.

    Calling it on z gives the functions' values, with the shape of z and then `size`.

    Parameters
    ----------
    size : int
        The number of functions, from 1 to 64.

    Attributes
    ----------
    size : int
        The number of functions.

    Examples
    --------
    >>> Chebyshev(4)(0.5)
    array([ 1. ,  0.5, -0.5, -1. ])
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.basis = ChebyshevBasis((0,) * self.size)

    def lipschitz(self) -> float:
        return (self.size - 1) ** 2 / self.size


class Fourier(Dictionary):
    """The Fourier dictionary on [-1, 1]: 1, cos(pi z), sin(pi z), cos(2 pi z), and so on.

    Calling it on z gives the functions' values, with the shape of z and then `size`.

    Parameters
    ----------
    size : int
        The number of functions, from 1 to 64.

    Attributes
    ----------
    size : int
        The number of functions.

    Examples
    --------
    >>> Fourier(3)(0.25).round(3)
    array([1.   , 0.707, 0.707])
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.basis = FourierBasis((0,) * self.size)

    def lipschitz(self) -> float:
        return math.pi / 2 if self.size > 1 else 0.0


class OwnDictionary(Dictionary):
    """The user's: a function from z (n,) to values (n, size), or a list of functions of z."""

    def __init__(self, source: Callable[..., Any] | Sequence[Callable[..., Any]]) -> None:
        self.source = source
        self.symmetric = bool(getattr(source, "symmetric", False))
        probe = self._values(np.array([-0.5, 0.0, 0.5]))
        if probe.ndim != 2 or len(probe) != 3:
            raise ValueError(f"a dictionary must map z of shape (n,) to (n, size); for n = 3 it gave {probe.shape}")
        super().__init__(probe.shape[1])

    def _values(self, z: np.ndarray) -> np.ndarray:
        if callable(self.source):
            return as_floats(self.source(z.copy()))
        return np.column_stack([np.broadcast_to(as_floats(function(z.copy())), z.shape) for function in self.source])

    def __call__(self, z: ArrayLike) -> np.ndarray:
        z = as_floats(z)
        values = self._values(z.flatten())
        if values.shape != (z.size, self.size) or not np.isfinite(values).all():
            raise ValueError(f"the dictionary must return finite values of the shape ({z.size}, {self.size})")
        return values.reshape(*z.shape, self.size)

    def key(self) -> tuple[Any, ...]:
        return (id(self.source),)


def as_dictionary(dictionary: Any) -> Dictionary:
    """A subclass of a built-in dictionary is that dictionary, unless it computes other values."""
    if isinstance(dictionary, OwnDictionary):
        return dictionary
    if isinstance(dictionary, Dictionary) and type(dictionary).__call__ is Dictionary.__call__:
        return dictionary
    if callable(dictionary) or (isinstance(dictionary, Sequence) and dictionary and all(map(callable, dictionary))):
        return OwnDictionary(dictionary)
    raise TypeError(f"dictionary must be Chebyshev(size), Fourier(size), a function or a list of them: {dictionary!r}")


def check_index(z: np.ndarray) -> None:
    if not (inside := np.abs(z) <= 1 + _ROUNDING).all():
        k = int(inside.argmin())
        raise ValueError(f"the index must lie in [-1, 1], but z[{k}] is {z.flat[k]}; scale the features first")
