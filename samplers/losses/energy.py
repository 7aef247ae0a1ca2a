"""The energy of a target, sum of rate * loss: every kind of loss behind one way to evaluate many points."""

import time
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from samplers.checks import as_positive
from samplers.kernels.lanes import LANES
from samplers.kernels.threads import run_jobs
from samplers.losses.calls import FunctionLoss, bad_loss
from samplers.losses.linear import EmpiricalRisk, QuadraticLoss
from samplers.priors.laws import Prior

_WORTH_A_THREAD = 2e-4  # seconds
_LONGEST_CALL = 0.2  # seconds, since Ctrl-C waits for a kernel


class BatchLoss(Protocol):
    """A loss that evaluates many points at once. It may also have:

    - `cost`: rough seconds a point. It declares that the loss is thread-safe and that a point's value does not depend
      on the other points, so that a batch may be split between threads.
    - `symmetric`: true if x and -x are one model.
    - `merge(rate, other, other_rate)`: one loss equal to `rate * self + other_rate * other`, or None.
    """

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        """The losses (n,) of contiguous float64 points (n, dim), which it must not change."""


class Term(NamedTuple):
    loss: Any
    rate: float
    symmetric: bool


def make_term(
    prior: Prior, loss: Any, rate: float, data: Any = None, gradient: Any = None, symmetric: bool = False
) -> Term:
    rate = as_positive("rate", rate, zero=True)
    if gradient is not None and not callable(gradient):
        raise TypeError(f"gradient must be a function, not {gradient!r}")
    if isinstance(loss, QuadraticLoss | EmpiricalRisk) and loss.dim != prior.dim:
        raise ValueError(f"the loss has {loss.dim} coordinates, but the prior has {prior.dim}")
    if isinstance(loss, EmpiricalRisk) or hasattr(loss, "evaluate_many"):
        if data is not None or gradient is not None:
            raise ValueError(f"data and gradient go with a loss that is a function, not with {type(loss).__name__}")
        loss = loss._simplified() if isinstance(loss, EmpiricalRisk) else loss
    elif callable(loss):
        loss = FunctionLoss(loss, data, gradient)
    else:
        raise TypeError(f"loss must be a function, QuadraticLoss, EmpiricalRisk or have evaluate_many, not {loss!r}")
    symmetric = bool(symmetric or getattr(loss, "symmetric", False))
    if symmetric and prior._geometry.centre.any():
        raise ValueError("symmetric=True needs a symmetric prior, but this Gaussian's mean is not 0")
    return Term(loss, rate, symmetric)


class Energy:
    """An immutable sum of terms, and itself a batch loss."""

    def __init__(self, *terms: Term) -> None:
        self.terms = terms
        self.symmetric = bool(terms) and all(term.symmetric for term in terms)
        self._mergeable = tuple(k for k, term in enumerate(terms) if hasattr(term.loss, "merge"))

    def plus(self, new: Term) -> "Energy":
        """The sum with one more term, merged into an earlier one where that is possible."""
        result = Energy()
        result.symmetric = new.symmetric and (self.symmetric or not self.terms)
        merges = hasattr(new.loss, "merge")
        for k in reversed(self._mergeable if merges else ()):
            old = self.terms[k]
            if (loss := old.loss.merge(old.rate, new.loss, new.rate)) is not None:
                result.terms = (*self.terms[:k], Term(loss, 1.0, old.symmetric and new.symmetric), *self.terms[k + 1 :])
                result._mergeable = self._mergeable
                return result
        result.terms, result._mergeable = self.terms + (new,), self._mergeable + (len(self.terms),) * merges
        return result

    def as_quadratic(self, dim: int) -> QuadraticLoss | None:
        """The sum as one quadratic loss, up to a constant, if it is one."""
        if not all(isinstance(term.loss, QuadraticLoss) for term in self.terms):
            return None
        A = sum((term.rate * term.loss.A for term in self.terms), np.zeros((dim, dim)))
        return QuadraticLoss(A, sum((term.rate * term.loss.b for term in self.terms), np.zeros(dim)))

    def evaluate_many(self, points: np.ndarray, threads: int = 1) -> np.ndarray:
        sums = np.zeros(len(points))
        for term in self.terms if len(points) else ():
            sums += term_energy(term, points, threads)
        return sums


def term_energy(term: Term, points: np.ndarray, threads: int) -> np.ndarray:
    """rate * loss at each point. +inf stays +inf at rate 0, and NaN is an error."""
    values = np.asarray(_spread(term.loss, points, threads), dtype=np.float64)
    if values.shape != (len(points),):
        raise ValueError(f"evaluate_many must return the shape ({len(points)},), not {values.shape}")
    if term.rate != 1.0:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(values == np.inf, values, term.rate * values)
    if not values.min() > -np.inf:
        raise bad_loss(points[np.argmin(values > -np.inf)])
    return values


def _spread(loss: Any, points: np.ndarray, threads: int) -> np.ndarray:
    """The losses, in pieces that fill the threads and leave room for Ctrl-C."""
    cost = getattr(loss, "cost", None)
    if cost is None and isinstance(loss, FunctionLoss) and loss.native is not None and len(points) > 1:
        loss.evaluate_many(points[:0])  # the first call may compile
        start = time.perf_counter()
        loss.evaluate_many(points[:LANES])
        cost = loss.cost = (time.perf_counter() - start) / len(points[:LANES])
    if cost is None or cost * len(points) < _WORTH_A_THREAD:
        return loss.evaluate_many(points)
    size = min(-(-len(points) // threads), 1 + int(_LONGEST_CALL / cost))
    size = size if isinstance(loss, FunctionLoss) else -(-size // LANES) * LANES
    jobs = [partial(loss.evaluate_many, points[start : start + size]) for start in range(0, len(points), size)]
    return np.concatenate(run_jobs(jobs, threads))
