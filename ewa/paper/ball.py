"""Algorithm 2 of Mai: exponential weights over links in a weighted l1 ball."""

from typing import Any

import numpy as np

from ewa.paper.additive import Additive
from ewa.paper.dictionaries import as_dictionary
from ewa.paper.links import DrawnLinks, MovingLinks
from ewa.paper.representations import Representation
from ewa.paper.twin import BallTwin
from ewa.paper.within_task import Runs, Tasks, WithinTask, link_posterior
from samplers import GibbsPosterior, WeightedL1Ball
from samplers.toolkit import LANES, MAX_PARTICLES, Cloud, Effort, RowLoss, Settings, as_count, as_loss, as_positive

_MAX_MOVES = 12  # in a stage: a mean needs distinct links more than independent ones, and later rows move them again
_LINK_ROW = 1e-9  # seconds to reweight one link
_MOVING = 50  # what moves add to that for each unit of zeta, as measured on tasks of 100 rows

Links = DrawnLinks | MovingLinks


class BallEWA(WithinTask):
    """Algorithm 2 of Mai: exponential weights over the links in a weighted l1 ball.

    A link is `h(z) = sum_j beta_j phi_j(z)`. Row i is predicted by the mean of h(z_i) under mu_i, where::

        mu_1 is uniform on {sum_j j |beta_j| <= radius}
        mu_{i+1} is proportional to exp(-zeta loss(h(z_i), y_i)) mu_i

    Particles carry mu_i, and are resampled and moved whenever their weights collapse. Under the squared loss, `EWALL`
    weighs its indices by a smooth approximation instead, whose error docs/methods.md gives.

    Parameters
    ----------
    dictionary : Chebyshev, Fourier or your own
        The functions phi_j. Your own is a list of functions of z, or one function from (n,) to (n, size), and runs in
        Python. Set `symmetric = True` on it if z and -z are one model.
    radius : float
        The ball's radius, which is the paper's C2 + 1.
    zeta : float
        The learning rate within a task.
    loss : str, Loss or callable
        A name that `samplers.Loss` takes, or your own function of `(prediction, y)`, which runs in Python.
    particles : int
        The number of particles, at least 32.

    Attributes
    ----------
    dictionary : callable
        The dictionary, as one function of z.
    loss : Loss
        The loss.
    radius : float
        The ball's radius.
    zeta : float
        The learning rate within a task.

    Examples
    --------
    >>> from ewa import Chebyshev
    >>> learner = BallEWA(Chebyshev(2), radius=1.0, zeta=30.0)
    >>> float(learner.run(np.zeros(50), np.full(50, 0.5), rng=0)[-1].round(2))
    0.5
    """

    settings = ("radius", "zeta", "particles")
    has_mix_loss = True

    def __init__(
        self, dictionary: Any, *, radius: float, zeta: float, loss: Any = "squared", particles: int = 2048
    ) -> None:
        self.dictionary = as_dictionary(dictionary)
        self.loss = as_loss(loss)
        self.radius = as_positive("radius", radius)
        self.zeta = as_positive("zeta", zeta)
        self.particles = as_count("particles", particles, 32, MAX_PARTICLES)
        self.mirrors = self.dictionary.symmetric
        self._prior = WeightedL1Ball(np.arange(1, self.dictionary.size + 1), self.radius)
        self._twin = BallTwin(self.dictionary, self.radius, self.zeta) if self.loss.name == "squared" else None
        self.has_gradient = self._twin is not None and self._twin.has_gradient
        self.has_rough_gradient = True
        pairs = -(-self.particles // (2 * LANES)) * LANES
        rows = RowLoss.empty(self.loss, self._prior)
        effort = Effort(max_moves=_MAX_MOVES)
        self._engine_settings = Settings(self._prior, rows, 2 * pairs, effort=effort, follows_leader=False)

    def task_losses(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        if self._twin is not None:
            return self._twin.task_losses(thetas, tasks, mix)
        return super().task_losses(thetas, tasks, mix)

    def task_gradients(self, thetas: np.ndarray, tasks: Tasks, mix: bool) -> np.ndarray:
        assert self._twin is not None
        return self._twin.task_gradients(thetas, tasks, mix)

    def _over(self, representation: Representation) -> "BallEWA":
        dictionary = Additive(self.dictionary, representation, as_ball=True)
        return BallEWA(dictionary, radius=self.radius, zeta=self.zeta, loss=self.loss, particles=self.particles)

    def runs(self, thetas: np.ndarray, seed: int, *, rough: bool = False, mix: bool = False) -> Runs:
        if rough and self._twin is not None:
            return self._twin.runs(thetas, seed)
        # A random cloud is not its own mirror image, so theta and -theta must share one sign.
        if self.mirrors and not thetas[:, 0].min() > 0:
            thetas = thetas * np.sign(thetas[np.arange(len(thetas)), (thetas != 0).argmax(axis=1)])[:, None]
        return _CloudRuns(self, thetas, [self.first_links(seed)] * len(thetas))

    def first_links(self, seed: int) -> Links:
        kind = MovingLinks if self.loss.formula is None else DrawnLinks
        return kind.at_prior(self._engine_settings, self.zeta, seed)

    def posterior_after(self, z: np.ndarray, y: np.ndarray) -> GibbsPosterior:
        return link_posterior(self._prior, self.dictionary, self.loss, self.zeta, z, y)

    def row_cost(self, mix: bool) -> float | None:
        if self._twin is not None:
            return self._twin.row_cost(mix)
        if self.loss.formula is None or self.dictionary.basis is None:
            return None
        return self.row_seconds(mix)

    def row_seconds(self, mix: bool) -> float:
        if self._twin is not None:
            return self._twin.row_seconds(mix)
        # The larger zeta, the more often the links move. In Python each row also goes through the tempering loop.
        return _LINK_ROW * self.particles * (1 + _MOVING * min(self.zeta, 10)) * (1 if self.loss.formula else 10)

    def key(self) -> tuple[Any, ...]:
        return BallEWA, self.dictionary.key(), self.loss.key, self.radius, self.zeta, self.particles


class _CloudRuns(Runs):
    """Each index has its own links."""

    def __init__(self, learner: BallEWA, thetas: np.ndarray, links: list[Links]) -> None:
        self._learner = learner
        self._thetas = thetas
        self._links = links

    def predict(self, x: np.ndarray) -> np.ndarray:
        features = self._learner.dictionary.at(self._thetas, x[None])[:, 0]
        return np.array([links.predict(row) for links, row in zip(self._links, features, strict=True)])

    def after(self, X: np.ndarray, y: np.ndarray) -> tuple[Runs, np.ndarray]:
        y = np.array(y, np.float64)
        pairs = zip(self._links, self._thetas, strict=True)
        links, predictions = zip(*(own.after(self._features(theta, X), y) for own, theta in pairs), strict=True)
        return _CloudRuns(self._learner, self._thetas, list(links)), np.array(predictions).T

    def cloud(self) -> Cloud:
        """Its stages are short by design, so none counts as unmixed."""
        population = self._links[0].population()
        return Cloud(population._replace(particles=population.particles._replace(unmixed=0)))

    def mix_loss(self) -> np.ndarray:
        return np.array([-links.log_evidence / self._learner.zeta for links in self._links])

    def _features(self, theta: np.ndarray, X: np.ndarray) -> np.ndarray:
        return np.array(self._learner.dictionary.at(theta[None], X)[0], np.float64, order="C")
