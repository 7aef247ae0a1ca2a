"""Algorithm 1 of Mai (EWA-LL). For each task t:

1. draw theta from pi_t;
2. run the within-task learner on z = X @ theta, and suffer its mean loss L_t(theta);
3. pi_{t+1} is proportional to exp(-eta L_t(theta)) pi_t.

A discount, which is not in the paper, first multiplies the sum of all earlier tasks' eta L.
"""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.paper import states
from ewa.paper.long_runs import long_update
from ewa.paper.own import as_learner
from ewa.paper.task_loss import TaskLoss
from ewa.paper.within_task import TASK, Runs, Tasks, WithinTask
from ewa.results import TaskResult
from ewa.storage.particles import checked_particles, checked_pilots
from samplers import GibbsPosterior
from samplers.storage.archive import State, write_model
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import (
    Cloud,
    Effort,
    Energy,
    Population,
    Prior,
    Seed,
    Term,
    Tracker,
    as_array,
    as_choice,
    as_discount,
    as_generator,
    as_positive,
    as_prior,
    as_threads,
    posterior_of,
    prior_from_state,
    prior_state,
)

_ROUNDING_BUDGET = 0.05  # a bound on float32's error in log pi_t; tasks that would pass it are kept in float64


class _Belief(NamedTuple):
    """All that a task changes. One assignment commits it, so Ctrl-C leaves a task learned wholly or not at all."""

    tracker: Tracker
    rounding: float  # the bound so far on float32's error

    @property
    def pi(self) -> Population:
        return self.tracker.population


