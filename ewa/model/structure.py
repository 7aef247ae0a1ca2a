"""One structure: its indices, variances and filter.

Only `learn` writes into arrays that it did not make: the tasks' `states` and `tallies`. Everything else is replaced.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ewa.model import schedule
from ewa.model.clock import Clock
from ewa.model.features import Design, Drift, common_trend
from ewa.model.forecasting import Arrivals, Queries, learn_rows, predict_rows
from ewa.model.forms import FORMS
from ewa.model.full_passes import common_system
from ewa.model.history import History
from ewa.model.kalman import ROWS, SITE_COLUMNS, SQUARES, TALLY_COLUMNS, Filter, new_workspace, state_shape
from ewa.model.likelihoods import LIKELIHOODS, Likelihood, Units
from ewa.model.scaling import Scaling
from ewa.model.seasons import HARMONICS
from ewa.model.variances import COMMON_DEFAULTS, TASK_DEFAULTS, Variances
from samplers.toolkit import Growing

MAX_TASK_SLOPES = 32  # further columns, the least correlated with y, have only a common slope: a state costs its square
_JITTERS = 10.0 ** np.arange(-14, 1, 2)  # shares of the diagonal, tried in turn until a factorisation succeeds


class Past(NamedTuple):
    """What a refresh learns from."""

    history: History
    scaling: Scaling
    sample_weights: np.ndarray  # the user's, over their mean
    weights: np.ndarray  # those, and less where rows are being forgotten
    rows: float  # their sum
    clock: Clock
    harmonics: np.ndarray  # that the rows can show
    steps: np.ndarray  # of the clock, since the last row of each row's task
    dates: np.ndarray  # a number that the rows of one date share
    rare_rows: np.ndarray  # in which a rare value of a feature explains y
    rare_learners: tuple[str, ...]  # the structures that can learn such an effect
    is_mistake: Any = np.False_  # by the structure `linear`, once a refresh has fitted that

    def units_of(self, likelihood: Likelihood) -> Units | None:
        """None if the likelihood does not suit these rows."""
        if not likelihood.suits(self.history.y, self.history.tasks):
            return None
        return likelihood.units(self.history.y, self.weights / self.rows, self.dates)

    def trusted_by(self, name: str) -> np.ndarray:
        """The rows that this structure never takes for outliers."""
        return self.rare_rows if name in self.rare_learners else self.rare_rows[:0]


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
    units: Units
    noise_dof: float = math.inf
    drift: Drift = Drift()  # noqa: RUF009
    threshold: float = math.inf  # standard deviations, beyond which a new row is an outlier
    correction: float = 1.0  # of the likelihood's means
    sites: Growing = field(default_factory=lambda: Growing(np.empty((0, SITE_COLUMNS))))
    tallies: Growing = field(default_factory=lambda: Growing(np.empty((0, TALLY_COLUMNS))))
    design: Design = None  # type: ignore[assignment]
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    covariance: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    states: Growing = field(default_factory=no_states)  # a function of the rows and the design
    index_deviance: float = 0.0  # as `integrate` gave it in the last `solve`

    @classmethod
    def start(cls, name: str, likelihood: Likelihood, features: int, indices: int) -> "Structure":
        """A structure that has seen no row, in a model with this likelihood."""
        likelihood = LIKELIHOODS[FORMS[name].likelihood or likelihood.name]
        members = features + HARMONICS * FORMS[name].seasonal
        return cls(
            name=name,
            likelihood=likelihood,
            directions=np.zeros((indices, features)),
            common_variances=Variances.start(COMMON_DEFAULTS, likelihood.signal_variance, indices, members),
            task_variances=Variances.start(TASK_DEFAULTS, likelihood.signal_variance, indices, members),
            noise=likelihood.first_noise,
            units=Units(scale=0.0 if likelihood.has_noise else 1.0),
        )

    @property
    def filter(self) -> Filter:
        return Filter(
            sites=self.sites.values,
            states=self.states.values,
            mean=self.mean,
            covariance=self.covariance,
            tallies=self.tallies.values,
            noise_dof=self.noise_dof,
            noise=self.noise,
            threshold=self.threshold,
            grain=self.units.grain,
            least_size=self.units.floor / self.units.scale if self.likelihood.by_size else 0.0,
        )

    def learn(self, history: History, new: Arrivals, largest: np.ndarray) -> np.ndarray:
        """Forecast and learn the history's last rows. Returns their means and standard deviations, (n, 2)."""
        self.sites = self.sites.plus(np.empty((len(new.y), SITE_COLUMNS)))
        self.mean = self.mean.copy()
        self.covariance = self.covariance.copy()
        self._reserve(history)
        out = np.empty((len(new.y), 2))
        workspace = new_workspace(self.design, len(self.mean))
        responses = self.likelihood.standardised(new.y, self.units)
        new = Arrivals(new.queries, new.date_ends, responses, new.weights, new.is_rare)
        learn_rows(self.likelihood.rule, self.design, self.filter, history.lists, workspace, new, out)
        return self.likelihood.restored(out, self.units, self.correction, largest)

    def predict(self, history: History, queries: Queries, largest: np.ndarray) -> np.ndarray:
        out = np.empty((len(queries.X), 2))
        workspace = new_workspace(self.design, len(self.mean))
        predict_rows(self.likelihood.rule, self.design, self.filter, history.lists, workspace, queries, out)
        return self.likelihood.restored(out, self.units, self.correction, largest)

    def thetas(self, scaling: Scaling) -> np.ndarray:
        """The indices on the standardised columns, each of unit variance or all 0."""
        thetas = self.directions[:, scaling.x.columns] * scaling.x.scale
        variances = (thetas @ scaling.covariance * thetas).sum(axis=1)
        return np.ascontiguousarray(thetas / np.sqrt(np.maximum(variances, 1e-300))[:, None])

    def point_at(self, thetas: np.ndarray, scaling: Scaling) -> None:
        directions = np.zeros(self.directions.shape)
        directions[:, scaling.x.columns] = thetas / scaling.x.scale
        self.directions = directions

    def solve(self, past: Past) -> float:
        """Compute the exact posterior for the present indices and variances. Returns -2 log evidence."""
        self.lay_out(past)
        gram, log_det = common_system(self.design, self.filter, past.history.lists)
        self.mean, self.covariance, self.index_deviance = self.integrate(gram, log_det)
        self.design = self.design._replace(trend=common_trend(self.design, self.mean))
        deviance = self.index_deviance + past.rows * math.log(self.noise)
        if self.noise_dof < math.inf:
            scales = self.noise_scales()
            rows = self.tallies.values[:, ROWS]
            deviance += float((rows + self.noise_dof) @ np.log(scales) + self.noise_dof * np.sum(1 / scales - 1))
        return deviance

    def integrate(self, gram: np.ndarray, log_det: float) -> tuple[np.ndarray, np.ndarray, float]:
        """The common coefficients' mean and covariance, and the part of -2 log evidence that depends on the indices."""
        ridge = self.ridge
        size = len(ridge)
        covariance, log_precision = invert(gram[:size, :size] + np.diag(ridge))
        mean = -covariance @ gram[:size, -1]
        misfit = gram[-1, -1] + mean @ gram[:size, -1]
        return mean, covariance, float(misfit / self.noise + log_det + log_precision - np.log(ridge).sum())

    def lay_out(self, past: Past) -> None:
        scaling = past.scaling
        slopes = scaling.relevance if FORMS[self.name].slopes else scaling.relevance[:0]
        harmonics = past.harmonics if FORMS[self.name].seasonal else past.harmonics[:0]
        sloped = self._members(harmonics, scaling.x.columns[slopes])
        self.design = Design(
            clipping=scaling.x,
            thetas=self.thetas(scaling),
            harmonics=harmonics,
            slopes=slopes,
            deviation_variances=self.deviation_variances(past, sloped[:MAX_TASK_SLOPES]),
            drift=self.drift,
            step=past.clock.step,
            time_position=past.clock.position_among(scaling.x.columns),
            reach=schedule.reach(past.rows) if self.likelihood.extrapolates else 0.0,
            trend=scaling.x.scale[:0],
        )
        self._reserve(past.history)

    @property
    def sloped(self) -> np.ndarray:
        """The places among the variances' members of the features after the links."""
        return self._members(self.design.harmonics, self.design.clipping.columns[self.design.slopes])

    def _members(self, harmonics: np.ndarray, features: np.ndarray) -> np.ndarray:
        return np.concatenate([harmonics, HARMONICS + features]) if FORMS[self.name].seasonal else features

    @property
    def ridge(self) -> np.ndarray:
        """Of the common coefficients."""
        return self.noise / self.common_variances.values(self.sloped)

    def deviation_variances(self, past: Past, sloped: np.ndarray) -> np.ndarray:
        """In units of the noise."""
        variances = self.task_variances.values(sloped)
        # A few tasks cannot show that levels differ little, and a new task at another level would be learned slowly.
        tasks = max(len(past.history.codes), 1)
        variances[0] = max(variances[0], self.common_variances.defaults.constant / tasks**2)
        return variances / self.noise

    def rebuild_states(self, history: History) -> None:
        self.states = no_states()
        self._reserve(history)
        common_system(self.design, self.filter, history.lists)

    def noise_scales(self) -> np.ndarray:
        tallies = self.tallies.values
        if self.noise_dof == math.inf:
            return np.ones(len(tallies))
        return (self.noise_dof + tallies[:, SQUARES]) / (self.noise_dof + tallies[:, ROWS])

    def _reserve(self, history: History) -> None:
        deviations = len(self.design.deviation_variances)
        shape = state_shape(
            deviations, deviations + max(len(self.design.harmonics) + len(self.design.slopes) - MAX_TASK_SLOPES, 0)
        )
        if self.states.values.shape[1:] != shape:
            self.states = Growing(np.empty((history.slots, *shape)))
        elif new := history.slots - len(self.states.values):
            self.states = self.states.plus(np.empty((new, *shape)))
        if new := len(history.codes) - len(self.tallies.values):
            self.tallies = self.tallies.plus(np.zeros((new, TALLY_COLUMNS)))


def invert(precision: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse and log determinant of a matrix that is positive definite but for rounding."""
    lower = factor(precision)
    root = lapack.dtrtri(lower, lower=True)[0]
    return np.ascontiguousarray(root.T @ root), 2 * float(np.log(lower.diagonal()).sum())


def factor(precision: np.ndarray) -> np.ndarray:
    """Its lower Cholesky factor."""
    for jitter in _JITTERS:
        raised = precision.copy()
        raised.flat[:: len(raised) + 1] *= 1 + jitter
        lower, failed = lapack.dpotrf(raised.T, lower=True, clean=True, overwrite_a=True)
        if not failed:
            break
    return lower
