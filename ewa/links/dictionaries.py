"""Dictionaries: a link is h(z) = sum_j beta_j phi_j(z) on [-1, 1].

Kernels are compiled for a dictionary's size, which travels as the length of a tuple.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from samplers.toolkit import (
    LANES,
    LaneArray,
    Lanes,
    as_count,
    in_blocks,
    inline,
    lean_kernel,
    sin_cos_pi,
    specialise,
    view,
)

MAX_SIZE = 64


class ChebyshevBasis(NamedTuple):
    size: tuple[int, ...]


class FourierBasis(NamedTuple):
    size: tuple[int, ...]


class TableBasis(NamedTuple):
    """Values that Python computed."""

    size: tuple[int, ...]
    values: np.ndarray  # (blocks, rows, size, LANES)


@inline
def fill_chebyshev(size: tuple[int, ...], z: Lanes, first: Any, out: LaneArray) -> None:
    """out[j] = first * T_j(z)."""
    out[0] = first
    previous, twice = first * z, z + z  # T_-1 = T_1
    for j in range(1, len(size)):
        out[j], previous = previous if j == 1 else twice * out[j - 1] - previous, out[j - 1]


def fill_basis(basis: Any, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    """out[j] = phi_j(z)."""
    raise TypeError("fill_basis runs in kernels only")


@specialise(fill_basis)
def _fill_basis(basis: Any, z: Any, block: Any, row: Any, out: Any) -> Any:
    def chebyshev(basis: Any, z: Any, block: Any, row: Any, out: Any) -> None:
        fill_chebyshev(basis.size, z, 1.0, out)

    def fourier(basis: Any, z: Any, block: Any, row: Any, out: Any) -> None:
        out[0] = 1.0
        sine, cosine = s, c = sin_cos_pi(z)
        for j in range(1, len(basis.size)):
            out[j] = c if j % 2 else s
            if j % 2 == 0:
                s, c = s * cosine + c * sine, c * cosine - s * sine

    def table(basis: Any, z: Any, block: Any, row: Any, out: Any) -> None:
        for j in range(len(basis.size)):
            out[j] = view(basis.values[block, row], 0)[j]

    return {ChebyshevBasis: chebyshev, FourierBasis: fourier, TableBasis: table}[basis.instance_class]


@lean_kernel
def _tabulate(basis: Any, z: np.ndarray, out: np.ndarray) -> None:
    for k in range(len(out)):
        fill_basis(basis, view(z, 0)[k], 0, 0, view(out[k], 0))


class Dictionary:
    """`size` functions. Calling it on z gives their values, with the shape of z and then `size`."""

    symmetric = True  # closed under z -> -z, up to signs
    _basis: Any = None

    def __init__(self, size: int) -> None:
        self.size = as_count("the dictionary's size", size, 1, MAX_SIZE)

    def __call__(self, z: ArrayLike) -> np.ndarray:
        z = np.asarray(z, dtype=np.float64)
        check_index(z)
        blocks = in_blocks(z.reshape(-1, 1))
        out = np.empty((len(blocks), self.size, LANES))
        _tabulate(self._basis, blocks, out)
        return out.transpose(0, 2, 1).reshape(-1, self.size)[: z.size].reshape(*z.shape, self.size)

    def lipschitz(self) -> float:
        """The Lipschitz constant of the links with sum_j j |beta_j| <= 1."""
        z = np.linspace(-1, 1, 4001)
        return float((np.abs(np.diff(self(z), axis=0)).max(axis=0) / (z[1] - z[0]) / np.arange(1, self.size + 1)).max())

    def _key(self) -> tuple[Any, ...]:
        return type(self), self.size

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"


class Chebyshev(Dictionary):
    """T_0 .. T_{size-1}.

    >>> Chebyshev(4)(0.5)
    array([ 1. ,  0.5, -0.5, -1. ])
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._basis = ChebyshevBasis((0,) * self.size)

    def lipschitz(self) -> float:
        return (self.size - 1) ** 2 / self.size


class Fourier(Dictionary):
    """1, cos(pi z), sin(pi z), cos(2 pi z), ...

    >>> Fourier(3)(0.25).round(3)
    array([1.   , 0.707, 0.707])
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._basis = FourierBasis((0,) * self.size)

    def lipschitz(self) -> float:
        return math.pi / 2 if self.size > 1 else 0.0


class OwnDictionary(Dictionary):
    """The user's: a function from z (n,) to values (n, size), or a list of functions of z."""

    def __init__(self, source: Callable[..., Any] | Sequence[Callable[..., Any]]) -> None:
        self.source, self.symmetric = source, bool(getattr(source, "symmetric", False))
        probe = self._values(np.array([-0.5, 0.0, 0.5]))
        if probe.ndim != 2 or len(probe) != 3:
            raise ValueError(f"a dictionary must map z of shape (n,) to (n, size); for n = 3 it gave {probe.shape}")
        super().__init__(probe.shape[1])

    def _values(self, z: np.ndarray) -> np.ndarray:
        if callable(self.source):
            return np.asarray(self.source(z), dtype=np.float64)
        return np.column_stack([np.broadcast_to(function(z), z.shape) for function in self.source]).astype(np.float64)

    def __call__(self, z: ArrayLike) -> np.ndarray:
        z = np.asarray(z, dtype=np.float64)
        values = self._values(z.flatten())
        if values.shape != (z.size, self.size) or not np.isfinite(values).all():
            raise ValueError(f"the dictionary must return finite values of the shape ({z.size}, {self.size})")
        return values.reshape(*z.shape, self.size)

    def _key(self) -> tuple[Any, ...]:
        return (id(self.source),)


def as_dictionary(dictionary: Any) -> Dictionary:
    if isinstance(dictionary, Dictionary) and type(dictionary).__module__ == __name__:
        return dictionary
    if callable(dictionary) or (isinstance(dictionary, Sequence) and dictionary and all(map(callable, dictionary))):
        return OwnDictionary(dictionary)
    raise TypeError(f"dictionary must be Chebyshev(size), Fourier(size), a function or a list of them: {dictionary!r}")


def check_index(z: np.ndarray) -> None:
    if not (inside := np.abs(z) <= 1 + 1e-9).all():
        k = int(inside.argmin())
        raise ValueError(f"the index must lie in [-1, 1], but z[{k}] is {z.flat[k]}; scale the features first")
