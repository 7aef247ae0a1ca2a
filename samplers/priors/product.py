"""A prior made of named, independent blocks. Its free coordinates, and their tunings, are the blocks' side by side."""

from functools import cached_property, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import implements
from samplers._numba.pointers import address_of_array, table_at
from samplers.priors.base import Prior, fill_draws, prior_from_state, prior_state
from samplers.priors.box import Box
from samplers.priors.flat import Flat
from samplers.priors.gaussian import Gaussian

_TAKEN_NAMES = "chain", "draw"  # by ArviZ's axes
_TRUE_OF_ALL = "proper", "log_concave", "symmetric", "connected", "differentiable", "thread_safe"


class PairGeometry(NamedTuple):
    """A block, and all those after it."""

    first: Any
    first_dim: int
    rest: Any


@implements(fill_draws, PairGeometry)
def _fill_draws(pair: PairGeometry, stream: np.ndarray, rows: np.ndarray) -> None:
    """A row at a time, since only there is a block contiguous."""
    for row in rows:
        first = row[: pair.first_dim]
        rest = row[pair.first_dim :]
        fill_draws(pair.first, stream, table_at(address_of_array(first), 1, len(first)))
        fill_draws(pair.rest, stream, table_at(address_of_array(rest), 1, len(rest)))


