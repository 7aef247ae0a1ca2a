"""The general rule: a task's loss at each remembered phi, before it adapts, says which environment it came from.

The likeliest environment gives the task its phi and strength, and then follows its weights. If the loss is far above
that environment's usual one, a new environment branches off instead.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dcml_bridge.learners.base import BaseLearner, Rows
from dcml_bridge.meta.general.environment import Environment
from dcml_bridge.meta.general.memory import Memory, Weighing
from dcml_bridge.meta.general.strength import Strengths, fit
from dcml_bridge.meta.steps import Step, as_capacity

_LEAST_RISK = 1e-300  # keeps the logarithm finite when phi fits a task exactly
_MOST_RETRIES = 20  # with a weaker strength, for a learner that diverges


@dataclass(frozen=True, eq=False)
class GeneralRule:
    capacity: int  # of remembered environments. With 0, each task is learned alone
    memory: Memory = field(default_factory=Memory)
    blank_strengths: Strengths | None = None  # None before the first task
    phi: np.ndarray | None = None
    beta: float | None = None

    @classmethod
    def start(cls, capacity: int) -> "GeneralRule":
        return cls(as_capacity(capacity))

    def advance(self, base: BaseLearner, rows: Rows, t: int, rng: np.random.Generator) -> tuple["GeneralRule", Step]:
        # Weigh the environments, and learn the task from the likeliest.
        first_phi = base.first_phi(rows.shape)
        weighing = self.memory.weighed(partial(_log_loss, base, rows), first_phi, len(rows.X))
        blank_strengths = self.blank_strengths or Strengths.first(base, rows, first_phi, rng)
        k = weighing.likeliest
        source = None if k is None else self.memory.environments[k]
        phi, strengths = (first_phi, blank_strengths) if source is None else (source.phi, source.strengths)
        at_phi = math.exp(weighing.log_losses[-1 if k is None else k])
        w, strengths = _learned(base, rows, phi, at_phi, strengths.after_trial(base, rows, phi, rng), rng)

        # Move an environment towards the task.
        memory = self.memory
        share = 0.0
        hopped = False
        if self.capacity:
            updated = memory.to_update(weighing)
            learned, share = self._after_task(updated, weighing, base, rows, strengths, t, rng)
            memory = memory.following(weighing, learned, None if weighing.branches else updated, self.capacity)
            hopped = t > 0 and (updated != 0 or weighing.branches)

        step = Step(
            weights=w,
            cost=at_phi,
            hopped=hopped,
            phi=phi.copy(),
            beta=strengths.to_predict,
            strength=strengths.to_predict,
            rate=len(rows.X),
            gamma=share,
            _predictor=base.predictor(rows),
        )
        rule = replace(
            self,
            memory=memory,
            blank_strengths=strengths if source is None else blank_strengths,
            phi=memory.environments[0].phi if self.capacity else first_phi,
            beta=step.beta,
        )
        return rule, step

    def _after_task(
        self,
        k: int | None,
        weighing: Weighing,
        base: BaseLearner,
        rows: Rows,
        strengths: Strengths,
        t: int,
        rng: np.random.Generator,
    ) -> tuple[Environment, float]:
        """Environment k, or a new one, after a close fit of the task; and the share of the way that phi went."""
        updated = None if k is None else self.memory.environments[k]
        phi = base.first_phi(rows.shape) if updated is None else updated.phi
        if updated is not None:
            strengths = strengths._replace(to_fit=updated.strengths.to_fit)
        log_loss = float(weighing.log_losses[-1 if k is None else k])
        at_phi = math.exp(log_loss)
        closer = fit(base, rows, phi, strengths.to_fit, rng)
        target = closer.weights if closer.risk <= at_phi else phi
        strengths = strengths.after_fit(at_phi, closer.risk)

        if k is None or updated is None or weighing.branches:
            learned = Environment.begun(target, strengths, log_loss, t)
            share = 1.0
        else:
            gain = self.memory.gain(weighing, k)
            learned = updated.after(target, strengths, log_loss, gain, len(rows.X), t)
            share = updated.share
        return learned.as_candidate() if weighing.likeliest is None else learned, share


def _log_loss(base: BaseLearner, rows: Rows, phi: np.ndarray) -> float:
    risk = base.risk(rows.X, rows.y, phi)
    if not math.isfinite(risk):
        raise ValueError(f"the loss is {'NaN' if math.isnan(risk) else risk} on this task, before it is learned")
    if risk < 0:
        raise ValueError("the default DCML needs a loss that is never negative: add a constant to yours")
    return math.log(max(risk, _LEAST_RISK))


def _learned(
    base: BaseLearner, rows: Rows, phi: np.ndarray, at_phi: float, strengths: Strengths, rng: np.random.Generator
) -> tuple[np.ndarray, Strengths]:
    """The task's weights. A learner that doubles the loss has diverged, and tries again more weakly."""
    for _ in range(_MOST_RETRIES):
        weights, risk = fit(base, rows, phi, strengths.to_predict, rng)
        if risk <= 2 * at_phi:
            return weights, strengths
        strengths = strengths.weakened()
    raise ValueError(f"the base learner takes this task's loss from {at_phi:.3g} to {risk:.3g}, even at a low strength")
