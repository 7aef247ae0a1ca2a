"""Detectors of a change of environment, for the poster's rule.

`detect(state, task, weights)` returns whether this task, counted from 0, opens a new slot, and the next state. The
first state is None. A detector never changes, so one may serve several meta-learners.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from samplers.toolkit import as_choice, as_count, as_positive

_RUNS_KEPT = 32
_PRIOR_SHAPE = 2.0  # of the inverse-gamma prior on a run's variance


@dataclass(frozen=True, eq=False)
class Boundaries:
    """The tasks, counted from 0, at which the environment is known to change."""

    starts: Any

    def __post_init__(self) -> None:
        starts = [as_count("a boundary", start, 0) for start in self.starts]
        object.__setattr__(self, "starts", np.unique(np.array(starts, dtype=np.int64)))

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        return bool(self.starts.searchsorted(task, "right") > self.starts.searchsorted(task)), None


@dataclass(frozen=True)
class Window:
    """A change every `length` tasks."""

    length: int = 10

    def __post_init__(self) -> None:
        as_count("the window's length", self.length)

    def detect(self, state: None, task: int, weights: np.ndarray) -> tuple[bool, None]:
        return task > 0 and task % self.length == 0, None


class Runs(NamedTuple):
    """Each run is a guess at when the present slot began, with a normal-inverse-gamma law of its weights."""

    starts: np.ndarray
    log_weights: np.ndarray
    means: np.ndarray
    counts: np.ndarray
    scatters: np.ndarray
    declared: int  # the start of the last slot reported
    last: np.ndarray  # the rest describes all tasks so far, and gives a new run its prior
    centre: np.ndarray
    spread: float
    log_step: float


@dataclass(frozen=True)
class BOCPD:
    """Bayesian online change-point detection (Adams and MacKay 2007) on the tasks' weights.

    A change is reported when the likeliest run starts after the last change. Only the likeliest runs are kept.
    """

    hazard: float = 0.05

    def __post_init__(self) -> None:
        if as_positive("hazard", self.hazard) >= 1:
            raise ValueError(f"hazard must lie between 0 and 1, not {self.hazard}")

    def detect(self, state: Runs | None, task: int, weights: np.ndarray) -> tuple[bool, Runs]:
        w, dim = weights.flatten(), weights.size
        if state is None:
            return False, Runs(np.zeros(1, np.int64), np.zeros(1), w[None], np.ones(1), np.zeros(1), 0, w, w, 0.0, 0.0)
        step = max(float(np.mean((w - state.last) ** 2)) / 2, 1e-200)
        log_step = state.log_step + (math.log(step) - state.log_step) / task  # a mean that the changes hardly move
        spread = state.spread + (float(np.mean((w - state.centre) ** 2)) - state.spread) / task
        variance = math.exp(log_step)

        starts, means = np.append(state.starts, task), np.vstack([state.means, state.centre])
        counts = np.append(state.counts, variance / max(spread, 4 * variance))
        scatters = np.append(state.scatters, 0.0)
        added = ((w - means) ** 2).sum(axis=1) * counts / (2 * (counts + 1))
        shapes, scales = _PRIOR_SHAPE + dim * (task - starts - (starts == 0)) / 2, _PRIOR_SHAPE * variance + scatters
        log_weights = np.append(state.log_weights + math.log1p(-self.hazard), math.log(self.hazard))
        log_weights += gammaln(shapes + dim / 2) - gammaln(shapes) - dim / 2 * np.log(scales * (1 + 1 / counts))
        log_weights -= (shapes + dim / 2) * np.log1p(added / scales)

        kept = np.argsort(-log_weights, kind="stable")[:_RUNS_KEPT]
        means += (w - means) / (counts + 1)[:, None]
        runs = (starts, log_weights - logsumexp(log_weights[kept]), means, counts + 1, scatters + added)
        declared, centre = max(int(starts[kept[0]]), state.declared), state.centre + (w - state.centre) / (task + 1)
        return declared > state.declared, Runs(*(part[kept] for part in runs), declared, w, centre, spread, log_step)  # type: ignore[call-arg, arg-type]


def as_detector(detector: Any) -> Any:
    """A detector, its name, or the boundaries themselves. None detects nothing."""
    if isinstance(detector, str):
        named = {"none": None, "window": Window(), "bocpd": BOCPD()}
        return named[as_choice("detector", detector, named)]
    if detector is None or callable(getattr(detector, "detect", None)):
        return detector
    if isinstance(detector, Iterable):
        return Boundaries(detector)
    raise TypeError(f"detector must be None, Boundaries(starts), Window(length) or BOCPD(), not {detector!r}")
