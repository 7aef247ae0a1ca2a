"""The meta-learner's loop. For each task, a rule hands the base learner phi and a strength, and then updates itself."""

import copy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dcml_bridge.learners.own import as_base_learner, restored_base
from dcml_bridge.meta.default.rule import DefaultRule
from dcml_bridge.meta.general.rule import GeneralRule
from dcml_bridge.meta.poster.rule import PosterRule
from dcml_bridge.meta.steps import Rule, Step
from ewa.blas import one_blas_thread
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import Seed, as_count, as_generator

_SEEDS = 2**62
_RULES: dict[str, type[Rule]] = {"default": DefaultRule, "general": GeneralRule, "poster": PosterRule}


class _Progress(NamedTuple):
    """All that a task changes. It is replaced whole, and nothing in it is ever changed in place.

    So a task is learned wholly or not at all, another thread reads a whole state, and `copy.copy` is a snapshot.
    """

    rule: Rule
    tasks_seen: int


class DCML:
    """Continual meta-learning around any base learner, with no constants and no boundaries.

    It learns the prior's strength and when to hop from the tasks themselves, and remembers up to `memory` environments.
    With `memory=0`, each task is learned alone.

    >>> from dcml_bridge import GibbsLearner
    >>> rng, meta = np.random.default_rng(0), DCML(GibbsLearner(), rng=0)
    >>> X = rng.normal(size=(20, 2))
    >>> [meta.learn_task(X, X @ [w, 1] + rng.normal(size=20)).hopped for w in (3, 3, 3, 3, -3, -3)]
    [False, False, False, False, True, False]
    """

    def __init__(self, base: Any, *, memory: int = 8, rng: Seed = None) -> None:
        self.base = base
        self.metadata_: dict[str, Any] = {}  # the user's own, which is saved with the model
        self._learner = as_base_learner(base)
        rule = GeneralRule.start(memory) if self._learner.linear_loss is None else DefaultRule.start(memory)
        self._progress = _Progress(rule, tasks_seen=0)
        self._seed = int(as_generator(rng).integers(_SEEDS))

    def __copy__(self) -> "DCML":
        snapshot = object.__new__(type(self))
        vars(snapshot).update(vars(self), metadata_=copy.deepcopy(self.metadata_))
        return snapshot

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

        `detector` is None, `Boundaries`, `Window` or `BOCPD`. By default phi starts at 0, or at a module's own
        parameters, beta at the geometric middle of its range, and gamma0 is the authors'.
        """
        meta = cls(base, rng=rng)
        if not callable(getattr(base, "constants", None)):
            raise TypeError("from_paper needs a base learner with constants(rows, weights, lipschitz, growth)")
        rule = PosterRule.start(
            lipschitz=lipschitz,
            growth=growth,
            diameter=diameter,
            rho=rho,
            eps0=eps0,
            gamma0=gamma0,
            detector=detector,
            phi=phi,
            beta=beta,
        )
        meta._progress = _Progress(rule, tasks_seen=0)
        return meta

    @property
    def phi(self) -> np.ndarray | None:
        """The centre of the present environment; None before the first task, unless it was given."""
        phi = self._progress.rule.phi
        return None if phi is None else phi.copy()

    @property
    def beta(self) -> float | None:
        """The poster's beta; under the default rule, the last task's strength."""
        return self._progress.rule.beta

    @property
    def tasks_seen(self) -> int:
        return self._progress.tasks_seen

    def learn_task(self, X: ArrayLike, y: ArrayLike) -> Step:
        """Learn one task, wholly or not at all. A task that is refused, or that fails, changes nothing."""
        rule, tasks_seen = self._progress
        rows = self._learner.checked_rows(X, y, None if rule.phi is None else rule.phi.shape)
        rng = np.random.default_rng([self._seed, tasks_seen])
        with one_blas_thread():
            next_rule, step = rule.advance(self._learner, rows, tasks_seen, rng)
        self._progress = _Progress(next_rule, tasks_seen + 1)
        return step

    def save(self, path: str | Path) -> None:
        """Write the meta-learner for `dcml_bridge.load`. It holds no training rows."""
        from samplers.storage.archive import (  # it imports pandas, which learning does not need
            check_metadata,
            write_model,
        )

        check_metadata(self.metadata_)
        rule, tasks_seen = self._progress
        parts = OwnParts()
        state = {
            "base": self._learner.saved_state(parts),
            "seed": self._seed,
            "tasks_seen": tasks_seen,
            "rule": rule.saved_state(parts),
            "metadata": self.metadata_,
        }
        write_model(path, "DCML", state)

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts) -> "DCML":
        """What `load` makes of a file's state."""
        meta = cls(restored_base(state["base"], parts), rng=0)
        rule = _RULES[state["rule"]["kind"]].from_saved_state(state["rule"], parts)
        meta._seed = as_count("the seed", state["seed"], 0, _SEEDS)
        meta._progress = _Progress(rule, as_count("tasks_seen", state["tasks_seen"], 0))
        meta.metadata_ = dict(state.get("metadata", {}))
        return meta


def load(path: str | Path, *, base: Any = None, loss: Any = None, gradient: Any = None, detector: Any = None) -> DCML:
    """Open a saved `DCML`. It goes on with the same bits as if it had never been saved.

    Your own `base` learner, `loss`, `gradient` or `detector` is not stored: give it again. For a
    `TorchLearner`, `base` is a module with the same layers, or a learner around one; the file has its values.
    """
    from ewa.storage.older import read_older
    from samplers.storage.archive import read_model  # it imports pandas, which learning does not need

    parts = OwnParts(base=base, loss=loss, gradient=gradient, detector=detector)
    return read_model(path, {"DCML": partial(DCML.from_saved_state, parts=parts)}, read_older)
