"""The energy of a target, sum of rate * loss: every kind of loss behind one way to evaluate many points."""

import time
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from samplers._numba.lanes import LANES
from samplers._numba.vectorised import NOT_VECTORISED, is_in_use
from samplers.calls.function import ARITHMETIC, IN_LANES, FunctionLoss
from samplers.checks import as_positive
from samplers.kernels.threads import run_jobs
from samplers.losses.autodiff import AutodiffLoss, BoundLoss, RoughFunction
from samplers.losses.pointwise import Loss
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.risk import EmpiricalRisk
from samplers.losses.rounds import RoundsLoss
from samplers.losses.rows import RoughRows, RowLoss
from samplers.losses.table import NEGLIGIBLE, TableLoss, fits_in_weights
from samplers.missing import as_floats
from samplers.priors.base import Prior

WORTH_A_THREAD = 2e-3  # seconds of declared cost. Threads pay from 0.3 ms, and a cost can be five times too high
_LONGEST_CALL = 0.2  # seconds, since Ctrl-C waits for a kernel
_FLOAT32_SLACK, _FLOAT64_SLACK = 0.05, 1e-4  # nats that rounding may put between two evaluations
_SHORTENING_RATE = 0.03  # by when a sixth as many rows have gathered as are not negligible
FUNCTIONS = (FunctionLoss, BoundLoss)  # the losses that are a user's function of one point
_OURS = (QuadraticLoss, TableLoss)

Evaluation = Callable[[np.ndarray], Any]  # gives an array, or a tuple of them, with a first axis over the points


class BatchLoss(Protocol):
    """A loss that evaluates many points at once. It may also have:

    - `cost`: rough seconds a point. It declares that the loss is thread-safe and that a point's value does not depend
      on the other points, so that a batch may be split between threads.
    - `gradient_many(points)`: the losses, and their gradients (n, dim); and `has_gradient`, if that can be false.
    - `may_be_funnel`: false if its curvature is much the same all over.
    - `invariants(points)`, as `Energy` has them.
    - `symmetric`: true if x and -x are one model.
    - `merge(rate, other, other_rate)`: one loss equal to `rate * self + other_rate * other`, or None.
    """

    def evaluate_many(self, points: np.ndarray) -> np.ndarray:
        """The losses (n,) of contiguous float64 points (n, dim)."""


class Term(NamedTuple):
    loss: Any
    rate: float
    symmetric: bool
    faded: float = 1.0  # the product of the discounts since the loss last changed


def make_term(
    prior: Prior, loss: Any, rate: float, data: Any = None, gradient: Any = None, symmetric: bool = False
) -> Term:
    rate = as_positive("rate", rate, zero=True)
    has_options = data is not None or gradient is not None or symmetric
    if isinstance(loss, EmpiricalRisk) and loss.dim == prior.dim and not has_options:
        return _risk_term(prior, loss, rate)  # the usual round, for which the checks below would be a noticeable cost
    if gradient is not None and not callable(gradient):
        raise TypeError(f"gradient must be a function, not {gradient!r}")
    if isinstance(loss, Loss):
        raise TypeError(f"{loss!r} is a loss of one prediction: give it its rows, as EmpiricalRisk(X, y, {loss!r})")
    if isinstance(loss, QuadraticLoss | EmpiricalRisk) and loss.dim != prior.dim:
        raise ValueError(f"the loss has {loss.dim} coordinates, but the prior has {prior.dim}")
    if isinstance(loss, AutodiffLoss):
        loss = BoundLoss(loss, data, prior)
        data = None
    if isinstance(loss, EmpiricalRisk) or hasattr(loss, "evaluate_many"):
        if data is not None or gradient is not None:
            raise ValueError(f"data and gradient go with a loss that is a function, not with {type(loss).__name__}")
        if isinstance(loss, EmpiricalRisk):
            loss, rate, *_ = _risk_term(prior, loss, rate)
    elif callable(loss):
        loss = FunctionLoss(loss, data, gradient)
    else:
        raise TypeError(f"loss must be a function, QuadraticLoss, EmpiricalRisk or have evaluate_many, not {loss!r}")
    symmetric = bool(symmetric or (getattr(loss, "symmetric", False) and prior.symmetric))
    if symmetric and not prior.symmetric:
        raise ValueError(f"symmetric=True needs a prior under which x and -x are equally likely, not {prior!r}")
    return _with_rate_inside(Term(loss, rate, symmetric))


