"""Online EWA for a linear model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import (
    MAX_PARTICLES,
    Seed,
    as_array,
    as_count,
    as_discount,
    as_generator,
    as_positive,
    as_threads,
    as_weights,
    check_memory,
)
from samplers.losses.pointwise import as_loss
from samplers.losses.rows import RowLoss
from samplers.online.carrier import Stream
from samplers.online.engine import Engine
from samplers.online.settings import Settings
from samplers.online.source import LearnerSource, source_of
from samplers.posterior import GibbsPosterior, posterior_of
from samplers.priors.base import Prior, as_prior
from samplers.results.cloud import Cloud
from samplers.smc.change import Effort

_PLAIN_NUMBERS = frozenset({float, int, np.float64, np.int64})


@dataclass(frozen=True, eq=False)
class OnlineRun:
    """The result of `OnlineEWA.run`: what the learner said in each round, before it saw that round's y.

    For a learner with a `size`, each attribute has one more axis in front, over the learners.

    Attributes
    ----------
    predictions : ndarray
        Shape (rounds,). The posterior means of `x . theta`.
    draws : ndarray
        Shape (rounds, dim). One draw of theta for each round.
    loss : float
        The mean loss of the predictions, with neither weights nor discount.

    Examples
    --------
    >>> from samplers import Gaussian
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> result = OnlineEWA(Gaussian([0.0, 0.0], 1.0), "absolute", rng=0).run(X, X @ [0.5, -0.2])
    >>> result.draws.shape, result.loss < 0.1
    ((200, 2), True)
    """

    predictions: np.ndarray
    draws: np.ndarray
    loss: Any


class OnlineEWA:
    """Exponentially weighted aggregation of linear predictors, one row at a time.

    After t rounds the law of theta is proportional to::

        exp(-rate * sum_s discount**(t - s) * weight_s * loss(x_s . theta, y_s)) * prior

    Under a convex loss and most log-concave priors, the law is carried by its curvature and drawn from by an exact
    chain. Any other is carried by weighted particles. `cloud.plan` says which runs, and why.

    A call that raises changes no learner, except that Ctrl-C leaves the rounds that `run` has finished.

    Parameters
    ----------
    prior : Prior
        A proper prior on theta.
    loss : str, Loss or callable, default "squared"
        A `Loss`, the name of one, or a function of (prediction, y). A Numba function runs compiled.
    rate : float or callable, default 1.0
        A number above 0, or a function of the round t, from 1, whose value scales the whole sum.
    discount : float, default 1.0
        The share of the past that each round keeps, above 0 and at most 1.
    particles : int, default 1024
        The size of each learner's `cloud`, from 2 to 1,000,000. It matters to the rounds only where particles carry
        them.
    size : int, optional
        The number of independent learners. Rows and results then have a first axis over them, and `which` picks some by
        position. `learners[k]` is one of them, in the same memory, with its own `cloud`, `posterior` and `source`.
    rng : int or numpy.random.Generator, optional
        The seed or the generator.
    threads : int, optional
        The number of threads for many learners and for long replays of the past. By default it is all cores.

    Examples
    --------
    >>> from samplers import Gaussian
    >>> learner = OnlineEWA(Gaussian([0.0, 0.0], 1.0), "absolute", rate=2.0, rng=0)
    >>> for x in np.random.default_rng(0).normal(size=(200, 2)):
    ...     theta = learner.draw()
    ...     learner.update(x, x @ [0.5, -0.2])
    >>> round(learner.predict([1.0, 1.0]), 1)
    0.3

    Many learners take one row each:

    >>> learners = OnlineEWA(Gaussian([0.0, 0.0], 1.0), "absolute", size=3, rng=0)
    >>> learners.update(np.eye(2), [0.5, -0.2], which=[0, 2])
    >>> learners.rounds.tolist(), learners[2].rounds
    ([1, 0, 1], 1)
    """

    def __init__(
        self,
        prior: Prior,
        loss: Any = "squared",
        *,
        rate: float | Callable[[int], float] = 1.0,
        discount: float = 1.0,
        particles: int = 1024,
        size: int | None = None,
        rng: Seed = None,
        threads: int | None = None,
    ) -> None:
        rows = RowLoss.empty(as_loss(loss), as_prior(prior))
        count = as_count("particles", particles, 2, MAX_PARTICLES)
        settings = Settings(prior, rows, count, as_discount(discount), Effort(as_threads(threads)))
        learners = 1 if size is None else as_count("size", size)
        generator = as_generator(rng)
        self._begin(Engine.from_prior(settings, learners, generator), rate, size)

    def _begin(self, engine: Engine, rate: Any, size: int | None) -> None:
        self._engine = engine
        self._rate = rate if callable(rate) else as_positive("rate", rate)
        self._size = size
        self._k = 0  # the engine's learner that this object stands for, if it stands for one
        self._loss = engine.settings.loss.loss  # type: ignore[attr-defined]
        self._formula = self._loss.formula

    @property
    def prior(self) -> Prior:
        """The prior on theta."""
        return self._engine.settings.prior

    @property
    def size(self) -> int | None:
        """The number of independent learners, or `None` for a single one."""
        return self._size

    @property
    def rounds(self) -> Any:
        """The number of rounds that have taken effect, which with `size` is an array of shape (size,)."""
        return int(self._engine.rounds(self._k)) if self._size is None else self._engine.rounds(slice(None)).copy()

    @property
    def cloud(self) -> Cloud:
        """A single learner's present law, as a `Cloud` that later rounds do not change.

        It may cost a draw a particle.
        """
        return Cloud(self._population("cloud"))

    @property
    def posterior(self) -> GibbsPosterior:
        """A single learner's present law, as a `GibbsPosterior` for MCMC and diagnostics."""
        return posterior_of(self._population("posterior"))

    def draw(self, which: Any = None) -> np.ndarray:
        """Draw one theta from the present law. Drawing does not change later updates.

        Parameters
        ----------
        which : int, slice or array_like of int, optional
            With `size`, the learners' positions; by default all. A single position drops the axis over the learners.

        Returns
        -------
        ndarray
            Shape (dim,) or (learners, dim). One draw for each chosen learner.
        """
        if self._size is None and which is None:
            with self._engine.lock:
                return self._engine.draw_one(self._k)
        chosen, axis = self._chosen(which)
        with self._engine.lock:
            return self._engine.draw(chosen).reshape(*axis, self.prior.dim)

    def predict(self, x: ArrayLike, which: Any = None) -> Any:
        """Predict by the posterior mean of `x . theta`.

        Parameters
        ----------
        x : array_like
            Shape (dim,) or (rows, dim). One row or several. For many learners it has one more axis in front, over those
            that are chosen.
        which : int, slice or array_like of int, optional
            With `size`, the learners' positions; by default all. A single position drops the axis over the learners.

        Returns
        -------
        float or ndarray
            The predictions, in the shape of x without its last axis.
        """
        chosen, axis = self._chosen(which)
        several = (None,) if np.ndim(x) == len(axis) + 2 else ()
        if not len(chosen) and np.shape(x)[:1] == (0,):
            return np.empty(np.shape(x)[:-1] or 0)
        X = as_array("x", x, (*axis, *several, self.prior.dim))
        with self._engine.lock:
            out = self._engine.predict(chosen, X.reshape(len(chosen), -1, X.shape[-1])).reshape(X.shape[:-1])
        return out if out.ndim else float(out)

    def update(self, x: ArrayLike, y: ArrayLike, which: Any = None, *, weight: ArrayLike = 1.0) -> None:
        """Learn one row, or one for each chosen learner. A learner that is named twice learns two rounds.

        Parameters
        ----------
        x : array_like
            Shape (dim,) or (learners, dim). The features.
        y : float or array_like
            Shape (learners,). The target, which must be a label that the loss takes.
        which : int, slice or array_like of int, optional
            With `size`, the learners' positions; by default all. A single position drops the axis over the learners.
        weight : float or array_like, default 1.0
            Shape (learners,). The factor on this row's loss, at least 0.
        """
        engine = self._engine
        is_single = self._size is None and which is None
        is_plain = type(x) is np.ndarray and x.ndim == 1 and x.dtype == np.float64 and x.flags.aligned
        if is_single and is_plain and type(y) in _PLAIN_NUMBERS and type(weight) is float:
            with engine.lock:
                self._check_loss()
                rate = self._rate_at(self.rounds + 1) if callable(self._rate) else self._rate
                if engine.try_row(self._k, x, y, weight, rate):  # type: ignore[arg-type]
                    return self._check_loss()
        # Any other row, which includes a bad one, takes the way that can say what is wrong with it.
        chosen, axis = self._chosen(which)
        if not len(chosen):
            if np.size(x) or np.size(y):
                raise ValueError(
                    f"which names no learner, so nothing would learn these rows of the shape {np.shape(x)}"
                )
            return None
        if np.ndim(x) == len(axis) + 2:
            raise ValueError(f"update learns one row, but x has the shape {np.shape(x)}: give many rows to run(X, y)")
        rows = self._checked(("x", "weight"), x, y, weight, axis)
        with engine.lock:
            self._check_loss()
            rows = tuple(part.reshape(len(chosen), 1, *part.shape[len(axis) :]) for part in rows)
            stream = self._stream(chosen, rows, says=False)
            distinct = np.unique(chosen)
            with engine.undone_on(BaseException, distinct, one_round=len(distinct) == len(chosen)):
                engine.play(stream, 1)
            return self._check_loss()

    def run(self, X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None) -> OnlineRun:
        """Predict, draw and learn on each row in turn, with the same bits as a loop over those methods.

        Ctrl-C leaves the learners whole after the same row, and the `KeyboardInterrupt` says which.

        Parameters
        ----------
        X : array_like
            Shape (rounds, dim) or (size, rounds, dim). The features.
        y : array_like
            Shape (rounds,) or (size, rounds). The targets.
        weights : float or array_like, optional
            The factor on each row's loss, in the shape of y. It is at least 0, and 1 by default.

        Returns
        -------
        OnlineRun
            The `predictions` and `draws`, each made before its y, and the predictions' mean `loss`.
        """
        engine = self._engine
        chosen, axis = self._chosen(None)
        rows = self._checked(("X", "weights"), X, y, 1.0 if weights is None else weights, (*axis, None))
        with engine.lock:
            self._check_loss()
            rows = tuple(part.reshape(len(chosen), *part.shape[len(axis) :]) for part in rows)
            stream = self._stream(chosen, rows, says=True)
            start = engine.rounds(chosen[0])
            try:
                with engine.undone_on(Exception, chosen, one_round=False) as undo:
                    engine.run(stream, undo)
                    loss = self._loss(stream.predictions, stream.y).mean(axis=1)
            except KeyboardInterrupt as interrupt:
                now = engine.rounds(chosen[0])
                message = f"run has learned the first {now - start} rows of X, and stands after round {now}"
                raise KeyboardInterrupt(message) from interrupt
            self._check_loss()
        return (
            OnlineRun(stream.predictions, stream.draws, loss)
            if axis
            else OnlineRun(stream.predictions[0], stream.draws[0], float(loss[0]))
        )

    def source(self, rounds: int) -> LearnerSource:
        """Give a single learner a form that `samplers.draw` and `samplers.update` take in your own `@njit` code.

        Parameters
        ----------
        rounds : int
            The number of further rounds that the source has room for.

        Returns
        -------
        LearnerSource
            It works on the learner's own memory, so the learner sees its updates.
        """
        self._check_single("source(rounds)")
        check_memory("the past rows", as_count("rounds", rounds), self.prior.dim + 2)
        with self._engine.lock:
            self._check_loss()
            return source_of(self._engine, self._k, self._rates(self.rounds + 1 + np.arange(rounds)))

    def save(self, path: str | Path) -> None:
        """Write the learner, with the past rows that it keeps, for `samplers.load`.

        Your own loss, a rate that is a function, or a `CustomPrior` is not stored: give it to `load` again.

        Parameters
        ----------
        path : str or Path
            The file to write.
        """
        from samplers.online import saving  # it imports pandas, which learning does not need

        with self._engine.lock:
            saving.save(path, *self._own_parts())

    def __len__(self) -> int:
        if self._size is None:
            raise TypeError("a single learner has no length: give OnlineEWA a size to get many")
        return self._size

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, k: int) -> "OnlineEWA":
        """Pick one of many learners, as `learners[k]`.

        Parameters
        ----------
        k : int
            Its position. A negative one counts from the end.

        Returns
        -------
        OnlineEWA
            A single learner in the same memory, so that an update of either shows in both.
        """
        if not -len(self) <= as_count("a learner's position", k, -np.inf) < len(self):  # type: ignore[arg-type]
            raise IndexError(f"there are {len(self)} learners, and none at the position {k}")
        view = object.__new__(type(self))
        vars(view).update(vars(self), _size=None, _k=int(k) % len(self))
        return view

    def __iter__(self) -> Iterator["OnlineEWA"]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, even a shallow one, learns on its own."""
        with self._engine.lock:
            return restored, self._own_parts()

    def _own_parts(self) -> tuple[Engine, Any, int | None]:
        """A copy of what `_begin` takes, for the learners that this object stands for."""
        self._check_loss()
        chosen = self._chosen(None)[0]
        return self._engine.copy(chosen), self._rate, self._size

    def _chosen(self, which: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """The learners' positions in the engine, and the axes that their rows have in front."""
        if self._size is None:
            if which is not None:
                raise ValueError(
                    f"{which!r} was taken as `which`, which picks among many learners: give OnlineEWA a size for that. "
                    "A row's weight is given as weight=, and each call of draw gives one draw"
                )
            return np.array([self._k]), ()
        positions: Any = slice(None) if which is None else which
        if not isinstance(positions, slice):
            positions = np.asarray(positions) if np.size(positions) else []  # an empty array would be one of floats
        try:
            chosen = np.arange(self._size)[positions]
        except IndexError as error:
            raise IndexError(f"which must hold positions among the {self._size} learners: {error}") from None
        if chosen.ndim > 1:
            raise ValueError(f"which must be one position, or a list of them; it has the shape {np.shape(which)}")
        return np.atleast_1d(chosen), chosen.shape

    def _checked(
        self, names: tuple[str, str], X: Any, y: Any, weights: Any, axes: tuple[int | None, ...]
    ) -> tuple[np.ndarray, ...]:
        X = as_array(names[0], X, (*axes, self.prior.dim))
        y = as_array("y", y, X.shape[:-1])
        self._loss.check_labels(y)
        return X, y, as_weights(names[1], weights, y.shape)

    def _stream(self, chosen: np.ndarray, rows: tuple[np.ndarray, ...], *, says: bool) -> Stream:
        """Of X, y and the weights, (learners, rounds, ...). If it `says`, with room for predictions and draws."""
        rounds = self._engine.rounds(chosen)
        if callable(self._rate):
            order = np.argsort(chosen, kind="stable")
            rounds[order] += np.arange(len(chosen)) - chosen[order].searchsorted(chosen[order])  # for one named again
        rates = self._rates(rounds[:, None] + 1 + np.arange(rows[0].shape[1]))
        return Stream.of(chosen, (*rows, rates), predicts=says, draws=says)

    def _rates(self, rounds: np.ndarray) -> np.ndarray:
        if not callable(self._rate):
            return np.full(rounds.shape, self._rate)
        distinct, places = np.unique(rounds, return_inverse=True)
        return np.array([self._rate_at(t) for t in distinct.tolist()])[places].reshape(rounds.shape)

    def _rate_at(self, t: int) -> float:
        return as_positive(f"rate({t})", self._rate(t))  # type: ignore[operator]

    def _check_single(self, name: str) -> None:
        if self._size is not None:
            raise ValueError(f"each of the {self._size} learners has its own: use learners[k].{name}")

    def _population(self, name: str) -> Any:
        self._check_single(name)
        with self._engine.lock:
            self._check_loss()
            return self._engine.population(self._k)

    def _check_loss(self) -> None:
        """Your own loss must stay the function that the past rounds met."""
        if self._loss.function is None:
            return
        if self._loss.formula != self._formula:
            raise ValueError(
                "the loss has been compiled afresh, and past rounds cannot be replayed: make a new learner"
            )
        self._engine.check_lanes()


