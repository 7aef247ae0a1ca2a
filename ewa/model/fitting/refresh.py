"""A refresh: fit every structure's indices and variances to the rows so far."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ewa.model import schedule
from ewa.model.features import Drift
from ewa.model.fitting.empirical_bayes import Linearisation, adapt, bounded_noise, restate
from ewa.model.fitting.gauss_newton import curved_directions, feature_cost, improve, index_penalty, pruned
from ewa.model.fitting.index_search import Resources, search
from ewa.model.forms import FORMS, SEARCHED, parent_of
from ewa.model.kalman import TRUST
from ewa.model.likelihoods import LIKELIHOODS, Units
from ewa.model.outliers import winsorised
from ewa.model.structure import Past, Structure, no_states
from samplers.toolkit import Growing

_SAME_INDEX = 0.95  # a correlation between two indices from which Gauss-Newton steps lead to one mode


class _Candidate(NamedTuple):
    structure: Structure
    deviance: float


@dataclass
class Refresh:
    """`structures` and `found` are changed in place. A structure joins once the rows can support it."""

    past: Past
    structures: dict[str, Structure]
    found: set[str]  # the structures whose last restart only found their indices again
    weights: dict[str, float]  # that the structures have now
    resources: Resources
    rng: np.random.Generator
    restart: bool  # whether to try new starting points against the present indices
    thorough: bool = False  # whether the sparse index gets a harder search
    _units: dict[str, Units | None] = field(default_factory=dict)
    _fits: dict[str, Linearisation] = field(default_factory=dict)

    def run(self, names: list[str]) -> None:
        scaling = self.past.scaling
        for structure in self.structures.values():
            structure.states = no_states()
        for name in names:
            units = self._units_of(name)
            indices = self._supported_indices(name)
            if units is None or indices is None:
                self.structures.pop(name, None)
                self.found.discard(name)
            elif name not in self.structures or len(self.structures[name].directions) != indices:
                self.structures[name] = self._first_fit(name, units, indices)
            else:
                structure = self.structures[name]
                old_scale = self.structures[name].units.scale
                restate(structure, self.past, units)
                if name == "single":  # whose particles start from its mode, and have no dependent columns
                    structure.point_at(scaling.on_indexed(structure.thetas(scaling)), scaling)
                if self.restart or name == "single" or self.weights[name] >= schedule.LEAST_ACTIVE_WEIGHT:
                    self.structures[name] = self._refit(structure)
                else:
                    if old_scale and units.scale:  # the noise is a share of y's variance, which a trend keeps raising
                        structure.noise = bounded_noise(structure.noise * (old_scale / units.scale) ** 2)
                    structure.solve(self.past)
            if name == "linear" and name in self.structures:
                self.past = self.past._replace(is_mistake=self.structures[name].sites.values[:, TRUST] < 1)

    def _units_of(self, name: str) -> Units | None:
        """None if the structure's likelihood does not suit these rows."""
        likelihood = LIKELIHOODS[FORMS[name].likelihood or self.structures["single"].likelihood.name]
        if likelihood.name not in self._units:
            self._units[likelihood.name] = self.past.units_of(likelihood)
        return self._units[likelihood.name]

    def _supported_indices(self, name: str) -> int | None:
        """None if the rows do not support the structure at all."""
        rows = self.past.rows
        dim = len(self.past.scaling.indexed)
        form = FORMS[name]
        if name in SEARCHED:
            return 1 if name == "single" or schedule.supports_sparse_index(rows, dim) else None
        if form.seasonal and not len(self.past.harmonics):
            return None
        if (form.likelihood or not form.slopes) and rows < schedule.ROWS_FOR_A_SCALE:
            return None
        return max((count for count in form.indices if schedule.supports_modes(rows, dim, count)), default=None)

    def _first_fit(self, name: str, units: Units, indices: int) -> Structure:
        parent = self.structures[parent_of(name, indices)]
        structure = Structure.start(name, parent.likelihood, parent.directions.shape[1], indices)
        sites = parent.sites.values.copy()
        if structure.likelihood.name == parent.likelihood.name:
            structure.noise = parent.noise
            structure.drift = parent.drift if FORMS[name].drifts else Drift()
        else:
            responses = structure.likelihood.standardised(self.past.history.y, units)
            sites[:, TRUST] = (
                np.minimum(sites[:, TRUST], 1.0)
                if structure.likelihood.by_size
                else winsorised(responses, self.past.dates)[1]
            )
        structure.sites = Growing(sites)
        restate(structure, self.past, units)
        if name == "sparse" or not len(structure.directions):
            return self._refit(structure)
        structure.point_at(self._grown_from(parent, len(structure.directions)), self.past.scaling)
        return self._climb(structure, schedule.RESTART_ROUNDS).structure

    def _refit(self, structure: Structure) -> Structure:
        indexed = self.past.scaling.indexed
        name = structure.name
        if not len(structure.directions):
            return self._settle(structure).structure
        if len(indexed) < 2:
            theta = np.zeros((1, len(self.past.scaling.x.columns)))
            theta[0, indexed] = 1.0
            structure.point_at(theta, self.past.scaling)
            return self._settle(structure).structure
        lost = not structure.thetas(self.past.scaling).any(axis=1).all()
        restart = lost or (self.restart and name not in self.found)
        if FORMS[name].slopes or (schedule.supports_modes(self.past.rows, len(self._free(structure)), 1) and not lost):
            present = self._climb(structure, schedule.FOLLOWING_ROUNDS)
            return self._challenged(present) if restart else present.structure
        # With so few rows a mode would overfit, and the index is the particles' mean.
        if restart:
            structure.point_at(search(structure, self.past, self.rng, self.resources, self.thorough), self.past.scaling)
        return self._settle(structure).structure

    def _challenged(self, present: _Candidate) -> Structure:
        """The better of the present indices and those from a fresh start."""
        structure = present.structure
        scaling = self.past.scaling
        thetas = self._fresh_start(structure)
        if thetas is None:
            return structure
        same_support = structure.name != "sparse" or np.array_equal(thetas != 0, structure.design.thetas != 0)
        if same_support and self._agree(thetas, structure.design.thetas):
            if structure.name == "single":
                self.found.add(structure.name)
            return structure
        blank = Structure.start(structure.name, structure.likelihood, *structure.directions.shape[::-1])
        rival = replace(
            structure, common_variances=blank.common_variances, task_variances=blank.task_variances, states=no_states()
        )
        rival.point_at(thetas, scaling)
        challenger = self._climb(rival, schedule.RESTART_ROUNDS)
        if not np.array_equal(rival.sites.values, structure.sites.values):  # deviances only compare on the same sites
            trial = replace(rival, sites=structure.sites, states=no_states())
            challenger = _Candidate(rival, trial.solve(self.past) + index_penalty(trial))
        if structure.name == "sparse":
            return rival if self._sparse_deviance(challenger) < self._sparse_deviance(present) else structure
        return rival if challenger.deviance < present.deviance else structure

    def _sparse_deviance(self, candidate: _Candidate) -> float:
        """With what its support costs."""
        size = np.count_nonzero(candidate.structure.directions)
        return candidate.deviance - index_penalty(candidate.structure) + size * feature_cost(self.past)

    def _fresh_start(self, structure: Structure) -> np.ndarray | None:
        name = structure.name
        past = self.past
        indices = len(structure.directions)
        if name not in SEARCHED:
            return self._grown_from(self.structures[parent_of(name, indices)], indices)
        if name == "sparse" and schedule.support_has_settled(past.rows, len(past.scaling.indexed)):
            return pruned(self.structures["single"], past)
        if len(past.history) > schedule.MAX_SEARCHED_ROWS:
            return None
        return search(structure, past, self.rng, self.resources, self.thorough)

    def _agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether each index of the first is nearly one of the second, which have unit variance."""
        weighted = first @ self.past.scaling.covariance
        lengths = np.sqrt((weighted * first).sum(axis=1))
        return bool((np.abs(weighted @ second.T).max(axis=1) > _SAME_INDEX * lengths).all())

    def _grown_from(self, parent: Structure, count: int) -> np.ndarray:
        """The parent's indices, and the directions in which its residuals curve."""
        known = parent.thetas(self.past.scaling)
        if len(known) == count:
            return known
        fit = self._fits.get(parent.name) or adapt(replace(parent), self.past, 0.0)
        return np.vstack([known, curved_directions(self.past, fit.pulls, count - len(known))])

    def _free(self, structure: Structure) -> np.ndarray:
        """The columns whose weights in the indices are fitted."""
        scaling = self.past.scaling
        if structure.name == "sparse":
            return np.flatnonzero(structure.directions[0, scaling.x.columns])
        return scaling.indexed

    def _settle(self, structure: Structure) -> _Candidate:
        """Fit the variances with the indices held fixed."""
        free = len(structure.directions) * max(len(self._free(structure)) - 1, 0)
        deviance = structure.solve(self.past)
        for _ in range(schedule.RESTART_ROUNDS):
            self._fits[structure.name] = adapt(structure, self.past, free)
            before = deviance
            deviance = structure.solve(self.past)
            if schedule.has_converged(before - deviance, self.past.rows):
                break
        return _Candidate(structure, deviance + index_penalty(structure))

    def _climb(self, structure: Structure, rounds: int) -> _Candidate:
        free = self._free(structure)
        if len(free) < 2:
            return self._settle(structure)
        deviance = structure.solve(self.past) + index_penalty(structure)
        for _ in range(rounds):
            fit = self._fits[structure.name] = adapt(structure, self.past, len(structure.directions) * (len(free) - 1))
            before = deviance
            deviance = improve(structure, self.past, fit.coefficients, free)
            if schedule.has_converged(before - deviance, self.past.rows):
                break
        return _Candidate(structure, deviance)
