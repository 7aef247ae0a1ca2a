"""Algorithm 1 of Mai (EWA-LL). For each task t:

1. draw theta from pi_t;
2. run the within-task learner on the features of theta, such as z = X @ theta, and suffer its mean loss L_t(theta);
3. pi_{t+1} is proportional to exp(-eta L_t(theta)) pi_t.

A discount, which is not in the paper, first multiplies the sum of all earlier tasks' eta L.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ewa.paper import learned, saving
from ewa.paper.index_posterior import IndexPosterior
from ewa.paper.open_task import OpenTask, Start
from ewa.paper.own import as_learner
from ewa.paper.representations import Representation, as_representation
from ewa.paper.within_task import WithinTask
from ewa.results import TaskResult
from samplers import GibbsPosterior
from samplers.storage.archive import State, write_model
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import Cloud, Prior, Seed, as_choice, as_discount, as_generator, as_positive, as_prior, as_threads


class EWALL:
    """Continual learning of a shared index or representation, to the letter of Algorithm 1: nothing is rescaled, and no
    rate is learned.

    For task t, it draws theta from pi_t, runs the within-task learner on theta's features of the rows, suffers that
    learner's mean loss L_t(theta), and updates::

        pi_{t+1}(theta) is proportional to exp(-eta L_t(theta)) pi_t(theta)

    By default the one feature is the index `X @ theta`. SMC particles carry pi_t, and follow an index that moves.

    Parameters
    ----------
    prior : Prior
        pi_1. An index must stay in [-1, 1], so it needs a ball, a sphere, a simplex, a box or a `Product` of them. Any
        proper prior serves a `FeatureMap`.
    within_task : BallEWA, GaussianEWA, OnlineGradient or your own
        The learner of each task's link. See the notes for your own.
    eta : float
        The learning rate across tasks.
    representation : Indices or FeatureMap, optional
        What the tasks share, in place of one index.
    task_loss : {"prequential", "mix"}
        L_t. The paper's is "prequential", the mean loss of the predictions. "mix" is minus the log evidence divided by
        zeta and the number of rows, and needs `BallEWA`, or `GaussianEWA` with the squared loss.
    predict : {"draw", "average"}
        Predict with one draw from pi_t, as the paper does, or average over pi_t, which obeys the same bound for a
        convex loss.
    particles : int
        The number of particles. Where they follow a gradient in many dimensions, 32 carry pi_t and make the
        predictions, and `cloud` makes the rest when it is read.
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
    representation : Indices, FeatureMap or None
        As it was given.
    within_task : object
        The within-task learner, as it was given.
    eta : float
        The learning rate of any task that is not given its own.

    Notes
    -----
    Your own within-task learner needs only `start(rng)`, which returns a state with `predict(z)` and `update(z, y)`.
    It may name its `loss`, which is otherwise the squared loss. With several features, z is an array of them. Set
    `symmetric = True` on it if z and -z are one model. Your own learner, dictionary or loss runs in Python, so use
    fewer particles.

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
        representation: Any = None,
        task_loss: str = "prequential",
        predict: str = "draw",
        particles: int = 256,
        discount: float = 1.0,
        rng: Seed = None,
        threads: int | None = None,
        client: Any = None,
    ) -> None:
        self.prior = as_prior(prior)
        self.representation = representation
        as_representation(representation).check_prior(prior)
        self.within_task = within_task
        self.eta = eta
        self.task_loss = as_choice("task_loss", task_loss, ("prequential", "mix"))
        self.predict = as_choice("predict", predict, ("draw", "average"))
        self.discount = as_discount(discount)
        self._settings(None, None)
        generator = as_generator(rng)
        self._posterior = IndexPosterior.at_prior(prior, as_representation(representation), particles, generator)
        self._threads = as_threads(threads)
        self._client = client

    @property
    def tasks_seen(self) -> int:
        """The number of tasks learned so far."""
        return self._posterior.pi.rounds

    @property
    def cloud(self) -> Cloud:
        """pi_t as weighted particles, folded onto one sign where theta and -theta are one model."""
        return self._posterior.cloud()

    @property
    def posterior(self) -> GibbsPosterior:
        """pi_t as a `GibbsPosterior`, for MCMC and diagnostics."""
        return self._posterior.posterior()

    def learn_task(
        self, X: ArrayLike, y: ArrayLike, *, eta: float | None = None, within_task: Any = None
    ) -> TaskResult:
        """Predict each row before its y, then update pi_t. The task is learned wholly or not at all.

        Parameters
        ----------
        X : array_like
            The task's rows, in order, of shape (n, columns).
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
            The task, with `predict(x)`, `update(x, y)`, `learn(X, y)` and `finish()`.
        """
        eta, learner = self._settings(eta, within_task)
        posterior = self._posterior

        # Step 1.
        thetas = posterior.pi.points
        weights = np.exp(posterior.pi.log_weights)
        if self.predict == "draw":
            chosen = np.random.default_rng([posterior.next_seed, 1]).choice(len(thetas), p=weights)
            thetas = thetas[[chosen]]
            weights = np.ones(1)

        # Step 2.
        start = Start(
            learner, posterior.representation, thetas, weights, posterior.next_seed, self.predict == "average"
        )
        return OpenTask(self, start, partial(self._update, learner, eta))

    def _update(
        self, learner: WithinTask, eta: float, representation: Representation, X: np.ndarray, y: np.ndarray
    ) -> None:
        """Step 3."""
        posterior = self._posterior._replace(representation=representation)
        discount = as_discount(self.discount)
        eta_times_loss, rounding = posterior.task_loss(
            learner, self.task_loss == "mix", eta, X, y, discount, self._client
        )
        self._posterior = posterior.times_exp_of_minus(eta_times_loss, discount, self._threads)._replace(
            rounding=rounding
        )

    def indices(self) -> np.ndarray:
        """The indices at the densest particle, of shape (indices, columns). A `FeatureMap` has none."""
        return learned.densest_indices(self)

    def links(self, X: ArrayLike, y: ArrayLike) -> list[tuple[np.ndarray, np.ndarray]]:
        """One task's link of each shared feature, at the densest particle. The learner does not change.

        Parameters
        ----------
        X : array_like
            The task's rows, of shape (n, columns).
        y : array_like of shape (n,)
            Their targets.

        Returns
        -------
        list of tuple
            For each feature, a grid over its range and the predictions there, with the other features at their means.
        """
        return learned.learned_links(self, X, y)

    def save(self, path: str | Path) -> None:
        """Write the learner, with its training rows, for `ewa.load`.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        parts = OwnParts()
        settings = {name: getattr(self, name) for name in ("eta", "task_loss", "predict", "discount")}
        state = {"within_task": saving.learner_state(as_learner(self.within_task), parts), "settings": settings}
        write_model(path, "EWALL", state | saving.posterior_state(self._posterior, parts))

    @classmethod
    def from_state(cls, state: State, parts: OwnParts, client: Any) -> "EWALL":
        """For `ewa.load`."""
        representation, posterior = saving.posterior_from(state, parts, client)
        options = state["settings"] | {"representation": representation, "particles": 2, "rng": 0, "client": client}
        model = cls(posterior.pi.prior, saving.learner_from(state["within_task"], parts), **options)
        model._posterior = posterior
        return model

    def _settings(self, eta: float | None, within_task: Any) -> tuple[float, WithinTask]:
        learner = as_learner(self.within_task if within_task is None else within_task)
        if self.task_loss == "mix" and not learner.has_mix_loss:
            raise ValueError("task_loss='mix' needs BallEWA, or GaussianEWA with the squared loss; use 'prequential'")
        return as_positive("eta", self.eta if eta is None else eta, zero=True), learner