def restored(*parts: Any) -> OnlineEWA:
    learner = object.__new__(OnlineEWA)
    learner._begin(*parts)
    return learner


def load(path: str | Path, *, loss: Any = None, rate: Any = None, prior: Prior | None = None) -> OnlineEWA:
    """Open a saved `OnlineEWA`. It goes on with the same bits as if it had never been saved.

    The parts that a file cannot store must be given again. Giving one that it does store is an error.

    Parameters
    ----------
    path : str or Path
        A file that `OnlineEWA.save` wrote.
    loss : Loss or callable, optional
        The learner's loss, if it was your own.
    rate : callable, optional
        The learner's rate, if it was a function.
    prior : CustomPrior, optional
        The learner's prior, if it was a `CustomPrior`.

    Returns
    -------
    OnlineEWA
        The learner.

    Examples
    --------
    >>> import tempfile
    >>> from samplers import Gaussian
    >>> learner = OnlineEWA(Gaussian([0.0, 0.0], 1.0), "absolute", rng=0)
    >>> learner.update([1.0, 0.0], 0.5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     learner.save(f"{folder}/learner.ewa")
    ...     loaded = load(f"{folder}/learner.ewa")
    >>> loaded.rounds, np.array_equal(loaded.draw(), learner.draw())
    (1, True)
    """
    from samplers.online import saving

    return restored(*saving.load(path, loss=loss, rate=rate, prior=prior))