class Product(Prior):
    """Named blocks of coordinates, each with its own prior and independent of the others.

    The loss gets one flat x, with the blocks in the order in which they are given. Draws, clouds, findings and ArviZ
    get the names. The product is improper if any block is.

    Parameters
    ----------
    **blocks : Prior
        A prior for each name.

    Attributes
    ----------
    blocks : dict
        Each name's prior.

    Examples
    --------
    >>> from samplers import Box, Flat, L1Ball
    >>> prior = Product(level=Flat(1), beta=L1Ball(2), sigma=Box(0.0, np.inf))
    >>> prior.split(np.array([5.0, 0.1, -0.2, 1.5]))
    {'level': array([5.]), 'beta': array([ 0.1, -0.2]), 'sigma': array([1.5])}
    """

    def __init__(self, /, **blocks: Prior) -> None:
        _check(blocks)
        priors = list(blocks.values())
        super().__init__(sum(prior.dim for prior in priors))
        self.blocks = blocks
        self.spans = dict(zip(blocks, _spans([prior.dim for prior in priors]), strict=True))
        self._parts = list(zip(self.spans.values(), priors, strict=True))
        self._tuning_spans = _spans([len(prior.first_tuning()) for prior in priors])
        for name in _TRUE_OF_ALL:
            setattr(self, name, all(getattr(prior, name) for prior in priors))
        self.sparse = any(prior.sparse for prior in priors)
        self.is_users_code = any(prior.is_users_code for prior in priors)
        self.far_modes = max(prior.far_modes for prior in priors)
        self.centre, self.spread, self.reach = map(self._joined, ("centre", "spread", "reach"))
        if all(prior.geometry for prior in priors):
            self.geometry = reduce(_pair, priors[-2::-1], priors[-1].geometry)
        if (merged := self.merged) is not self:
            self.uniform = merged.uniform
            self.bounds = merged.bounds
            self.norm_weights = merged.norm_weights
            self.precision = merged.precision
        if isinstance(merged, Gaussian):
            self.linear_map = self.first_tuning(), self.spread

    def split(self, x: Any) -> dict[str, Any]:
        """Cut points into their blocks.

        Parameters
        ----------
        x : array
            Shape (dim,) or (..., dim). A NumPy, JAX or PyTorch array.

        Returns
        -------
        dict
            Each name's slice of the last axis, which has the block's length even where that is 1.
        """
        x = x if hasattr(x, "shape") else np.asarray(x)
        if tuple(x.shape[-1:]) != (self.dim,):
            lengths = ", ".join(f"{name} {prior.dim}" for name, prior in self.blocks.items())
            raise ValueError(
                f"x must have {self.dim} coordinates on its last axis ({lengths}); it has the shape {tuple(x.shape)}"
            )
        return {name: x[..., span] for name, span in self.spans.items()}

    @cached_property
    def merged(self) -> Prior:
        priors = [prior.merged for prior in self.blocks.values()]
        if len(priors) == 1:
            return priors[0]
        if all(isinstance(prior, Flat) for prior in priors):
            return Flat(self.dim)
        if all(isinstance(prior, Gaussian) for prior in priors):
            return Gaussian(self.centre, self.spread)
        if all(isinstance(prior, Box | Flat) for prior in priors):
            bounds = [one.bounds if one.uniform else np.full((2, one.dim), [[-np.inf], [np.inf]]) for one in priors]
            return Box(*np.hstack(bounds))
        return self

    def leaves(self) -> list[tuple[slice, Prior]]:
        return [
            (slice(span.start + inner.start, span.start + inner.stop), leaf)
            for span, prior in self._parts
            for inner, leaf in prior.leaves()
        ]

    def arguments(self) -> dict[str, Any]:
        return dict(self.blocks)

    def saved_arguments(self) -> dict[str, Any]:
        return {"names": list(self.blocks), "blocks": list(map(prior_state, self.blocks.values()))}

    @classmethod
    def from_saved(cls, arguments: dict[str, Any]) -> Prior:
        return cls(**dict(zip(arguments["names"], map(prior_from_state, arguments["blocks"]), strict=True)))

    @cached_property
    def usual_reach(self) -> np.ndarray | None:  # type: ignore[override]
        reaches = self._joined("usual_reach")
        return None if reaches is None else len(self.blocks) * reaches

    @cached_property
    def hides_mass(self) -> bool:  # type: ignore[override]
        return any(prior.hides_mass for prior in self.blocks.values())

    def holds(self, points: np.ndarray) -> np.ndarray:
        return np.all([prior.holds(points[..., span]) for span, prior in self._parts], axis=0)

    def log_density(self, points: np.ndarray) -> np.ndarray | float:
        return sum(prior.log_density(points[..., span]) for span, prior in self._parts)

    def first_tuning(self) -> np.ndarray:
        return np.concatenate([prior.first_tuning() for prior in self.blocks.values()])

    def to_points(self, free: np.ndarray, tuning: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = np.empty(free.shape)
        log_density = np.zeros(len(free))
        for (span, prior), own in zip(self._parts, self._tuning_spans, strict=True):
            points[:, span], term = prior.to_points(free[:, span], tuning[own])
            log_density += term
        return points, log_density

    def to_free(
        self, points: np.ndarray, tuning: np.ndarray, rng: np.random.Generator, *, retune: bool = False
    ) -> np.ndarray:
        parts = zip(self._parts, self._tuning_spans, strict=True)
        return np.hstack(
            [prior.to_free(points[:, span], tuning[own], rng, retune=retune) for (span, prior), own in parts]
        )

    def pull_back(self, free: np.ndarray, tuning: np.ndarray, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        pulled = np.empty(free.shape)
        for (span, prior), own in zip(self._parts, self._tuning_spans, strict=True):
            pulled[:, span] = prior.pull_back(free[:, span], tuning[own], points[:, span], gradients[:, span])
        return pulled

    def extremes(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = np.sum([prior.extremes(X[:, span]) for span, prior in self._parts], axis=0)
        return lowest, highest

    def clearance(self, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.min([prior.clearance(centre[span], steps[:, span]) for span, prior in self._parts], axis=0)

    def pulled_inside(self, points: np.ndarray) -> np.ndarray:
        """A block that stays outside, as a sphere's does, is scattered over its own support."""
        points = points.copy()
        rng = np.random.default_rng(0)
        for span, prior in self._parts:
            points[:, span] = prior.pulled_inside(points[:, span])
            if (outside := ~prior.holds(points[:, span])).any():
                points[outside, span] = prior.scattered(int(outside.sum()), rng)
        return points

    def scattered(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([prior.scattered(count, rng) for prior in self.blocks.values()])

    def fill(self, rng: np.random.Generator, rows: np.ndarray) -> None:
        for span, prior in self._parts:
            rows[:, span] = prior.sample(len(rows), rng=rng)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Product) and list(self.blocks.items()) == list(other.blocks.items())

    def __hash__(self) -> int:
        return hash(tuple(self.blocks.items()))

    def _joined(self, attribute: str) -> Any:
        """The blocks' vectors, or None if one of them has none."""
        parts = [getattr(prior, attribute) for prior in self.blocks.values()]
        return None if any(part is None for part in parts) else np.concatenate(parts)


def _check(blocks: dict[str, Any]) -> None:
    if not blocks:
        raise ValueError("a Product needs at least one block, as in Product(beta=L1Ball(3), sigma=Box(0.0, 10.0))")
    for name, prior in blocks.items():
        if not isinstance(prior, Prior):
            raise TypeError(f"the block {name!r} must be a prior, such as Flat(1) or L1Ball(dim), not {prior!r}")
        if name in _TAKEN_NAMES:
            raise ValueError(f"a block cannot be named {name!r}, which is one of ArviZ's axes")


def _spans(lengths: list[int]) -> list[slice]:
    return [slice(end - length, end) for length, end in zip(lengths, accumulate(lengths), strict=True)]


def _pair(rest: Any, first: Prior) -> PairGeometry:
    return PairGeometry(first.geometry, first.dim, rest)
