"""MCMC draws, and their way into ArviZ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samplers.results.arviz import import_arviz
from samplers.results.diagnosis import Diagnosis, diagnose


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` (chains, draws, dim), after warm-up, and their `energy` (chains, draws), which is rate * loss.

    A draw is every `thin`-th state of its chain.
    """

    values: np.ndarray = field(repr=False)
    energy: np.ndarray = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    method: str
    thin: int
    _log_prior: np.ndarray | float = field(default=0.0, repr=False)
    _sparse: bool = field(default=False, repr=False)

    def to_arviz(self) -> Any:
        """An InferenceData (ArviZ 0.23) or DataTree (1.x), with the variable `x` over the named `coordinate`.

        The sample statistics are `lp`, the log density up to a constant, `rated_loss`, and `moved`.
        """
        arviz = import_arviz()
        moved = np.ones(self.energy.shape, dtype=bool)
        moved[:, 1:] = (self.values[:, 1:] != self.values[:, :-1]).any(axis=2)
        groups = {
            "posterior": {"x": self.values},
            "sample_stats": {"lp": self._log_prior - self.energy, "rated_loss": self.energy, "moved": moved},
        }
        labels = {"coords": {"coordinate": list(self.names)}, "dims": {"x": ["coordinate"]}}
        old = arviz.__version__.startswith("0.")  # where the nested form gives garbage with no error
        data = arviz.from_dict(**groups, **labels) if old else arviz.from_dict(groups, **labels)
        data.posterior.attrs.update(inference_library="ewa-engine", method=self.method, thin=self.thin)
        return data

    def diagnose(self) -> Diagnosis:
        """Whether the draws can be trusted, and if not, what to do."""
        return diagnose(self.values, self.names, self._sparse)

    def inclusion(self) -> np.ndarray:
        """Each coordinate's probability of not being 0, which tells something under `SparseL1Sphere`."""
        return (self.values != 0).mean(axis=(0, 1))
