"""What `EWALL` needs of a learner of one task's link."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ewa.paper.dictionaries import check_index
from ewa.paper.representations import Representation, is_one_index
from samplers import EmpiricalRisk, GibbsPosterior, Loss, QuadraticLoss
from samplers.toolkit import Cloud, Growing, Prior, Seed, as_array, as_generator

# One record for each task. Its rows' y are stored less `shift`, and `squares` is the sum of their squares.
TASK = np.dtype(
    [("rows", np.int64), ("seed", np.int64), ("weight", np.float64), ("shift", np.float64), ("squares", np.float64)],
    align=True,
)
_PYTHON_ROW = 2e-5  # seconds: a few calls of NumPy


class Tasks(NamedTuple):
    """Tasks laid end to end. The precision of X is the precision at which their losses are computed."""

    X: np.ndarray
    y: np.ndarray
    table: np.ndarray

    def cut(self, first: int, end: int) -> "Tasks":
        rows = slice(self.table["rows"][:first].sum(), self.table["rows"][:end].sum())
        return Tasks(self.X[rows], self.y[rows], self.table[first:end])


class Rounding(NamedTuple):
    shift: float  # what to subtract from a task's y before it is stored
    error: float  # how far float32 might then be off in n times the task's loss


class Runs:
    """A learner in the middle of one task, run once for each of several indices. It never changes."""

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Each index's prediction for one row."""
        raise NotImplementedError

    def after(self, X: np.ndarray, y: np.ndarray) -> tuple["Runs", np.ndarray]:
        """The runs after these rows, and their predictions (rows, indices), each made before its y."""
        raise NotImplementedError

    def mix_loss(self) -> np.ndarray:
        """n times the mix loss of the rows so far, for a learner that has one."""
        raise NotImplementedError

    def cloud(self) -> Cloud:
        """The first index's particles."""
        raise AttributeError("only BallEWA's state has a cloud of particles")