class EWALL:
    """Continual single-index learning, to the letter of Algorithm 1: nothing is rescaled, and no rate is learned.

    For task t, it draws theta from pi_t, runs the within-task learner on `z = X @ theta`, suffers that learner's mean
    loss L_t(theta), and updates::

        pi_{t+1}(theta) is proportional to exp(-eta L_t(theta)) pi_t(theta)

    SMC particles carry pi_t. They follow an index that moves, as the exact pi_t does.

    Parameters
    ----------
    prior : Prior
        pi_1, a bounded built-in prior: a ball, a sphere, a simplex or a box. theta . x must stay in [-1, 1].
    within_task : BallEWA, GaussianEWA, OnlineGradient or your own
        The learner of each task's link. See the notes for your own.
    eta : float
        The learning rate across tasks.
    task_loss : {"prequential", "mix"}
        L_t. The paper's is "prequential", the mean loss of the predictions. "mix" is minus the log evidence divided by
        zeta and the number of rows, and needs `BallEWA`, or `GaussianEWA` with the squared loss.
    predict : {"draw", "average"}
        Predict with one draw from pi_t, as the paper does, or average over pi_t, which obeys the same bound for a
        convex loss.
    particles : int
        The number of particles.
    discount : float
        The share of the past that each task keeps. Under 1, which is not in the paper, pi_t follows a change sooner.
    rng : int or numpy.random.Generator, optional
        The seed or generator.
    threads : int, optional
        The number of threads that move the particles.
    client : dask.distributed.Client, optional
        A client whose workers evaluate the past tasks.

    Attributes
    ----------
    prior : Prior
        pi_1.
    within_task : object
        The within-task learner, as it was given.
    eta : float
        The learning rate of any task that is not given its own.

    Notes
    -----
    Your own within-task learner needs only `start(rng)`, which returns a state with `predict(z)` and `update(z, y)`.
    It may name its `loss`, which is otherwise the squared loss. Set `symmetric = True` on it if z and -z are one model.
    Your own learner, dictionary or loss runs in Python, so use fewer particles.

    Examples
    --------
    >>> import ewa, samplers
    >>> theta, tasks = ewa.simulate(tasks=30, rows=100, features=3, rng=0)
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1 / np.arange(1, 9), zeta=5.0)
    >>> learner = EWALL(samplers.L1Sphere(3), links, eta=500.0, task_loss="mix", rng=0)
    >>> losses = [learner.learn_task(X, y).loss for X, y in tasks]
    >>> bool(np.abs(np.abs(learner.cloud.mean()) - np.abs(theta)).max() < 0.02)
    True
    """

    def __init__(
        self,
        prior: Prior,
        within_task: Any,
        *,
        eta: float,
        task_loss: str = "prequential",
        predict: str = "draw",
        particles: int = 256,
        discount: float = 1.0,
        rng: Seed = None,
        threads: int | None = None,
        client: Any = None,
    ) -> None:
        if as_prior(prior).reach is None:
            raise ValueError(
                "EWALL needs a bounded prior that is built in (a ball, a sphere, a Box or a Simplex), "
                "so that theta . x stays in [-1, 1]"
            )
        self.prior = prior
        self.within_task = within_task
        self.eta = eta
        self.task_loss = as_choice("task_loss", task_loss, ("prequential", "mix"))
        self.predict = as_choice("predict", predict, ("draw", "average"))
        self.discount = as_discount(discount)
        self._settings(None, None)
        generator = as_generator(rng)
        self._effort = Effort(as_threads(threads))
        self._belief = _Belief(Tracker(Population.from_prior(prior, particles, generator)), 0.0)
        self._seed = int(generator.integers(2**61))
        self._client = client

    @property
    def tasks_seen(self) -> int:
        """The number of tasks learned so far."""
        return self._belief.pi.rounds

    @property
    def cloud(self) -> Cloud:
        """pi_t as weighted particles, folded onto one sign where theta and -theta are one model."""
        return Cloud(self._belief.pi)

    @property
    def posterior(self) -> GibbsPosterior:
        """pi_t as a `GibbsPosterior`, for MCMC and diagnostics."""
        return posterior_of(self._belief.pi)

    def learn_task(
        self, X: ArrayLike, y: ArrayLike, *, eta: float | None = None, within_task: Any = None
    ) -> TaskResult:
        """Predict each row before its y, then update pi_t. The task is learned wholly or not at all.

        Parameters
        ----------
        X : array_like
            The task's rows, in order, of shape (n, dim).
        y : array_like of shape (n,)
            The targets.
        eta : float, optional
            The learning rate for this task alone.
        within_task : optional
            The within-task learner for this task alone.

        Returns
        -------
        TaskResult
            The `predictions` (n,) and their mean `loss`.
        """
        task = self.start_task(eta=eta, within_task=within_task)
        task.learn(X, y)
        return task.finish()

    def start_task(self, *, eta: float | None = None, within_task: Any = None) -> "OpenTask":
        """Open a task, to learn it row by row. pi_t does not change until the task's `finish()`.

        Parameters
        ----------
        eta : float, optional
            The learning rate for this task alone.
        within_task : optional
            The within-task learner for this task alone.

        Returns
        -------
        OpenTask
            The task, with `predict(x)`, `update(x, y)` and `finish()`.
        """
        eta, learner = self._settings(eta, within_task)
        pi = self._belief.pi
        seed = self._seed + pi.rounds

        # Step 1.
        thetas = pi.particles.points
        weights = np.exp(pi.particles.log_weights)
        if self.predict == "draw":
            chosen = np.random.default_rng([seed, 1]).choice(len(thetas), p=weights)
            thetas, weights = thetas[[chosen]], np.ones(1)

        runs = learner.runs(thetas, seed, rough=self.predict == "average")
        return OpenTask(self, learner, runs, weights, partial(self._update, learner, eta, seed))

    def save(self, path: str | Path) -> None:
        """Write the learner, with its training rows, for `ewa.load`.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        parts, ((pi, pilots, freshness), rounding) = OwnParts(), self._belief
        state = {
            "prior": prior_state(self.prior),
            "within_task": states.learner_state(as_learner(self.within_task), parts),
            "settings": {
                "eta": self.eta,
                "task_loss": self.task_loss,
                "predict": self.predict,
                "discount": self.discount,
            },
            "seed": self._seed,
            "rounding": rounding,
            "tasks_seen": pi.rounds,
            "particles": pi.state(),
            "pilots": pilots and pilots._asdict(),
            "freshness": freshness,
            "past": [
                states.task_loss_state(term.loss, parts) | {"rate": term.rate, "faded": term.faded}
                for term in pi.energy.terms
            ],
        }
        write_model(path, "EWALL", state)

    @classmethod
    def from_state(cls, state: State, parts: OwnParts, client: Any) -> "EWALL":
        """For `ewa.load`."""
        prior = prior_from_state(state["prior"])
        particles = checked_particles(state["particles"], prior)
        model = cls(
            prior,
            states.learner_from(state["within_task"], parts),
            **state["settings"],
            particles=2,
            rng=0,
            client=client,
        )
        mix = model.task_loss == "mix"
        losses = [states.task_loss_from(run, parts, prior.dim, mix, client) for run in state["past"]]
        if model.discount == 1 and sum(len(loss.tasks.table) for loss in losses) != state["tasks_seen"]:
            raise ValueError("some of the tasks are missing")
        terms = [
            Term(loss, float(run["rate"]), loss.symmetric and prior.symmetric, float(run["faded"]))
            for loss, run in zip(losses, state["past"], strict=True)
        ]
        energy = Energy(*terms)
        if particles["energy"] is None:
            particles = particles | {"energy": energy.evaluate_many(particles["points"])}
        pi = Population.from_state(prior, energy, particles, state["tasks_seen"])
        pilots = checked_pilots(state["pilots"], *particles["points"].shape)
        model._belief = _Belief(Tracker(pi, pilots, float(state["freshness"])), state["rounding"])
        model._seed = int(state["seed"])
        return model

    def _settings(self, eta: float | None, within_task: Any) -> tuple[float, WithinTask]:
        learner = as_learner(self.within_task if within_task is None else within_task)
        if self.task_loss == "mix" and not learner.has_mix_loss:
            raise ValueError("task_loss='mix' needs BallEWA, or GaussianEWA with the squared loss; use 'prequential'")
        return as_positive("eta", self.eta if eta is None else eta, zero=True), learner

    def _update(self, learner: WithinTask, eta: float, seed: int, X: np.ndarray, y: np.ndarray) -> None:
        """Step 3."""
        loss, rounding = self._task_loss(learner, eta, seed, X, y)
        pi = self._belief.pi
        seconds = learner.row_seconds(loss.mix) * len(y) * len(pi.particles.points)
        with long_update(seconds, pi.rounds, self._effort) as effort:
            term = Term(loss, 1.0, loss.symmetric and self.prior.symmetric)
            self._belief = _Belief(self._belief.tracker.updated(term, effort, as_discount(self.discount)), rounding)

    def _task_loss(
        self, learner: WithinTask, eta: float, seed: int, X: np.ndarray, y: np.ndarray
    ) -> tuple[TaskLoss, float]:
        """eta L_t, in float32 while the budget for rounding lasts; and how much of that budget is then spent."""
        mix = self.task_loss == "mix"
        weight = eta / len(y)
        shift, error = learner.rounding(y, mix)
        so_far = self.discount * self._belief.rounding
        rounding = math.hypot(so_far, weight * error) if error < math.inf else math.inf
        dtype: Any = np.float32
        if rounding >= _ROUNDING_BUDGET:
            dtype, rounding = np.float64, so_far
        shifted = (y - shift).astype(dtype)
        squares = float(np.square(shifted, dtype=np.float64).sum())
        table = np.array([(len(y), seed, weight, shift, squares)], TASK)
        return TaskLoss.of(learner, mix, Tasks(X.astype(dtype), shifted, table), self._client), rounding


class _Rows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    predictions: np.ndarray


class OpenTask:
    """A task in progress (step 2 of Algorithm 1), as `EWALL.start_task` returns it.

    Once it is finished, or its `EWALL` has learned another task, its methods raise `RuntimeError`.

    Examples
    --------
    >>> import ewa, samplers
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1.0, zeta=5.0)
    >>> learner = EWALL(samplers.L1Sphere(3), links, eta=1.0, task_loss="mix", rng=0)
    >>> task = learner.start_task()
    >>> task.predict([0.5, 0.0, -0.5])
    0.0
    >>> task.update([0.5, 0.0, -0.5], 2.0)
    >>> task.finish().loss, learner.tasks_seen
    (4.0, 1)
    """

    def __init__(
        self,
        owner: EWALL,
        learner: WithinTask,
        runs: Runs,
        weights: np.ndarray,
        step_3: Callable[[np.ndarray, np.ndarray], None],
    ) -> None:
        self._owner = owner
        self._number = owner.tasks_seen
        self._loss = learner.loss
        self._weights = weights
        self._step_3 = step_3
        self._runs = runs
        self._calls: list[_Rows] = []
        self._finished_calls = 0

    def predict(self, x: ArrayLike) -> float:
        """Predict one row from the task's rows so far.

        Parameters
        ----------
        x : array_like
            The row's features, of shape (dim,).

        Returns
        -------
        float
            The prediction.
        """
        self._check_open()
        row = self._checked(as_array("x", x, (self._owner.prior.dim,))[None])[0]
        return float(self._average(self._runs.predict(row)[None])[0])

    def update(self, x: ArrayLike, y: float) -> None:
        """Learn one row within the task.

        Parameters
        ----------
        x : array_like
            The row's features, of shape (dim,).
        y : float
            Its target.
        """
        self.learn(as_array("x", x, (self._owner.prior.dim,))[None], as_array("y", y, ()).reshape(1))

    def learn(self, X: ArrayLike, y: ArrayLike) -> None:
        """Learn several rows in order, as `update` would.

        Parameters
        ----------
        X : array_like
            The rows, of shape (n, dim).
        y : array_like of shape (n,)
            The targets.
        """
        self._check_open()
        X = self._checked(X)
        y = as_array("y", y, (len(X),))
        self._loss.check_labels(y)
        runs, predictions = self._runs.after(X, y)
        self._calls[self._finished_calls :] = [_Rows(X, y, self._average(predictions))]
        vars(self).update(_runs=runs, _finished_calls=self._finished_calls + 1)  # one step, even for Ctrl-C

    def finish(self) -> TaskResult:
        """Close the task and update pi_t. The task must have at least one row.

        Returns
        -------
        TaskResult
            The `predictions` (n,), each made before its y, and their mean `loss`.
        """
        self._check_open()
        calls = self._calls[: self._finished_calls]
        if not calls:
            raise ValueError("the task has no rows: call update(x, y) before finish()")
        X, y, predictions = calls[0] if len(calls) == 1 else map(np.concatenate, zip(*calls, strict=True))
        result = TaskResult(predictions, float(self._loss(predictions, y).sum()) / len(y))
        self._step_3(X, y)
        return result

    def _checked(self, X: ArrayLike) -> np.ndarray:
        prior = self._owner.prior
        assert prior.reach is not None
        X = as_array("X", X, (None, prior.dim))
        reach = np.abs(X) * prior.reach
        if reach.max() > 1 + 1e-12:
            i, j = np.unravel_index(reach.argmax(), X.shape)
            raise ValueError(
                f"X[{i}, {j}] is {X[i, j]:g}, so the index theta . x can leave [-1, 1]: scale this feature into "
                f"[-{1 / prior.reach[j]:g}, {1 / prior.reach[j]:g}], or use SingleIndexRegressor, which scales for you"
            )
        largest = np.abs(prior.extremes(X)).max(axis=0)
        if largest.max() > 1 + 1e-12:
            raise ValueError(
                f"for X[{largest.argmax()}], {prior!r} allows an index theta . x of {largest.max():g}, outside "
                "[-1, 1]: scale the features, or use a smaller prior"
            )
        return X

    def _average(self, predictions: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", np.ascontiguousarray(predictions, dtype=np.float64), self._weights)

    def _check_open(self) -> None:
        if self._owner.tasks_seen != self._number:
            raise RuntimeError("this task is over: it was finished, or another task was learned after it started")
