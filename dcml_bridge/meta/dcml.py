"""The meta-learner's loop. For each task, a rule hands the base learner phi and a strength, and then updates itself."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.base import Task, as_base_learner
from dcml_bridge.meta.detectors import as_detector
from dcml_bridge.meta.memory import MemoryRule
from dcml_bridge.meta.poster import PosterRule
from dcml_bridge.meta.steps import Step
from ewa.blas import one_blas_thread
from samplers.toolkit import Seed, as_array, as_count, as_generator, as_positive

MAX_MEMORY = 1000


class DCML:
    """Continual meta-learning of linear models X @ w, with no constants and no boundaries.

    It learns the prior's strength and when to hop from each task's evidence, and remembers up to `memory` environments.
    With `memory=0`, each task is learned alone.

    >>> from dcml_bridge import GibbsLearner
    >>> rng, meta = np.random.default_rng(0), DCML(GibbsLearner(), rng=0)
    >>> X = rng.normal(size=(20, 2))
    >>> [meta.learn_task(X, X @ [w, 1] + rng.normal(size=20)).hopped for w in (3, 3, 3, 3, -3, -3)]
    [False, False, False, False, True, False]
    """

    def __init__(self, base: Any, *, memory: int = 8, rng: Seed = None) -> None:
        self.base, self._learner = base, as_base_learner(base)
        self._rule: MemoryRule | PosterRule = MemoryRule(as_count("memory", memory, 0, MAX_MEMORY))
        self._seed, self.tasks_seen = int(as_generator(rng).integers(2**62)), 0

    @classmethod
    def from_paper(
        cls,
        base: Any,
        *,
        lipschitz: float,
        growth: float,
        diameter: float,
        rho: float,
        detector: Any,
        eps0: float = 1.0,
        gamma0: float | None = None,
        phi: ArrayLike | None = None,
        beta: float | None = None,
        rng: Seed = None,
    ) -> "DCML":
        """The poster's update, for `lipschitz` losses with quadratic `growth`, and |phi - w| <= `diameter`.

        `detector` is None, `Boundaries`, `Window` or `BOCPD`. By default phi starts at 0, beta at the geometric middle
        of its range, and gamma0 is the authors'.
        """
        meta = cls(base, rng=rng)
        if not callable(getattr(base, "constants", None)):
            raise TypeError("from_paper needs a base learner with constants(rows, weights, lipschitz, growth)")
        numbers = {"lipschitz": lipschitz, "growth": growth, "diameter": diameter, "rho": rho, "eps0": eps0}
        meta._rule = PosterRule(
            **{name: as_positive(name, value) for name, value in numbers.items()},  # type: ignore[arg-type]
            gamma0=None if gamma0 is None else as_positive("gamma0", gamma0),
            detector=as_detector(detector),
            phi=None if phi is None else as_array("phi", phi, (None,) * min(max(np.ndim(phi), 1), 2)),
            beta=None if beta is None else as_positive("beta", beta),
        )
        return meta

    @property
    def phi(self) -> np.ndarray | None:
        """The centre of the present environment; None before the first task, unless it was given."""
        return None if self._rule.phi is None else self._rule.phi.copy()

    @property
    def beta(self) -> float | None:
        """The poster's beta; under the default rule, the last task's strength."""
        return self._rule.beta

    def learn_task(self, X: ArrayLike, y: ArrayLike) -> Step:
        """Learn one task. A task that is refused, or that fails, changes nothing."""
        rule, rng = self._rule, np.random.default_rng([self._seed, self.tasks_seen])
        X, y, shape = self._learner._loss.checked(X, y, None if rule.phi is None else rule.phi.shape)

        def learn(phi: np.ndarray, strength: float, rate: float) -> np.ndarray:
            weights = self._learner._learn(Task(X, y, phi, strength, rate), rng)
            return as_array("the base learner's weights", weights, shape)

        with one_blas_thread():
            self._rule, step = rule.advance(self._learner, learn, X, y, shape)
        self.tasks_seen += 1
        return step

    def save(self, path: str | Path) -> None:
        """Write the meta-learner for `dcml_bridge.load`. It holds no training rows."""
        from dcml_bridge.storage import save

        save(self, path)