class WithinTask:
    """A learner of one task's link. A subclass writes `runs` and `key`, and may speed up `task_losses`."""

    loss: Loss
    settings: ClassVar[tuple[str, ...]] = ()  # the keywords that a saved model holds, beside dictionary and loss
    has_mix_loss = False
    has_gradient = False  # whether it has `task_gradients`
    has_rough_gradient = False  # whether those of the prequential loss may be far from the true ones
    mirrors = False  # whether it does the same with -z as with z

    def start(self, rng: Seed = None) -> "LinkState":
        """Start one task, to learn it row by row.

        Parameters
        ----------
        rng : int or numpy.random.Generator, optional
            The seed or generator.

        Returns
        -------
        LinkState
            The task's state, with `predict(z)` and `update(z, y)`.
        """
        return LinkState(self, int(as_generator(rng).integers(2**62)))

    def run(self, z: ArrayLike, y: ArrayLike, *, rng: Seed = None) -> np.ndarray:
        """Learn one task from the start, and predict each row before its y.

        Parameters
        ----------
        z : array_like of shape (n,)
            The rows' indices, in [-1, 1].
        y : array_like of shape (n,)
            The targets.
        rng : int or numpy.random.Generator, optional
            The seed or generator.

        Returns
        -------
        ndarray of shape (n,)
            The predictions.
        """
        return self.start(rng).learn(z, y)

    def over(self, representation: Representation) -> "WithinTask":
        """The learner of a sum of links, one for each of the representation's features."""
        if is_one_index(representation):
            return self
        kept = vars(self).get("_last_over")
        if kept is None or kept[0] is not representation:
            kept = self._last_over = representation, self._over(representation)
        return kept[1]

    def _over(self, representation: Representation) -> "WithinTask":
        raise NotImplementedError

    def runs(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Runs:
        """All indices share the seed's random numbers. `rough` allows float32; `mix` asks for the mix loss."""
        raise NotImplementedError

    def posterior_after(self, z: np.ndarray, y: np.ndarray) -> GibbsPosterior:
        raise AttributeError(
            f"{type(self).__name__} keeps one link, and no posterior: BallEWA and GaussianEWA have one"
        )

    def key(self) -> tuple[Any, ...]:
        """Equal for learners that do the same."""
        raise NotImplementedError

    def task_losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        """For each index, the sum over tasks of weight * n * the task's loss."""
        sums = np.zeros(len(thetas))
        first = 0
        for task in tasks.table:
            rows = slice(first, first + task["rows"])
            runs, predictions = self.runs(thetas, int(task["seed"]), mix=mix).after(tasks.X[rows], tasks.y[rows])
            losses = runs.mix_loss() if mix else self.loss(predictions.T, tasks.y[rows]).sum(axis=1)
            sums += task["weight"] * losses
            first = rows.stop
        return sums

    def task_gradients(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        """For each index, what `task_losses` gives, and behind it that sum's gradient."""
        raise NotImplementedError

    def row_cost(self, mix: bool) -> float | None:
        """Rough seconds for one index and row, if threads may share the work."""
        return None

    def row_seconds(self, mix: bool) -> float:
        """The same, also where the row is learned in Python."""
        return self.row_cost(mix) or _PYTHON_ROW

    def rounding(self, y: np.ndarray, mix: bool) -> Rounding:
        return Rounding(0.0, np.inf)


class _Progress(NamedTuple):
    runs: Runs
    rows: Growing  # z and y


class LinkState:
    """One task in progress, as a within-task learner's `start` returns it. A refused row leaves it as it was.

    Examples
    --------
    >>> from ewa import Chebyshev, GaussianEWA
    >>> state = GaussianEWA(Chebyshev(2), scale=1.0, zeta=0.5).start()
    >>> state.update(0.0, 3.0)
    >>> round(state.predict(0.0), 6)
    1.5
    """

    def __init__(self, learner: WithinTask, seed: int) -> None:
        self._learner = learner
        self._progress = _Progress(learner.runs(np.ones((1, 1)), seed), Growing(np.empty((0, 2))))

    @property
    def posterior(self) -> GibbsPosterior:
        """mu_i, the law of the link's coefficients after the rows so far, under `GaussianEWA` or `BallEWA`."""
        z, y = self._progress.rows.values.T
        return self._learner.posterior_after(z, y)

    @property
    def cloud(self) -> Cloud:
        """The particles that carry mu_i, under `BallEWA` only."""
        return self._progress.runs.cloud()

    def predict(self, z: float) -> float:
        """Predict one row from the rows so far.

        Parameters
        ----------
        z : float
            The row's index, in [-1, 1].

        Returns
        -------
        float
            The prediction.
        """
        index = as_array("z", z, ()).reshape(1)
        check_index(index)
        return float(self._progress.runs.predict(index)[0])

    def update(self, z: float, y: float) -> None:
        """Learn one row.

        Parameters
        ----------
        z : float
            The row's index, in [-1, 1].
        y : float
            Its target.
        """
        self.learn(as_array("z", z, ()).reshape(1), as_array("y", y, ()).reshape(1))

    def learn(self, z: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Predict and learn several rows in order.

        Parameters
        ----------
        z : array_like of shape (n,)
            The rows' indices, in [-1, 1].
        y : array_like of shape (n,)
            The targets.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, each made before its y.
        """
        z = as_array("z", z, (None,))
        y = as_array("y", y, z.shape)
        check_index(z)
        self._learner.loss.check_labels(y)
        runs, predictions = self._progress.runs.after(z[:, None], y)
        self._progress = _Progress(runs, self._progress.rows.plus(np.array([z, y]).T))
        return predictions[:, 0].copy()


def link_posterior(
    prior: Prior, dictionary: Any, loss: Loss, zeta: float, z: np.ndarray, y: np.ndarray
) -> GibbsPosterior:
    """exp(-zeta * the summed loss) * prior."""
    if not len(y):
        return GibbsPosterior(prior, QuadraticLoss(np.zeros((prior.dim, prior.dim)), np.zeros(prior.dim)))
    return GibbsPosterior(prior, EmpiricalRisk(dictionary(np.clip(z, -1, 1)), y, loss), zeta * len(y))