def _risk_term(prior: Prior, risk: EmpiricalRisk, rate: float) -> Term:
    """Rows merge once the rate is in their weights. One that float64 could lose there stays outside."""
    inside = rate if fits_in_weights(rate) else 1.0
    return Term(risk.times(inside, prior.usual_reach), rate / inside, False)


def usable_threads(loss: Any, asked: int | None, available: int) -> int:
    """By default all cores, but one for a loss that may hold the GIL or not be thread-safe.

    A loss that starts Numba's own threads never gets ours as well.
    """
    losses = [term.loss for term in loss.terms] if isinstance(loss, Energy) else [loss]
    functions = [one for one in losses if isinstance(one, FunctionLoss)]
    if any(function.parallel for function in functions):
        return 1
    if asked is not None:
        return available
    batches = [one for one in losses if not isinstance(one, FunctionLoss)]
    safe = all(one.thread_safe for one in functions) and all(getattr(one, "cost", None) is not None for one in batches)
    return available if safe else 1


class Energy:
    """An immutable sum of terms, and itself a batch loss."""

    def __init__(self, *terms: Term) -> None:
        self.terms = tuple(inner for term in terms for inner in _flattened(term))
        self.symmetric = bool(terms) and all(term.symmetric for term in terms)
        self._mergeable = tuple(k for k, term in enumerate(self.terms) if hasattr(term.loss, "merge"))

    @cached_property
    def convex(self) -> bool:
        """Whether the sum is known to be convex."""
        return all(_is_convex(term.loss) for term in self.terms)

    @property
    def differentiable(self) -> bool:
        return all(_is_differentiable(term.loss) for term in self.terms)

    @property
    def declared_cost(self) -> float:
        """Rough seconds a point, of the losses that say so. A timed cost is left out: it would steer the draws."""
        timed = FunctionLoss, RoundsLoss
        return sum(getattr(loss, "cost", None) or 0.0 for loss, *_ in self.terms if not isinstance(loss, timed))

    def invariants(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Named series that no symmetry of the law changes, if a loss has more symmetries than a sign.

        The points may have any axes in front, and the series have those axes.
        """
        for loss, *_ in self.terms:
            if hasattr(loss, "invariants") and (found := loss.invariants(points.reshape(-1, points.shape[-1]))):
                return {name: series.reshape(points.shape[:-1]) for name, series in found.items()}
        return {}

    def evaluation(self) -> tuple[bool, str]:
        """Whether every loss has run in the lanes, and how they have."""
        ways = sorted({_evaluation(term.loss) for term in self.terms}) or ["none yet"]
        return ways == [IN_LANES], "; ".join(ways)

    def plus(self, new: Term) -> "Energy":
        """The sum with one more term, merged into an earlier one where that is possible."""
        if isinstance(new.loss, Energy):
            return reduce(Energy.plus, _flattened(new), self)
        result = Energy()
        result.symmetric = new.symmetric and (self.symmetric or not self.terms)
        result._mergeable = self._mergeable
        if hasattr(new.loss, "merge"):
            for k in reversed(self._mergeable):
                old = self.terms[k]
                # A loss that grows keeps its rate outside, so that neither a round nor a discount copies its past.
                outside = old.rate if hasattr(old.loss, "recent") and old.rate > 0 else 1.0
                merged = old.loss.merge(old.rate / outside, new.loss, new.rate / outside)
                if merged is not None:
                    term = Term(merged, outside, old.symmetric and new.symmetric)
                    result.terms = (*self.terms[:k], term, *self.terms[k + 1 :])
                    return result
            result._mergeable += (len(self.terms),)
        result.terms = self.terms + (new,)
        return result

    def discounted(self, kept: float) -> "Energy":
        """This sum times `kept`, without the losses and the rows that have become negligible."""
        if kept == 1:
            return self
        terms = [term._replace(rate=kept * term.rate, faded=kept * term.faded) for term in self.terms]
        return Energy(*(_shortened(term) for term in terms if term.faded >= NEGLIGIBLE))

    def refresh(self) -> None:
        """Let traced losses see what their closures hold now, as every call of a Python function does."""
        for term in self.terms:
            if isinstance(term.loss, BoundLoss):
                term.loss.refresh()

    def check_unchanged(self, points: np.ndarray, then: np.ndarray, use: str) -> None:
        """Catch a loss that has changed since its energies at these points were `then`."""
        self.refresh()
        now = self.evaluate_many(points)
        slack = _FLOAT64_SLACK if all(isinstance(term.loss, FUNCTIONS) for term in self.terms) else _FLOAT32_SLACK
        if (changed := ~np.isclose(now, then, rtol=1e-6, atol=slack)).any():
            k = changed.argmax()
            raise ValueError(
                f"the losses summed to {then[k]:.6g} at a point, and now to {now[k]:.6g}. For {use}, each must stay a "
                "fixed function of x: pass what changes as data=, and do not write to its arrays or recompile it"
            )

    def evaluate_many(self, points: np.ndarray, threads: int = 1, *, lenient: bool = False) -> np.ndarray:
        """Where a loss is NaN or -inf, or its arithmetic fails, that is an error; or NaN, if `lenient`."""
        if len(self.terms) == 1 and len(points):
            return term_energy(self.terms[0], points, threads, lenient=lenient)
        sums = np.zeros(len(points))
        for term in self.terms if len(points) else ():
            sums += term_energy(term, points, threads, lenient=lenient)
        return sums

    def gradient_many(self, points: np.ndarray, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The energies and their gradients. It is always lenient."""
        parts = [_term_gradients(term, points, threads) for term in self.terms]
        if len(parts) == 1:
            return parts[0]
        zeros = np.zeros(len(points)), np.zeros(points.shape)
        with np.errstate(all="ignore"):
            return sum((part[0] for part in parts), zeros[0]), sum((part[1] for part in parts), zeros[1])

    def roughly(self, centre: np.ndarray) -> "Energy | None":
        """One whose gradient is quicker, and nearly right around this point; or None.

        It serves `gradient_many` only.
        """
        losses = [loss.roughly(centre) if isinstance(loss, RowLoss | BoundLoss) else None for loss, *_ in self.terms]
        if not any(losses):
            return None
        return Energy(*(term._replace(loss=loss or term.loss) for term, loss in zip(self.terms, losses, strict=True)))


def bad_loss(point: np.ndarray) -> ValueError:
    shown = np.array2string(point, separator=", ", precision=12, threshold=30, max_line_width=10_000)
    return ValueError(
        f"the loss or its gradient is NaN (or -inf) at the point x = {shown}; return +inf to forbid a point"
    )


def _shortened(term: Term) -> Term:
    """Now and then, a loss that grows takes its shrinking rate into its weights, and drops its oldest rows."""
    if hasattr(term.loss, "recent") and 0 < term.rate < _SHORTENING_RATE:
        return term._replace(loss=term.loss.times(term.rate).recent(), rate=1.0)
    return term


def _flattened(term: Term) -> list[Term]:
    """A multiple of a sum is a sum of multiples. Rounds take the factor into their weights, and so can still merge."""
    if not isinstance(term.loss, Energy):
        return [term]
    scaled = [Term(loss, rate * term.rate, term.symmetric) for loss, rate, *_ in term.loss.terms]
    return [_with_rate_inside(inner) for inner in scaled]


def _with_rate_inside(term: Term) -> Term:
    if term.rate != 1 and isinstance(term.loss, TableLoss) and fits_in_weights(term.rate):
        return Term(term.loss.times(term.rate), 1.0, term.symmetric)
    return term


def _is_convex(loss: Any) -> bool:
    if isinstance(loss, QuadraticLoss):
        return loss.is_convex()
    return isinstance(loss, TableLoss) and loss.convex


def _is_differentiable(loss: Any) -> bool:
    if isinstance(loss, FunctionLoss):
        return loss.gradient is not None
    if isinstance(loss, RowLoss):
        return loss.loss.has_slope
    return getattr(loss, "has_gradient", hasattr(loss, "gradient_many"))


def _evaluation(loss: Any) -> str:
    if isinstance(loss, FUNCTIONS):
        return loss.evaluation
    if isinstance(loss, TableLoss) and loss.row_cost is None:
        return "in Python, on arrays of predictions. A Numba function of two numbers would be faster"
    if isinstance(loss, TableLoss):
        return IN_LANES if all(map(is_in_use, loss.handles[:1])) else "compiled, point by point"
    return IN_LANES if isinstance(loss, QuadraticLoss) else "in batches, by its own code"


def term_energy(term: Term, points: np.ndarray, threads: int, *, lenient: bool = False) -> np.ndarray:
    """rate * loss at each point. +inf stays +inf at rate 0."""
    loss = term.loss
    evaluate = (
        partial(loss.evaluate_many, lenient=lenient) if isinstance(loss, FunctionLoss) else partial(_losses, loss)
    )
    values = _in_pieces(
        loss, partial(_leniently, evaluate, np.full(1, np.nan)) if lenient else evaluate, points, threads
    )
    if term.rate != 1.0:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.where(values == np.inf, values, term.rate * values)
    if not values[values.argmin()] > -np.inf:  # argmin finds a NaN too, in a third of the time of min
        if not lenient:
            raise bad_loss(points[np.argmin(values > -np.inf)])
        values[values == -np.inf] = np.nan
    return values


def _term_gradients(term: Term, points: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    failure = np.full(1, np.nan), np.zeros((1, points.shape[1]))
    evaluate = partial(_leniently, partial(_with_gradients, term.loss), failure)
    values, gradients = _in_pieces(term.loss, evaluate, points, threads)
    if term.rate == 1:
        return values, gradients
    with np.errstate(all="ignore"):
        return np.where(values == np.inf, values, term.rate * values), term.rate * gradients


def _leniently(evaluate: Evaluation, failure: Any, points: np.ndarray) -> Any:
    """`failure` stands for the result at one point that fails."""
    try:
        with np.errstate(all="ignore"):
            return evaluate(points)
    except ARITHMETIC:
        if len(points) == 1:
            return failure
    return _joined([_leniently(evaluate, failure, part) for part in np.array_split(points, min(len(points), LANES))])


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _with_gradients(loss: Any, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A user's object is treated with the care that `_losses` describes."""
    if isinstance(loss, (*FUNCTIONS, QuadraticLoss, RowLoss, RoughRows, RoughFunction)):
        return loss.gradient_many(points)
    result = loss.gradient_many(points.copy())
    shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else type(result).__name__
    if shapes != [points.shape[:1], points.shape]:
        raise TypeError(f"gradient_many must return the shapes {points.shape[:1]} and {points.shape}, not {shapes}")
    return np.array(result[0], np.float64), np.array(result[1], np.float64)


def _losses(loss: Any, points: np.ndarray) -> np.ndarray:
    """Unless it is one of ours, the loss may write into its argument or use its result again, so both are copied."""
    if isinstance(loss, _OURS) and loss.trusted:
        return loss.evaluate_many(points)
    values = as_floats(loss.evaluate_many(points.copy()))
    if values.shape != (len(points),):
        raise ValueError(f"evaluate_many must return the shape ({len(points)},), not {values.shape}")
    return values


def _in_pieces(loss: Any, evaluate: Evaluation, points: np.ndarray, threads: int) -> Any:
    """The losses, in pieces that fill the threads and leave room for Ctrl-C."""
    points = np.ascontiguousarray(points)  # kernels read them by rows, and do not check
    is_function = isinstance(loss, FunctionLoss)
    if is_function and loss.cost is None and len(points) > 1 and loss.native is not None:
        loss.cost = _measured_cost(evaluate, points[:LANES])
    cost = getattr(loss, "cost", None)
    if cost is None or cost * len(points) < WORTH_A_THREAD:
        return evaluate(points)
    if is_function and loss.parallel:
        threads = 1
    size = min(-(-len(points) // threads), 1 + int(_LONGEST_CALL / cost))
    if not is_function or loss.vectorised(points[0]) != NOT_VECTORISED:
        size = -(-size // LANES) * LANES  # each point then has the same block on any threads
    jobs = [partial(evaluate, points[start : start + size]) for start in range(0, len(points), size)]
    return _joined(run_jobs(jobs, threads))


def _measured_cost(evaluate: Evaluation, points: np.ndarray) -> float:
    evaluate(points[:1])  # the first call may compile
    start = time.perf_counter()
    evaluate(points)
    return (time.perf_counter() - start) / len(points)
