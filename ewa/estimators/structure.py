"""One structure: its indices, variances and filter.

Only `learn` writes into arrays that it did not make: the tasks' `states` and `misfits`. Everything else is replaced.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ewa.estimators import filter as filters
from ewa.estimators.design import Design
from ewa.estimators.history import History
from ewa.estimators.likelihoods import Likelihood
from ewa.estimators.scaling import Scaling
from ewa.estimators.variances import COMMON_DEFAULTS, NOISE_PULL, TASK_DEFAULTS, Variances, best_dof, log_step
from samplers.toolkit import Growing

MAX_TASK_SLOPES = 32  # further columns, the least correlated with y, have only a common slope: a state costs its square
_LEAST_NOISE, _MOST_NOISE = 1e-8, 2.0  # as shares of y's variance; with less, the filter loses its precision
_JITTERS = 10.0 ** np.arange(-14, 1, 2)  # shares of the diagonal, tried in turn until a factorisation succeeds


class Form(NamedTuple):
    indices: int
    slopes: bool
    task_noise: bool
    description: str


FORMS = {
    "single": Form(1, False, False, "one index, with each task's link around a common one"),
    "sparse": Form(1, False, False, "one index on few features"),
    "linear": Form(0, True, False, "common and per-task slopes"),
    "slopes": Form(1, True, True, "one index plus slopes, and noise by task"),
    "multi": Form(3, True, False, "three indices plus slopes"),
    "multi_noise": Form(3, True, True, "three indices plus slopes, and noise by task"),
}


class Past(NamedTuple):
    """What a refresh learns from."""

    history: History
    scaling: Scaling
    y: np.ndarray  # standardised
    weights: np.ndarray  # below 1 where rows are being forgotten


def no_states() -> Growing:
    return Growing(np.empty((0, 0, 0)))


@dataclass
class Structure:
    name: str
    likelihood: Likelihood
    directions: np.ndarray  # (indices, features), in the features' own units, so that they outlive a scaling
    common_variances: Variances
    task_variances: Variances
    noise: float
    noise_dof: float = math.inf
    sites: Growing = field(default_factory=lambda: Growing(np.empty((0, 2))))
    misfits: Growing = field(default_factory=lambda: Growing(np.empty((0, 2))))
    design: Design = None  # type: ignore[assignment]
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    covariance: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    states: Growing = field(default_factory=no_states)  # a function of the rows and the design
    index_deviance: float = 0.0  # as `integrate` gave it in the last `solve`

    @classmethod
    def start(cls, name: str, likelihood: Likelihood, features: int) -> "Structure":
        """A structure that has seen no row."""
        indices, unit = FORMS[name].indices, likelihood.signal_variance
        return cls(
            name=name,
            likelihood=likelihood,
            directions=np.zeros((indices, features)),
            common_variances=Variances.start(COMMON_DEFAULTS, unit, indices, features),
            task_variances=Variances.start(TASK_DEFAULTS, unit, indices, features),
            noise=likelihood.first_noise,
        )

    @property
    def filter(self) -> filters.Filter:
        sites, states, misfits = self.sites.values, self.states.values, self.misfits.values
        return filters.Filter(sites, states, self.mean, self.covariance, misfits, self.noise_dof, self.noise)

    def learn(self, history: History, y: np.ndarray) -> np.ndarray:
        """Forecast and learn the history's last rows. Returns their means and variances, (n, 2)."""
        self.sites = self.sites.plus(np.empty((len(y), 2)))
        self.mean = self.mean.copy()
        self.covariance = self.covariance.copy()
        self._make_room(history)
        out = np.empty((len(y), 2))
        room = filters.new_room(self.design, len(self.mean))
        filters.learn_rows(self.likelihood.rule, self.design, self.filter, history.lists, room, y, out)
        return out

    def predict(self, history: History, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), 2))
        room = filters.new_room(self.design, len(self.mean))
        filters.predict_rows(self.likelihood.rule, self.design, self.filter, history.lists, room, X, codes, out)
        return out

    def thetas(self, scaling: Scaling) -> np.ndarray:
        """The indices on the standardised columns, each of unit variance or all 0."""
        thetas = self.directions[:, scaling.x.columns] * scaling.x.scale
        variances = np.einsum("kj,kj->k", thetas @ scaling.covariance, thetas)
        return np.ascontiguousarray(thetas / np.sqrt(np.maximum(variances, 1e-300))[:, None])

    def point_at(self, thetas: np.ndarray, scaling: Scaling) -> None:
        directions = np.zeros(self.directions.shape)
        directions[:, scaling.x.columns] = thetas / scaling.x.scale
        self.directions = directions

    def solve(self, past: Past) -> float:
        """Compute the exact posterior for the present indices and variances. Returns -2 log evidence."""
        self.lay_out(past)
        gram, log_det = filters.common_system(self.design, self.filter, past.history.lists)
        self.mean, self.covariance, self.index_deviance = self.integrate(gram, log_det)
        deviance = self.index_deviance + past.weights.sum() * math.log(self.noise)
        if self.noise_dof < math.inf:
            scales = self._noise_scales()
            rows = self.misfits.values[:, filters.ROWS]
            deviance += float((rows + self.noise_dof) @ np.log(scales) + self.noise_dof * np.sum(1 / scales - 1))
        return deviance

    def integrate(self, gram: np.ndarray, log_det: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The common coefficients' mean and covariance, and the part of -2 log evidence that depends on the indices."""
        ridge = self.ridge()
        size = len(ridge)
        covariance, log_precision = invert(gram[:size, :size] + np.diag(ridge))
        mean = -covariance @ gram[:size, -1]
        misfit = gram[-1, -1] + mean @ gram[:size, -1]
        return mean, covariance, float(misfit / self.noise + log_det + log_precision - np.log(ridge).sum())

    def ridge(self) -> np.ndarray:
        return self.noise / self.common_variances.values(self._sloped())

    def lay_out(self, past: Past) -> None:
        scaling = past.scaling
        slopes = scaling.relevance if FORMS[self.name].slopes else scaling.relevance[:0]
        variances = self.task_variances.values(scaling.x.columns[slopes[:MAX_TASK_SLOPES]])
        # A few tasks cannot show that levels differ little, and a new task at another level would be learned slowly.
        tasks = max(len(past.history.codes), 1)
        variances[0] = max(variances[0], self.common_variances.defaults.constant / tasks**2)
        self.design = Design(scaling.x, self.thetas(scaling), slopes, variances / self.noise)
        self._make_room(past.history)

    def rebuild_states(self, history: History) -> None:
        self.states = no_states()
        self._make_room(history)
        filters.common_system(self.design, self.filter, history.lists)

    def adapt(self, past: Past, free: float) -> filters.Deviations:
        """After `solve`: one step towards the likeliest variances. `free` counts the indices' fitted parameters."""
        found = filters.deviations(self.design, self.filter, past.history.lists)
        sloped = self._sloped()
        determined = 1 - np.diag(self.covariance) * self.ridge()
        self.common_variances = self.common_variances.adapted(sloped, self.mean**2, np.maximum(determined, 0))
        self.task_variances = self.task_variances.adapted(sloped[:MAX_TASK_SLOPES], found.squares, found.determined)
        if not self.likelihood.exact:
            self.sites = Growing(self.likelihood.sites(past.y, past.weights, found.fitted))
        if self.likelihood.has_noise:
            self._adapt_noise(past, found, determined.sum() + found.determined.sum(), free)
        return found

    def _adapt_noise(self, past: Past, found: filters.Deviations, determined: float, free: float) -> None:
        residual_dof = max(past.weights.sum() - determined, 0.0)
        residual_dof *= residual_dof / (residual_dof + free + 1e-9)  # about `free` less, but never below 0
        squares = (found.residuals / self._noise_scales()).sum() / self.noise
        step = log_step(squares, residual_dof, np.log(self.noise / self.likelihood.first_noise), NOISE_PULL)
        self.noise = min(max(self.noise * math.exp(step), _LEAST_NOISE), _MOST_NOISE)
        if FORMS[self.name].task_noise and len(found.residuals) > 1:
            misfits = (found.residuals + found.penalties) / self.noise
            rows = np.bincount(past.history.tasks, past.weights)
            self.misfits = Growing(np.column_stack([misfits, rows]))
            self.noise_dof = best_dof(misfits, rows)

    def _sloped(self) -> np.ndarray:
        """The features that have slopes."""
        return self.design.clipping.columns[self.design.slopes]

    def _noise_scales(self) -> np.ndarray | float:
        squares, rows = self.misfits.values.T
        return 1.0 if self.noise_dof == math.inf else (self.noise_dof + squares) / (self.noise_dof + rows)

    def _make_room(self, history: History) -> None:
        deviations = len(self.design.deviation_variances)
        shape = filters.state_shape(deviations, deviations + max(len(self.design.slopes) - MAX_TASK_SLOPES, 0))
        if self.states.values.shape[1:] != shape:
            self.states = Growing(np.empty((history.slots, *shape)))
        elif new := history.slots - len(self.states.values):
            self.states = self.states.plus(np.empty((new, *shape)))
        if new := len(history.codes) - len(self.misfits.values):
            self.misfits = self.misfits.plus(np.zeros((new, 2)))


def invert(precision: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and log determinant of a matrix that is positive definite but for rounding."""
    for jitter in _JITTERS:
        factor, failed = lapack.dpotrf(precision + np.diag(jitter * np.diag(precision)), lower=True, clean=True)
        if not failed:
            break
    root = lapack.dtrtri(factor, lower=True)[0]
    return np.ascontiguousarray(root.T @ root), 2 * float(np.log(np.diag(factor)).sum())
