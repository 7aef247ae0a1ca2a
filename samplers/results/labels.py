"""The names of a result's coordinates, and of their blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samplers.priors.base import Prior


class Labels(NamedTuple):
    names: tuple[str, ...]  # of the coordinates
    spans: tuple[tuple[str, slice], ...] = ()  # of a `Product`'s blocks

    @classmethod
    def of(cls, prior: Prior, names: Sequence[str] | None = None) -> "Labels":
        spans = tuple(prior.spans.items())
        if names is None:
            by_block = tuple(name for block, span in spans for name in _default_names(block, span))
            return cls(by_block or tuple(f"x{j}" for j in range(prior.dim)), spans)
        given = tuple(map(str, names))
        if len(set(given)) != prior.dim or len(given) != prior.dim:
            raise ValueError(f"names must be {prior.dim} different names, one for each coordinate, not {names!r}")
        return cls(given, spans)

    def block(self, values: np.ndarray, name: str) -> np.ndarray:
        spans = dict(self.spans)
        if not spans:
            raise KeyError(f"there is no block {name!r}: only a Product prior names blocks. Use .values")
        if not isinstance(name, str) or name not in spans:
            raise KeyError(f"there is no block {name!r}: the blocks are {', '.join(spans)}")
        return values[..., spans[name]]

    def variables(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """For ArviZ: one for each block, in which a single coordinate is a scalar; or else x."""
        blocks = {name: values[..., span if _length(span) > 1 else span.start] for name, span in self.spans}
        return blocks or {"x": values}

    def axes(self) -> dict[str, tuple[str, list]]:
        """The name and the labels of each variable's last axis, unless it is a scalar."""
        if not self.spans:
            return {"x": ("coordinate", list(self.names))}
        axes: dict[str, tuple[str, list]] = {}
        for name, span in self.spans:
            is_default = self.names[span] == _default_names(name, span)
            if _length(span) > 1:
                axes[name] = f"{name}_coordinate", list(range(_length(span)) if is_default else self.names[span])
        return axes


def _length(span: slice) -> int:
    return span.stop - span.start


def _default_names(block: str, span: slice) -> tuple[str, ...]:
    return (block,) if _length(span) == 1 else tuple(f"{block}[{j}]" for j in range(_length(span)))
