"""One structure: its indices, variances and filter."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ewa.growing import Growing
from ewa.model import filter as kernels
from ewa.model.design import Design
from ewa.model.history import TASK, History
from ewa.model.scaling import Scaling
from ewa.model.variances import NOISE_PULL, Variances, best_dof, log_step

MAX_TASK_SLOPES = 32  # further columns, the least correlated with y, have only a common slope
_NO_TANGENTS = np.empty((0, 0))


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
    y: np.ndarray  # standardised, or 0/1
    weights: np.ndarray  # below 1 where rows are being forgotten


@dataclass
class Structure:
    name: str
    binary: bool
    directions: np.ndarray  # (indices, features), in the features' own units, so that they outlive a scaling
    common: Variances
    local: Variances
    sites: Growing
    noise: float = 0.5
    dof: float = math.inf
    misfits: Growing = field(default_factory=lambda: Growing(np.empty((0, 2))))
    design: Design = None  # type: ignore[assignment]
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    covariance: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    index_deviance: float = field(default=0.0, metadata={"saved": False})  # as `integrate` gave it in `solve`
    states: Growing = field(default_factory=lambda: Growing(np.empty((0, 0, 0))), metadata={"saved": False})

    @classmethod
    def start(cls, name: str, binary: bool, features: int) -> "Structure":
        """A structure that has seen no row. Log odds vary more widely than a standardised y does."""
        indices, unit = FORMS[name].indices, 4.0 if binary else 1.0
        common = Variances.start((unit, unit, 0.3 * unit), indices, features)
        local = Variances.start((0.1 * unit, 0.1 * unit, 0.02 * unit), indices, features)
        directions, sites = np.zeros((indices, features)), Growing(np.empty((0, 2)))
        return cls(name, binary, directions, common, local, sites, 1.0 if binary else 0.5)

    @property
    def filter(self) -> kernels.Filter:
        arrays = (self.sites.values, self.states.values, self.mean, self.covariance, self.misfits.values)
        return kernels.Filter(*arrays, self.dof, self.noise, self.binary)

    def learn(self, history: History, y: np.ndarray) -> np.ndarray:
        """Forecast and learn the history's last rows. Returns their means and variances, (n, 2)."""
        self.sites, out = self.sites.plus(np.empty((len(y), 2))), np.empty((len(y), 2))
        self._make_room(history)
        kernels.learn_rows(self.design, self.filter, history.rows, y, out)
        return out

    def predict(self, history: History, X: np.ndarray, codes: np.ndarray) -> np.ndarray:
        out = np.empty((len(X), 2))
        kernels.predict_rows(self.design, self.filter, history.rows, X, codes, out)
        return out

    def thetas(self, scaling: Scaling) -> np.ndarray:
        """The indices on the standardised columns, each of unit variance or all 0."""
        thetas = self.directions[:, scaling.columns] * scaling.scale
        variances = np.einsum("kj,kj->k", thetas @ scaling.covariance, thetas)
        return np.ascontiguousarray(thetas / np.sqrt(np.maximum(variances, 1e-300))[:, None])

    def point_at(self, thetas: np.ndarray, scaling: Scaling) -> None:
        self.directions = np.zeros(self.directions.shape)
        self.directions[:, scaling.columns] = thetas / scaling.scale

    def solve(self, past: Past) -> float:
        """Compute the exact posterior for the present indices and variances. Returns -2 log evidence."""
        self.lay_out(past)
        gram, log_det = kernels.common_system(self.design, self.filter, past.history.rows, _NO_TANGENTS)
        self.mean, self.covariance, deviance = self.integrate(gram, log_det)
        self.index_deviance = deviance
        if self.dof < math.inf:
            scales = self._scales()
            deviance += float(
                (self.misfits.values[:, 1] + self.dof) @ np.log(scales) + self.dof * np.sum(1 / scales - 1)
            )
        return deviance + (0.0 if self.binary else past.weights.sum() * math.log(self.noise))

    def integrate(self, gram: np.ndarray, log_det: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The common coefficients' mean and covariance, and the part of -2 log evidence that depends on the indices."""
        ridge = self.ridge()
        size = len(ridge)
        covariance, log_precision = invert(gram[:size, :size] + np.diag(ridge))
        mean = -covariance @ gram[:size, -1]
        misfit = gram[-1, -1] + mean @ gram[:size, -1]
        return mean, covariance, float(misfit / self.noise + log_det + log_precision - np.log(ridge).sum())

    def ridge(self) -> np.ndarray:
        return self.noise / self.common.values(self.design.columns[self.design.slopes])

    def lay_out(self, past: Past) -> None:
        scaling, form = past.scaling, FORMS[self.name]
        slopes = scaling.relevance if form.slopes else scaling.relevance[:0]
        local = self.local.values(scaling.columns[slopes[:MAX_TASK_SLOPES]])
        # A few tasks cannot show that levels differ little, and a new task at another level would be learned slowly.
        local[0] = max(local[0], self.common.defaults[0] / max(len(past.history.codes), 1) ** 2)
        self.design = Design(*scaling[:5], self.thetas(scaling), slopes, local / self.noise)
        self._make_room(past.history)

    def rebuild_states(self, history: History) -> None:
        """Recompute the tasks' states, which are a function of the rows and so are not saved."""
        self._make_room(history)
        kernels.common_system(self.design, self.filter, history.rows, _NO_TANGENTS)

    def adapt(self, past: Past, free: float) -> kernels.Deviations:
        """After `solve`: one step towards the likeliest variances. `free` counts the indices' fitted parameters."""
        found = kernels.deviations(self.design, self.filter, past.history.rows)
        sloped, determined = self.design.columns[self.design.slopes], 1 - np.diag(self.covariance) * self.ridge()
        self.common.learn(sloped, self.mean**2, np.maximum(determined, 0))
        self.local.learn(sloped[:MAX_TASK_SLOPES], found.squares, found.determined)
        if self.binary:
            kernels.logistic_sites(found.fitted, past.y, past.weights, self.sites.values)
            return found
        rows = past.weights.sum()
        left = max(rows - determined.sum() - found.determined.sum(), 0.0)
        squares = (found.residuals / self._scales()).sum() / self.noise
        step = log_step(squares, left * left / (left + free + 1e-9), np.log(2 * self.noise), NOISE_PULL)
        self.noise = min(max(self.noise * math.exp(step), 1e-8), 2.0)
        if FORMS[self.name].task_noise and len(found.residuals) > 1:
            counts = np.bincount(past.history.links.values[:, TASK], past.weights)
            self.misfits = Growing(np.column_stack([(found.residuals + found.penalties) / self.noise, counts]))
            self.dof = best_dof(*self.misfits.values.T)
        return found

    def _scales(self) -> np.ndarray | float:
        misfits, rows = self.misfits.values.T
        return 1.0 if self.dof == math.inf else (self.dof + misfits) / (self.dof + rows)

    def _make_room(self, history: History) -> None:
        local = len(self.design.local)
        shape = (local, kernels.state_width(local, local + max(len(self.design.slopes) - MAX_TASK_SLOPES, 0)))
        if self.states.values.shape[1:] != shape or len(self.states.values) > history.slots:
            self.states = Growing(np.empty((history.slots, *shape)))
        elif new := history.slots - len(self.states.values):
            self.states = self.states.plus(np.empty((new, *shape)))
        if new := len(history.codes) - len(self.misfits.values):
            self.misfits = self.misfits.plus(np.zeros((new, 2)))


def invert(precision: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and log determinant of a matrix that is positive definite but for rounding."""
    for jitter in 10.0 ** np.arange(-14, 1, 2):
        factor, failed = lapack.dpotrf(precision + np.diag(jitter * np.diag(precision)), lower=True, clean=True)
        if not failed:
            break
    root = lapack.dtrtri(factor, lower=True)[0]
    return np.ascontiguousarray(root.T @ root), 2 * float(np.log(np.diag(factor)).sum())
