"""The default rule for a linear model: each task's evidence says which phi it came from, and how far to trust it.

It is a filter. Each candidate environment has a prior probability, which the task's evidence turns into a posterior
one. The likeliest few become the next hypotheses, so that tasks too small to decide alone can add up, and a missed
change is mended later.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from dcml_bridge.learners.base import BaseLearner, Rows, Task
from dcml_bridge.learners.losses import LinearLoss
from dcml_bridge.learners.rlm import regularised_fit
from dcml_bridge.meta.default.environment import Environment
from dcml_bridge.meta.default.evidence import QuadraticApproximations
from dcml_bridge.meta.default.memory import BLANK, Memory
from dcml_bridge.meta.steps import Step, as_capacity, task_weights

# On simulated classes with few rows for each weight, Laplace's evidence picks a spread 2 to 16 times too small.
_CLASSIFIER_STRENGTH_FACTOR = 4.0

# All of these were set by hand.
_MOST_HYPOTHESES = 6  # bounds the work for a task
_LEAST_PROBABILITY = 1e-12  # a hypothesis below it is dropped
_DESCENTS = 2  # the modes depend on the spreads and the spreads on the modes, so the two are found in turn
_LEAST_BLANK_SHARE = 0.05  # every task counts at least this much for the blank environment


@dataclass(frozen=True, eq=False)
class DefaultRule:
    capacity: int  # of remembered environments. With 0, each task is learned alone
    memory: Memory | None = None  # None before the first task
    phi: np.ndarray | None = None
    beta: float | None = None

    @classmethod
    def start(cls, capacity: int) -> "DefaultRule":
        return cls(as_capacity(capacity))

    def advance(self, base: BaseLearner, rows: Rows, t: int, rng: np.random.Generator) -> tuple["DefaultRule", Step]:
        loss = base.linear_loss
        assert loss is not None  # any other learner gets the general rule
        memory = self.memory or Memory.empty(rows.X, rows.shape, loss.classifies)
        count = len(rows.X)

        # Weigh the candidates, and update the likeliest.
        posterior = _Posterior(memory, loss, rows)
        kept = posterior.likeliest()
        updates = [posterior.updated(k) for k in kept]
        hypotheses = [hypothesis for hypothesis, _ in updates]
        present, gamma = updates[0]

        # Learn the task from the candidates' mean phi and mean spread.
        trust = posterior.trust()
        phi = np.tensordot(trust, posterior.centres, 1).reshape(rows.shape)
        strength = count * float(trust @ posterior.typical_spreads)
        if loss.classifies:
            strength *= _CLASSIFIER_STRENGTH_FACTOR
        strength = min(strength, base.largest_strength(rows.X, posterior.approximations.curvatures[kept[0]]))
        noise = 1.0 if loss.classifies else present.noise()
        rate = count / noise
        w = task_weights(base, Task(rows.X, rows.y, phi, strength, rate), rng)

        # A learner of the user's may fit another model than X @ w, so the environments follow its own weights too.
        if not base.seeks_the_mode:
            linear_phi = np.tensordot(trust, posterior.phis, 1).reshape(rows.shape)
            offset = w - regularised_fit(loss, Task(rows.X, rows.y, linear_phi, strength, rate))
            hypotheses = [one.with_offset_towards(offset.reshape(one.phi.shape), share) for one, share in updates]
            present = hypotheses[0]

        step = Step(
            weights=w,
            cost=-float(posterior.log_evidence) / count,
            hopped=bool(memory.hypotheses) and present.first_task != memory.hypotheses[0].first_task,
            phi=phi,
            beta=strength,
            strength=strength,
            rate=rate,
            gamma=gamma,
            _predictor=base.predictor(rows),
        )
        memory = replace(memory, blank=posterior.updated_blank().with_borrowed_noise(present))
        if self.capacity == 0:
            return replace(self, memory=memory, phi=np.zeros(rows.shape), beta=strength), step
        memory = memory.following(hypotheses, posterior.probabilities[kept], posterior.transitions(), self.capacity)
        return replace(self, memory=memory, phi=present.centre().reshape(rows.shape), beta=strength), step


class _Posterior:
    """What one task says of each candidate environment. Arrays run over the candidates."""

    def __init__(self, memory: Memory, loss: LinearLoss, rows: Rows) -> None:
        self._memory = memory
        self._rows = rows
        self._candidates = memory.candidates()
        environments = self._candidates.environments
        self.phis = np.array([environment.phi for environment in environments])
        self.centres = np.array([environment.centre() for environment in environments])
        self.approximations = QuadraticApproximations(loss, rows.X, rows.y, self.phis)

        # Under a candidate, the task's weights vary by the spread and by the uncertainty of phi: (candidates, grid).
        spreads = np.array([environment.phi_variance + memory.spreads for environment in environments])
        log_joints = np.array([environment.log_weights for environment in environments])
        for _ in range(1 if loss.is_squared else _DESCENTS):
            if not loss.is_squared:  # which is its own approximation everywhere
                self.approximations.descend(_geometric_means(spreads, log_joints))
            self._evidences = self.approximations.evidences(spreads)
            for k, environment in enumerate(environments):
                log_joints[k] = environment.log_joint(self._evidences[k], rows.y.size, learns_noise=not loss.classifies)
        self._log_joints = log_joints
        self.typical_spreads = _geometric_means(spreads, log_joints)

        # Bayes' rule.
        log_evidences = np.logaddexp.reduce(log_joints, axis=1)
        log_posteriors = np.log(self._candidates.priors) + log_evidences
        self.log_evidence = np.logaddexp.reduce(log_posteriors)
        self.probabilities = np.exp(log_posteriors - self.log_evidence)
        earlier_factors = np.array([environment.log_bayes_factor for environment in environments])
        self._log_bayes_factors = earlier_factors + log_evidences - log_evidences[BLANK]

    def likeliest(self) -> list[int]:
        order = np.argsort(-self.probabilities, kind="stable")
        return [k for k in order[:_MOST_HYPOTHESES] if self.probabilities[k] > _LEAST_PROBABILITY]

    def updated(self, k: int) -> tuple[Environment, float]:
        """Candidate k if the task came from it, and the share of the way that its phi moved.

        phi follows the posterior's mode, so that a learner that draws, or stops early, adds no noise to it.
        """
        evidence = self._evidences[k]
        mode = self.approximations.mode(k, self.typical_spreads[k])
        environment = self._candidates.environments[k].weighed(evidence, self._rows.y.size, self._log_joints[k])
        if k == BLANK:
            environment = environment.offspring(self._memory.spreads, evidence, mode, self._memory.spread_prior())
            share = 1.0
        else:
            environment, share = environment.moved(self._memory.spreads, evidence, mode)
        return environment._replace(log_bayes_factor=self._log_bayes_factors[k]), share

    def updated_blank(self) -> Environment:
        share = max(self.probabilities[BLANK], _LEAST_BLANK_SHARE)
        return self._memory.blank.weighed(self._evidences[BLANK], self._rows.y.size, self._log_joints[BLANK], share)

    def trust(self) -> np.ndarray:
        """The probabilities, with what is not yet trusted handed to the blank environment.

        Unrelated tasks agree by luck, so an environment is trusted only once its log Bayes factor is beyond luck's
        reach. That reach, the root of the number of predictions, was set by hand.
        """
        outputs = self.phis.shape[2]
        reach_of_luck = np.sqrt(len(self._rows.X) * outputs)
        trust = self.probabilities * expit(self._log_bayes_factors - reach_of_luck)
        trust[BLANK] += (self.probabilities - trust).sum()
        return trust

    def transitions(self) -> np.ndarray:
        """The probability that the task made each transition, (ages, transitions)."""
        return self._candidates.priors_by_transition @ (self.probabilities / self._candidates.priors)


def _geometric_means(spreads: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Of each candidate's spreads."""
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return np.exp((weights * np.log(spreads)).sum(axis=1) / weights.sum(axis=1))
