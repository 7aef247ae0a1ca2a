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
from dcml_bridge.meta.saving import read_rule, write_rule
from dcml_bridge.meta.steps import Rule, Step
from ewa.blas import one_blas_thread
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import Seed, as_count, as_generator

_SEEDS = 2**62


class _Progress(NamedTuple):
    """All that a task changes. It is replaced whole, and nothing in it is ever changed in place.

    So a task is learned wholly or not at all, another thread reads a whole state, and `copy.copy` is a snapshot.
    """

    rule: Rule
    tasks_seen: int


class DCML:
    """Continual meta-learning around any base learner, with no constants and no boundaries.

    The base learner fits each task from a centre phi. The default rule learns phi, the prior's strength and when to hop
    to another environment from the tasks themselves. It is in no paper: `from_paper` gives the poster's rule.

    Parameters
    ----------
    base : GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, TorchLearner or your own
        The base learner. See the notes for your own.
    memory : int
        The most environments to remember, up to 1,000. With 0, each task is learned alone.
    rng : int or numpy.random.Generator, optional
        The seed or generator.

    Attributes
    ----------
    base : object
        The base learner, as it was given.
    metadata_ : dict
        A dict of your own, which is saved with the model.

    Notes
    -----
    Your own base learner needs `learn(X, y, phi, strength, rng)`, which returns weights of phi's shape. If its model is
    `X @ w`, it may name its `loss` and `classes`, and is otherwise scored with the squared loss. Any other model also
    needs the array `first_weights`; `risk(X, y, weights)`, a mean loss that is never negative; and
    `predict(X, weights)`. Under `from_paper` it also needs `constants(rows, weights, lipschitz, growth)`, which returns
    (kappa, F).

    Examples
    --------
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
        """Make a meta-learner with the poster's update (Chen, Shui, Han and Marchand 2023).

        After task t, whose weights are w_t, it takes a projected gradient step in (beta, phi) on::

            f_t(beta, phi) = kappa (a beta + (b |phi - w_t|^2 + eps + eps0)/beta + Delta)

        The rate is `gamma0/sqrt(k)` for a slot's k-th task, and `rho` at a detected change. It is capped so that phi
        never overshoots w_t. docs/methods.md gives the constants.

        Parameters
        ----------
        base : object
            The base learner. Your own needs `constants(rows, weights, lipschitz, growth)`, which returns (kappa, F).
        lipschitz : float
            The loss's Lipschitz constant L.
        growth : float
            The risk's quadratic growth alpha.
        diameter : float
            A bound D on `|phi - w_t|`.
        rho : float
            The rate at a detected change.
        detector : Boundaries, Window, BOCPD, your own or None
            What detects a change. Your own needs `detect(state, task, weights)`, which returns whether this task opens
            a new slot, and the next state. The first state is `None`.
        eps0 : float
            The constant in f_t that keeps beta away from 0.
        gamma0 : float, optional
            The first rate in a slot. By default it is the authors'.
        phi : array_like of the weights' shape, optional
            The first centre. By default it is 0, or a module's own parameters.
        beta : float, optional
            The first beta. By default it is the geometric middle of its range.
        rng : int or numpy.random.Generator, optional
            The seed or generator.

        Returns
        -------
        DCML
            A meta-learner that has seen no task.

        Examples
        --------
        >>> from dcml_bridge import RLMLearner, Window
        >>> meta = DCML.from_paper(RLMLearner(), lipschitz=4, growth=2, diameter=5, rho=0.5, detector=Window(2))
        >>> [meta.learn_task([[1.0]], [3.0]).hopped for _ in range(4)]
        [False, False, True, False]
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
        """The number of tasks learned so far."""
        return self._progress.tasks_seen

    def learn_task(self, X: ArrayLike, y: ArrayLike) -> Step:
        """Learn one task, wholly or not at all. A task that is refused, or that fails, changes nothing.

        Parameters
        ----------
        X : array_like of shape (n, features)
            The task's rows. A network takes any shape (n, ...) that its module does.
        y : array_like of shape (n,)
            The targets. The squared loss also takes (n, k).

        Returns
        -------
        Step
            The task's weights, which can `predict`, and what the meta-learner chose for it.
        """
        rule, tasks_seen = self._progress
        rows = self._learner.checked_rows(X, y, None if rule.phi is None else rule.phi.shape)
        rng = np.random.default_rng([self._seed, tasks_seen])
        with one_blas_thread():
            next_rule, step = rule.advance(self._learner, rows, tasks_seen, rng)
        self._progress = _Progress(next_rule, tasks_seen + 1)
        return step

    def save(self, path: str | Path) -> None:
        """Write the meta-learner for `dcml_bridge.load`. The file holds no training rows.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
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
            "rule": write_rule(rule, parts),
            "metadata": self.metadata_,
        }
        write_model(path, "DCML", state)

    @classmethod
    def from_saved_state(cls, state: dict[str, Any], parts: OwnParts) -> "DCML":
        """What `load` makes of a file's state."""
        meta = cls(restored_base(state["base"], parts), rng=0)
        rule = read_rule(state["rule"], parts)
        meta._seed = as_count("the seed", state["seed"], 0, _SEEDS)
        meta._progress = _Progress(rule, as_count("tasks_seen", state["tasks_seen"], 0))
        meta.metadata_ = dict(state["metadata"])
        return meta


def load(path: str | Path, *, base: Any = None, loss: Any = None, gradient: Any = None, detector: Any = None) -> DCML:
    """Open a saved `DCML`. On the same machine it goes on with the same bits as if it had never been saved.

    A file does not store your own base learner, loss, gradient or detector, so give them again.

    Parameters
    ----------
    path : str or Path
        The file that `DCML.save` wrote.
    base : optional
        Your own base learner. For a `TorchLearner`, a module with the same layers, or a learner around one; the file
        has its values.
    loss : callable, optional
        Your own loss.
    gradient : callable, optional
        Its derivative in the prediction.
    detector : optional
        Your own detector.

    Returns
    -------
    DCML
        The meta-learner.

    Examples
    --------
    >>> import tempfile
    >>> from dcml_bridge import RLMLearner
    >>> meta = DCML(RLMLearner(), rng=0)
    >>> step = meta.learn_task([[1.0], [2.0]], [3.0, 5.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     meta.save(f"{folder}/meta.ewa")
    ...     np.array_equal(load(f"{folder}/meta.ewa").phi, meta.phi)
    True
    """
    from ewa.storage.older import read_older
    from samplers.storage.archive import read_model  # it imports pandas, which learning does not need

    parts = OwnParts(base=base, loss=loss, gradient=gradient, detector=detector)
    return read_model(path, {"DCML": partial(DCML.from_saved_state, parts=parts)}, read_older)
