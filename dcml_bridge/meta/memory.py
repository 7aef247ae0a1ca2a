"""The default rule: each task's evidence says which environment it came from, and how far to trust that one's phi.

A *run* is a guess at the present environment, with its probability. For each task the candidates are: to stay in a run,
to return to a remembered environment, or to start a new one from the blank environment at phi = 0. The likeliest few
become the next runs, so that tasks too small to decide alone can add up, and a missed change is mended later.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from dcml_bridge.learners.base import BaseLearner
from dcml_bridge.meta.environment import FADING, Environment
from dcml_bridge.meta.evidence import Bowls, Evidence
from dcml_bridge.meta.steps import Learn, Step

_RUNS, _LEAST_CHANCE = 6, 1e-12
_STAY, _RETURN, _NEW = range(3)
# Spreads, as the variance of a prediction over the noise. Log odds that vary by more than 64 mean nothing.
_RATIOS, _CLASSIFIER_RATIOS = 2.0 ** np.arange(-16, 40), 2.0 ** np.arange(-16, 12.5, 0.5)
# On simulated classes with few rows for each weight, Laplace's evidence picks a spread 2 to 16 times too small.
_CLASSIFIER_ROOM = 4.0


@dataclass(frozen=True, eq=False)
class MemoryRule:
    capacity: int
    phi: np.ndarray | None = None
    beta: float | None = None
    grid: np.ndarray = field(default_factory=lambda: np.empty(0))
    usual: np.ndarray = field(default_factory=lambda: np.empty(0))  # the spreads' fading weights over past tasks
    blank: Environment | None = None
    runs: tuple[Environment, ...] = ()  # the likeliest first
    chances: np.ndarray = field(default_factory=lambda: np.empty(0))
    known: tuple[Environment, ...] = ()  # the one longest out of use last
    # Fading counts of stays, returns and new starts: after an environment's first task, and after its later ones.
    moves: np.ndarray = field(default_factory=lambda: np.zeros((2, 3)))

    def advance(
        self, base: BaseLearner, learn: Learn, X: np.ndarray, y: np.ndarray, shape: tuple[int, ...]
    ) -> tuple["MemoryRule", Step]:
        if self.blank is None:
            return self._started(X, shape, base._loss.classifies).advance(base, learn, X, y, shape)
        candidates, priors, flows = self._candidates(self.blank)
        phis = np.array([one.phi for one in candidates])
        bowls = Bowls(base._loss, X, y, phis)
        evidences, log_joints, spreads = self._weigh(base, bowls, candidates, y.size)
        scores = np.logaddexp.reduce(log_joints, axis=1)
        log_evidence = np.logaddexp.reduce(np.log(priors) + scores)
        chances = np.exp(np.log(priors) + scores - log_evidence)
        merits = np.array([one.merit for one in candidates]) + scores - scores[0]

        kept = [k for k in np.argsort(-chances, kind="stable")[:_RUNS] if chances[k] > _LEAST_CHANCE]
        runs, shares = [], []
        for k in kept:
            # phi follows the posterior's mode, so that a learner that draws, or stops early, adds no noise to it.
            one, mode = candidates[k].weighed(evidences[k], y.size, log_joints[k]), bowls.mode(k, spreads[k])
            if k == 0:
                run, share = one.offspring(self.grid, evidences[k].determined, mode, self._spread_prior()), 1.0
            else:
                run, share = one.moved(self.grid, evidences[k].determined, mode)
            runs.append(run._replace(merit=merits[k]))
            shares.append(share)

        # Unrelated tasks agree by luck, so an environment is trusted only once its merit is beyond luck's reach.
        trust = chances * expit(merits - np.sqrt(len(X) * phis.shape[2]))
        trust[0] += (chances - trust).sum()
        strength = len(X) * float(trust @ spreads) * (_CLASSIFIER_ROOM if base._loss.classifies else 1.0)
        strength = min(strength, base._largest_strength(X, bowls.curvatures[kept[0]]))
        phi = np.tensordot(trust, phis, 1).reshape(shape)
        rate = len(X) / (1.0 if base._loss.classifies else runs[0].noise())
        w = learn(phi, strength, rate)

        blank = self.blank.weighed(evidences[0], y.size, log_joints[0], max(chances[0], 0.05)).as_blank(runs[0])
        rule = replace(self, blank=blank, phi=np.zeros(shape), beta=strength)
        if self.capacity:
            rule = rule._following(runs, chances[kept], flows @ (chances / priors))
        hopped = bool(self.runs) and runs[0].number != self.runs[0].number
        return rule, Step(w, -float(log_evidence) / len(X), hopped, phi, strength, strength, rate, shares[0])

    def _started(self, X: np.ndarray, shape: tuple[int, ...], classifies: bool) -> "MemoryRule":
        ratios = _CLASSIFIER_RATIOS if classifies else _RATIOS
        # With no more rows than weights, every large spread fits alike. This prior keeps their number from deciding.
        prior, zeros = 1 / np.sqrt(1 + ratios / 256), np.zeros(len(ratios))
        blank = Environment(np.zeros(shape).reshape(shape[0], -1), zeros, np.log(prior / prior.sum()), zeros, 0.0, 0, 0)
        return replace(self, grid=ratios / ((X**2).sum() / len(X) or 1.0), usual=zeros, blank=blank)

    def _candidates(self, blank: Environment) -> tuple[list[Environment], np.ndarray, np.ndarray]:
        """The blank one first; their chances before the task; and those split as `moves` is, (2, 3, candidates)."""
        if not self.runs:
            return [blank], np.ones(1), np.zeros((2, 3, 1))
        others = [one for one in self.known if one.number != self.runs[0].number]
        odds = self.moves + (1.0, 0.5, 0.5)
        odds[:, _RETURN] *= bool(others)
        odds /= odds.sum(axis=1, keepdims=True)
        by_age = self.chances * (np.array([run.tasks > 1 for run in self.runs]) == [[False], [True]])
        familiarity = np.array([min(one.tasks, 20) for one in others])
        flows = np.zeros((2, 3, 1 + len(self.runs) + len(others)))
        flows[:, _NEW, 0] = by_age.sum(axis=1)
        flows[:, _STAY, 1 : 1 + len(self.runs)] = by_age
        flows[:, _RETURN, 1 + len(self.runs) :] = np.outer(by_age.sum(axis=1), familiarity / max(familiarity.sum(), 1))
        flows *= odds[:, :, None]
        return [blank, *self.runs, *others], flows.sum(axis=(0, 1)), flows

    def _weigh(
        self, base: BaseLearner, bowls: Bowls, candidates: list[Environment], rows: int
    ) -> tuple[list[Evidence], np.ndarray, np.ndarray]:
        """Each candidate's evidence, its log joint over the grid, and its typical spread. The bowls are moved."""
        spreads = np.array([one.doubt + self.grid for one in candidates])
        log_joints = np.array([one.log_weights for one in candidates])
        for _ in range(1 if base._loss.name == "squared" else 2):
            bowls.descend(_typical(spreads, log_joints))
            evidences = [Evidence(*parts) for parts in zip(*bowls.evidence(spreads), strict=True)]
            pairs = zip(candidates, evidences, strict=True)
            log_joints = np.array([one.log_joint(evidence, rows, not base._loss.classifies) for one, evidence in pairs])
        return evidences, log_joints, _typical(spreads, log_joints)

    def _spread_prior(self) -> np.ndarray:
        weights = self.usual + (1 + 0.1 * self.usual.sum()) / len(self.usual)
        return weights / weights.sum()

    def _following(self, runs: list[Environment], chances: np.ndarray, moves: np.ndarray) -> "MemoryRule":
        """A full memory forgets the oldest environment that had a single task, or else the one longest out of use."""
        assert self.phi is not None
        present, known = runs[0], list(self.known)
        if chances[0] > 0.5:
            known = [one for one in known if one.number != present.number]
            if len(known) == self.capacity:
                del known[max(range(len(known)), key=lambda k: (known[k].tasks == 1, k))]
            known.insert(0, present)
        return replace(
            self,
            phi=present.phi.reshape(self.phi.shape),
            usual=FADING * self.usual + (present.tasks > 1) * np.exp(present.log_weights),
            runs=tuple(runs),
            chances=chances / chances.sum(),
            known=tuple(known),
            moves=FADING * self.moves + moves,
        )


def _typical(spreads: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Each candidate's geometric mean spread."""
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return np.exp((weights * np.log(spreads)).sum(axis=1) / weights.sum(axis=1))
