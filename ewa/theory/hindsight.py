"""The best index and links in hindsight, with each link in {sum_j j |beta_j| <= radius}."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ewa.paper.dictionaries import as_dictionary, check_index
from samplers import Box, L1Sphere, L2Ball
from samplers.toolkit import Prior, Seed, as_array, as_loss, as_positive, as_prior

TaskList = Sequence[tuple[ArrayLike, ArrayLike]]
_SCREENED = 24  # draws from the prior that are fitted roughly
_REFINED = 2  # the best of them, from which theta is then optimised
_ROUGH, _WARM, _FINAL = 60, 150, 1500  # gradient steps for the links: to screen, from the last links, and to report
_SMOOTHINGS = (0.1, 0.02, 0.004)  # widths over which a loss's corners are rounded, as shares of the radius


class Hindsight(NamedTuple):
    """The result of `best_in_hindsight`, a named tuple.

    Attributes
    ----------
    loss : float
        The mean over tasks of each task's mean loss, with these links on this index.
    theta : ndarray
        The best index found, of shape (dim,).
    links : ndarray
        The coefficients of each task's best link, of shape (tasks, size).

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> tasks = [([[0.5, 0.0]], [0.25]), ([[0.0, 0.5]], [3.0])]
    >>> best_in_hindsight(tasks, L1Sphere(2), Chebyshev(1), radius=1.0).links.round(3).tolist()
    [[0.25], [1.0]]
    """

    loss: float
    theta: np.ndarray
    links: np.ndarray


def best_in_hindsight(
    tasks: TaskList,
    prior: Prior,
    dictionary: Any,
    *,
    radius: float,
    loss: Any = "squared",
    starts: ArrayLike | None = None,
    rng: Seed = 0,
) -> Hindsight:
    """Find the shared index, and each task's link, with the least loss in hindsight.

    It minimises, over theta in the prior's support and links h_t with `sum_j j |beta_j| <= radius`::

        the mean over tasks t of the mean over rows i of loss(h_t(theta . x_ti), y_ti)

    The links are a convex problem, but theta is not, so it is searched locally. A missed optimum makes a regret look
    smaller than it is, so give the true index or the learner's as `starts` where you can.

    Parameters
    ----------
    tasks : sequence of tuple
        Each task's X (n, dim) and y (n,). Tasks may differ in length.
    prior : Prior
        A prior on an l1 ball or sphere, in which theta lies. theta . x must stay in [-1, 1].
    dictionary : Chebyshev, Fourier or your own
        The functions of which a link is made.
    radius : float
        The links lie in `sum_j j |beta_j| <= radius`.
    loss : str, Loss or callable
        A name that `samplers.Loss` takes, or your own function of `(prediction, y)`, which runs in Python.
    starts : array_like, optional
        Indices (dim,) or (k, dim) in the prior's support, from which to search. By default they are drawn from it.
    rng : int or numpy.random.Generator
        The seed of those draws.

    Returns
    -------
    Hindsight
        The least `loss` found, with its `theta` and `links`.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    >>> best = best_in_hindsight([(X, X @ [0.75, 0.25])], L1Sphere(2), Chebyshev(2), radius=4.0)
    >>> np.abs(best.theta).round(2)
    array([0.75, 0.25])
    """
    problem = _Problem(tasks, as_prior(prior).dim, dictionary, radius, loss)
    if prior.reach is None or not prior.symmetric or isinstance(prior, Box | L2Ball):
        raise ValueError(f"the index needs a bounded prior, on an l1 ball or sphere, not {prior!r}")
    reach = prior.reach
    dim = prior.dim
    check_index(np.abs(problem.X).max(axis=(0, 1)) * reach)
    points = (
        prior.sample(_SCREENED, rng=rng) if starts is None else as_array("starts", np.atleast_2d(starts), (None, dim))
    )
    if not np.all(prior.contains(points)):
        raise ValueError(f"every start must lie in {prior!r}")
    found = sorted((problem.fit(theta, None, _ROUGH) for theta in points), key=lambda one: one.loss)[:_REFINED]

    def objective(v: np.ndarray) -> tuple[float, np.ndarray]:
        """theta = reach * v/|v|_1. In a ball, v has one more coordinate, which takes up the slack."""
        norm = np.abs(v).sum()
        found.append(problem.fit(reach * v[:dim] / norm, found[-1].links, _WARM))
        slope = np.append(reach * problem.slope(found[-1]), np.zeros(len(v) - dim))
        return found[-1].loss, (slope - np.sign(v) * (slope @ v) / norm) / norm

    for start in list(found):
        v = start.theta / reach
        v = v if isinstance(prior, L1Sphere) else np.append(v, max(1 - np.abs(v).sum(), 1e-3))
        found[:] = [min(found, key=lambda one: one.loss), start]
        minimize(objective, v, jac=True, method="L-BFGS-B", options={"maxfun": 40, "ftol": 1e-7})
    best = min(found, key=lambda one: one.loss)
    return min(best, problem.fit(best.theta, best.links, _FINAL), key=lambda one: one.loss)


def compound_regret(
    losses: ArrayLike, tasks: TaskList, prior: Prior, dictionary: Any, *, radius: float, **search: Any
) -> float:
    """The mean of a learner's task losses, less the loss of `best_in_hindsight`.

    Parameters
    ----------
    losses : array_like of shape (tasks,)
        The learner's mean loss on each task.
    tasks : sequence of tuple
        Each task's X (n, dim) and y (n,). Tasks may differ in length.
    prior : Prior
        A prior on an l1 ball or sphere, in which theta lies. theta . x must stay in [-1, 1].
    dictionary : Chebyshev, Fourier or your own
        The functions of which a link is made.
    radius : float
        The links lie in `sum_j j |beta_j| <= radius`.
    **search : keywords
        `loss`, `starts` and `rng`, which are passed to `best_in_hindsight`.

    Returns
    -------
    float
        The mean regret a row.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> tasks = [([[0.5, 0.0], [0.0, 0.5]], [2.0, 2.0])]
    >>> round(compound_regret([4.0], tasks, L1Sphere(2), Chebyshev(1), radius=1.0), 6)
    3.0
    """
    mean = float(as_array("losses", losses, (len(tasks),)).mean())
    return mean - best_in_hindsight(tasks, prior, dictionary, radius=radius, **search).loss


def within_task_regret(
    predictions: ArrayLike, z: ArrayLike, y: ArrayLike, dictionary: Any, *, radius: float, loss: Any = "squared"
) -> float:
    """The mean loss of one task's predictions, less that of the best link on z in hindsight.

    Parameters
    ----------
    predictions : array_like of shape (n,)
        The learner's predictions.
    z : array_like of shape (n,)
        The rows' indices, in [-1, 1].
    y : array_like of shape (n,)
        The targets.
    dictionary : Chebyshev, Fourier or your own
        The functions of which a link is made.
    radius : float
        The links lie in `sum_j j |beta_j| <= radius`.
    loss : str, Loss or callable
        A name that `samplers.Loss` takes, or your own function of `(prediction, y)`, which runs in Python.

    Returns
    -------
    float
        The mean regret a row.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> round(within_task_regret([0.0, 0.0], [0.0, 0.0], [2.0, 2.0], Chebyshev(1), radius=1.0), 6)
    3.0
    """
    z = as_array("z", z, (None,))
    check_index(z)
    problem = _Problem([(z[:, None], y)], 1, dictionary, radius, loss)
    suffered = problem.loss(as_array("predictions", predictions, z.shape), problem.y[0]).mean()
    return float(suffered) - problem.fit(np.ones(1), None, 2 * _FINAL).loss


class _Problem:
    """All tasks at once, padded to one length with rows of no weight."""

    def __init__(self, tasks: TaskList, dim: int, dictionary: Any, radius: float, loss: Any) -> None:
        self.dictionary = as_dictionary(dictionary)
        self.radius = as_positive("radius", radius)
        self.loss = as_loss(loss)
        if not len(tasks):
            raise ValueError("there must be at least one task")
        arrays = [as_array("X", X, (None, dim)) for X, _ in tasks]
        shape = (len(tasks), max(map(len, arrays)))
        self.X = np.zeros((*shape, dim))
        self.y = np.ones(shape)
        self.weights = np.zeros(shape)
        for t, (X, (_, y)) in enumerate(zip(arrays, tasks, strict=True)):
            self.X[t, : len(X)] = X
            self.y[t, : len(X)] = as_array("y", y, (len(X),))
            self.weights[t, : len(X)] = 1 / len(X)
        self.loss.check_labels(self.y.ravel())

    def fit(self, theta: np.ndarray, links: np.ndarray | None, steps: int) -> Hindsight:
        """Accelerated projected gradient descent. A loss with corners is smoothed, less and less."""
        phi = self.dictionary(self.X @ theta)
        gram = np.swapaxes(phi, 1, 2) @ (self.weights[..., None] * phi)
        links = np.zeros(gram.shape[:2]) if links is None else links
        steepest = np.linalg.eigvalsh(gram)[:, -1:] + 1e-12
        if self.loss.name == "squared":
            pull = ((self.weights * self.y)[:, None] @ phi)[:, 0]
            links = self._descend(links, lambda b: (np.vecdot(gram, b[:, None]) - pull) / steepest, steps)
        else:
            slope = self.loss.lipschitz(self.radius * np.abs(phi).max(), np.abs(self.y).max()) + 1e-12
            for width in self.radius * np.array(_SMOOTHINGS):

                def step(b: np.ndarray, width: float = width) -> np.ndarray:
                    slopes = self.weights * self._slopes(np.vecdot(phi, b[:, None]), width)
                    return (slopes[:, None] @ phi)[:, 0] * width / (slope * steepest)

                links = self._descend(links, step, steps // len(_SMOOTHINGS))
        losses = self.weights * self.loss(np.vecdot(phi, links[:, None]), self.y)
        return Hindsight(float(losses.sum()) / len(links), theta, links)

    def slope(self, fit: Hindsight) -> np.ndarray:
        """The loss's gradient in theta. The links are at their best, so they may be held fixed."""
        z = self.X @ fit.theta
        low = np.maximum(z - 1e-5, -1)
        high = np.minimum(z + 1e-5, 1)
        below, above = (np.vecdot(self.dictionary(end), fit.links[:, None]) for end in (low, high))
        slopes = (
            self.weights
            * self._slopes((below + above) / 2, _SMOOTHINGS[-1] * self.radius)
            * (above - below)
            / (high - low)
        )
        return np.tensordot(slopes, self.X, 2) / len(self.X)

    def _slopes(self, predictions: np.ndarray, width: float) -> np.ndarray:
        return (self.loss(predictions + width, self.y) - self.loss(predictions - width, self.y)) / (2 * width)

    def _descend(self, links: np.ndarray, step: Callable[[np.ndarray], np.ndarray], steps: int) -> np.ndarray:
        ahead = links
        for k in range(steps):
            links, last = self._projected(ahead - step(ahead)), links
            ahead = links + k / (k + 3) * (links - last)
        return links

    def _projected(self, links: np.ndarray) -> np.ndarray:
        """Soft thresholding, at the largest level that the k leading coordinates would need, over k."""
        weights = np.arange(1.0, links.shape[1] + 1)
        sizes = np.abs(links)
        order = np.argsort(-sizes / weights, axis=1)
        excess = np.take_along_axis(sizes * weights, order, 1).cumsum(axis=1) - self.radius
        level = np.maximum((excess / (weights[order] ** 2).cumsum(axis=1)).max(axis=1, keepdims=True), 0)
        return np.sign(links) * np.maximum(sizes - level * weights, 0)
