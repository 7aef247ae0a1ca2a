"""Bayesian online change-point detection (Adams and MacKay 2007) on the tasks' weights.

A *run* is a guess at when the present slot began. Within it the weights are N(mean, variance I), with a
normal-inverse-gamma law of the two. A new run's prior is taken from all tasks so far, so units do not matter.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln

from samplers.toolkit import as_positive

# All three were set by hand.
_RUNS_KEPT = 32  # bounds the work for a task
_PRIOR_SHAPE = 2.0  # of the inverse-gamma prior on a run's variance
_LEAST_SPREAD = 4  # the prior variance of a new run's mean is at least this many times that within a run

_LEAST_VARIANCE = 1e-200  # keeps the logarithm finite when two tasks have the same weights


class Runs(NamedTuple):
    """Arrays over the runs."""

    starts: np.ndarray
    log_weights: np.ndarray
    means: np.ndarray  # (runs, weights)
    counts: np.ndarray  # how many tasks each mean is worth
    scatters: np.ndarray  # half the summed squares about the mean


class Overall(NamedTuple):
    """Of all tasks so far."""

    last_weights: np.ndarray
    mean: np.ndarray
    spread: float  # a weight's variance about the mean
    log_variance: float  # within a slot, from successive tasks: a mean of logarithms, which the changes hardly move

    def after(self, task: int, w: np.ndarray) -> "Overall":
        variance = max(float(np.mean((w - self.last_weights) ** 2)) / 2, _LEAST_VARIANCE)
        spread = float(np.mean((w - self.mean) ** 2))
        return Overall(
            last_weights=w,
            mean=self.mean + (w - self.mean) / (task + 1),
            spread=self.spread + (spread - self.spread) / task,
            log_variance=self.log_variance + (math.log(variance) - self.log_variance) / task,
        )


class BOCPDState(NamedTuple):
    runs: Runs  # the likeliest first
    overall: Overall
    last_change: int


@dataclass(frozen=True)
class BOCPD:
    """A detector by Bayesian online change-point detection (Adams and MacKay 2007) on the tasks' weights.

    Within a run the weights are N(mean, variance I), with both unknown. A change is reported when the likeliest run
    starts after the last change. Only the 32 likeliest runs are kept.

    Parameters
    ----------
    hazard : float
        The prior probability of a change before each task, strictly between 0 and 1.

    Examples
    --------
    >>> detector, state = BOCPD(), None
    >>> weights = np.array([[0.0], [0.1]] * 5 + [[9.0], [9.1]] * 5)
    >>> for task, w in enumerate(weights):
    ...     changed, state = detector.detect(state, task, w)
    ...     if changed:
    ...         print(task)
    10
    """

    saved_as: ClassVar[str] = "BOCPD"
    hazard: float = 0.05

    def __post_init__(self) -> None:
        if as_positive("hazard", self.hazard) >= 1:
            raise ValueError(f"hazard must lie between 0 and 1, not {self.hazard}")

    def detect(self, state: BOCPDState | None, task: int, weights: np.ndarray) -> tuple[bool, BOCPDState]:
        """Tell whether a task opens a new slot.

        Parameters
        ----------
        state : object or None
            The state that the last call returned, or `None` for the first task.
        task : int
            The task's number, counted from 0.
        weights : ndarray
            The task's weights, of any shape.

        Returns
        -------
        changed : bool
            Whether a change is detected.
        state : object
            The state for the next call.
        """
        w = weights.flatten()
        if state is None:
            return False, _first_state(w)
        overall = state.overall.after(task, w)
        variance = math.exp(overall.log_variance)

        # Each run goes on, or a new one starts with this task.
        new_count = variance / max(overall.spread, _LEAST_SPREAD * variance)
        runs = Runs(
            starts=np.append(state.runs.starts, task),
            log_weights=np.append(state.runs.log_weights + math.log1p(-self.hazard), math.log(self.hazard)),
            means=np.vstack([state.runs.means, state.overall.mean]),
            counts=np.append(state.runs.counts, new_count),
            scatters=np.append(state.runs.scatters, 0.0),
        )
        runs = _likeliest(_observed(runs, task, w, variance))
        last_change = max(int(runs.starts[0]), state.last_change)
        return last_change > state.last_change, BOCPDState(runs, overall, last_change)

    def saved_settings(self) -> dict[str, Any]:
        return {"hazard": self.hazard}


def _first_state(w: np.ndarray) -> BOCPDState:
    runs = Runs(
        starts=np.zeros(1, np.int64), log_weights=np.zeros(1), means=w[None], counts=np.ones(1), scatters=np.zeros(1)
    )
    return BOCPDState(runs, Overall(last_weights=w, mean=w, spread=0.0, log_variance=0.0), last_change=0)


def _observed(runs: Runs, task: int, w: np.ndarray, variance: float) -> Runs:
    """Weigh each run by its Student-t predictive density of w, and add w to it."""
    dim = len(w)
    tasks_in_run = task - runs.starts - (runs.starts == 0)  # the very first task only placed its run's mean
    shapes = _PRIOR_SHAPE + dim * tasks_in_run / 2
    scales = _PRIOR_SHAPE * variance + runs.scatters
    added_scatter = ((w - runs.means) ** 2).sum(axis=1) * runs.counts / (2 * (runs.counts + 1))
    log_normaliser = gammaln(shapes + dim / 2) - gammaln(shapes) - dim / 2 * np.log(scales * (1 + 1 / runs.counts))
    return Runs(
        starts=runs.starts,
        log_weights=runs.log_weights + log_normaliser - (shapes + dim / 2) * np.log1p(added_scatter / scales),
        means=runs.means + (w - runs.means) / (runs.counts + 1)[:, None],
        counts=runs.counts + 1,
        scatters=runs.scatters + added_scatter,
    )


def _likeliest(runs: Runs) -> Runs:
    kept = np.argsort(-runs.log_weights, kind="stable")[:_RUNS_KEPT]
    return Runs(
        starts=runs.starts[kept],
        log_weights=runs.log_weights[kept] - np.logaddexp.reduce(runs.log_weights[kept]),
        means=runs.means[kept],
        counts=runs.counts[kept],
        scatters=runs.scatters[kept],
    )
