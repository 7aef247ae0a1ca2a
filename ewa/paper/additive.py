"""A dictionary over a representation: the constant, and then the other functions of each feature in turn."""

from typing import Any, NamedTuple

import numpy as np

from ewa.paper.dictionaries import GRID, MAX_SIZE, Dictionary, fill_basis, fill_slopes
from ewa.paper.representations import Representation
from samplers.toolkit import LANES, LaneArray, Lanes, convert, full, implements, inline, scratch, view


class AdditiveBasis(NamedTuple):
    """Of a built-in dictionary, whose first function is the constant."""

    size: tuple[int, ...]
    inner: Any  # the dictionary's own basis
    links: tuple[int, ...]  # an entry for each feature
    factors: np.ndarray  # on each function
    features: np.ndarray  # in blocks


@implements(fill_basis, AdditiveBasis)
def _fill_additive(basis: AdditiveBasis, z: Lanes, block: int, row: int, out: LaneArray) -> None:
    others = len(basis.inner.size) - 1
    own = scratch(out, basis.inner.size, 1)
    out[0] = 1.0
    for m in range(len(basis.links)):
        fill_basis(basis.inner, convert(view(basis.features[block, row], 0)[m], out), 0, 0, own)
        for j in range(1, others + 1):
            out[m * others + j] = own[j] * basis.factors[m * others + j] if len(basis.links) > 1 else own[j]


@inline
def to_feature_slopes(basis: AdditiveBasis, block: int, row: int, pulls: LaneArray, weight: float) -> None:
    """Replace a row's features by a loss's slopes in them, from its `pulls`, the slopes in the functions' values."""
    others = len(basis.inner.size) - 1
    own = scratch(pulls, basis.inner.size, 1)
    features = view(basis.features[block, row], 0)
    for m in range(len(basis.links)):
        fill_slopes(basis.inner, convert(features[m], pulls), own)
        slope = full(pulls, 0.0)
        for j in range(1, others + 1):
            pull = pulls[m * others + j] * own[j]
            slope += pull * basis.factors[m * others + j] if len(basis.links) > 1 else pull
        features[m] = convert(weight * slope, features)


class Additive(Dictionary):
    """With `as_ball`, the functions are scaled so that sum_j j |beta_j| over them all is that sum for each link."""

    symmetric = False  # its symmetries are more than a sign, so none is folded

    def __init__(self, links: Dictionary, representation: Representation, *, as_ball: bool = False) -> None:
        shared = int(np.ptp(links(GRID)[:, 0]) == 0)  # 1 if the first function is a constant
        origins = np.append(np.arange(shared), np.tile(np.arange(shared, links.size), representation.count))
        if len(origins) > MAX_SIZE:
            raise ValueError(
                f"{representation.count} links of {links.size} functions are {len(origins)} in all, and the limit "
                f"is {MAX_SIZE}: use fewer features or a smaller dictionary"
            )
        super().__init__(len(origins))
        self.origins = origins
        self.links = links
        self.representation = representation
        self._shared = shared
        self.factors = np.arange(1, self.size + 1) / (self.origins + 1) if as_ball else np.ones(self.size)
        self.basis = links.basis  # which says whether kernels can compute it

    def at(self, thetas: np.ndarray, X: np.ndarray) -> np.ndarray:
        values = self.links(self.representation.table(thetas, X))
        others = values[..., self._shared :].reshape(len(thetas), len(X), -1)
        return np.concatenate([values[:, :, 0, : self._shared], others], axis=-1) * self.factors

    def in_lanes(self, thetas: np.ndarray, blocks: np.ndarray, X: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """The basis holds the features, so the kernels get no index to compute."""
        no_index = np.empty((len(blocks), 0, LANES), blocks.dtype), np.empty((len(X), 0), blocks.dtype)
        return self.basis_at(thetas, X), *no_index

    def basis_at(self, thetas: np.ndarray, X: np.ndarray) -> AdditiveBasis:
        features = self.representation.features(thetas, X)
        count = (0,) * self.representation.count
        return AdditiveBasis((0,) * self.size, self.links.basis, count, self.factors.astype(X.dtype), features)

    def key(self) -> tuple[Any, ...]:
        return self.links.key(), self.representation.key()
