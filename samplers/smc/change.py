"""A change of target, and the energies on the way: base + level * difference, for a level from 0 to 1."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from samplers.losses.energy import Energy


class Effort(NamedTuple):
    """What a change of target may spend."""

    threads: int = 1
    max_moves: int | None = None  # in a stage
    before_moving: Callable[[float], None] | None = None  # told the level
    method: Any = "auto"
    lenient: bool = False  # whether a loss that fails on the way only forbids the point


class Change(NamedTuple):
    """`new` replaces the energy `old`, or is added to `kept` times it."""

    old: Energy
    new: Energy
    replaces: bool
    effort: Effort
    merged: Energy | None = None  # old + new in fewer terms, where the caller has that
    kept: float = 1.0
    must_move: bool = False  # even if the weights hold

    @property
    def symmetric(self) -> bool:
        return self.new.symmetric and (self.old.symmetric or not self.old.terms)

    @property
    def is_whole_target(self) -> bool:
        """Whether `new` is all of the energy, and not one more round."""
        return self.replaces or not self.old.terms

    def parts(self, points: np.ndarray, energy: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The base and the difference, from the energy at a level. At level 1 the base is given as 0."""
        if level == 1.0 or (level > 0 and not self.old.terms):
            return np.zeros(len(points)), energy / level
        new = self.new.evaluate_many(points, self.effort.threads)
        if self.replaces:
            old = self.old.evaluate_many(points, self.effort.threads)
        else:  # the past need not be replayed
            old = (energy - level * new) / (1.0 - level * self.dropped)
        return old, self.difference(old, new)

    @property
    def dropped(self) -> float:
        """The share of the old energy that the change takes away."""
        return 1.0 if self.replaces else 1.0 - self.kept

    def difference(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        return new - self.dropped * np.where(old == np.inf, 0.0, old) if self.dropped else new

    def at(self, level: float) -> Energy:
        """The energy at this level, as one sum."""
        if level == 1.0 and self.merged is not None:
            return self.merged
        kept = 1.0 - level * self.dropped
        old = [term._replace(rate=kept * term.rate) for term in self.old.terms if kept]
        return Energy(*old, *(term._replace(rate=level * term.rate) for term in self.new.terms))


def tempered(base: np.ndarray, difference: np.ndarray, level: float) -> np.ndarray:
    """The energy at a level. A forbidden point stays forbidden at level 0."""
    return base + (level * difference if level else np.where(difference == np.inf, np.inf, 0.0))
