"""A refresh: fit every structure's indices and variances to the rows so far."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ewa.estimators import schedule
from ewa.estimators.filter import Deviations
from ewa.estimators.index_loss import IndexLoss
from ewa.estimators.modes import curved_directions, improve
from ewa.estimators.sampled import Resources, SampledIndex, follow, index_prior
from ewa.estimators.structure import FORMS, Past, Structure, no_states
from samplers.toolkit import Growing


class _Fit(NamedTuple):
    structure: Structure
    deviance: float
    deviations: Deviations


@dataclass
class Refresh:
    """`structures` and `sampled` are changed in place. A structure joins them once the rows can support it."""

    past: Past
    structures: dict[str, Structure]
    sampled: dict[str, SampledIndex]
    resources: Resources
    rng: np.random.Generator
    resample: bool  # whether to move the particles
    restart: bool  # whether to try new starting points against the present indices

    def run(self, names: list[str]) -> None:
        for structure in self.structures.values():
            structure.states = no_states()
            if structure.likelihood.exact:  # they change with the scaling and the weights; others follow the fit
                structure.sites = Growing(structure.likelihood.sites(self.past.y, self.past.weights, None))
        fits: dict[str, Deviations] = {}
        for name in names:
            form = FORMS[name]
            if not self._is_supported(name):
                self.structures.pop(name, None)
                self.sampled.pop(name, None)
            elif form.indices and form.slopes:
                fits[name] = self._at_mode(name, fits)
            else:
                if name not in self.structures:
                    self.structures[name] = self._new(name)
                fits[name] = self._by_sampling(name) if form.indices else self._settle(self.structures[name], 0.0)

    def _is_supported(self, name: str) -> bool:
        rows, dim = self.past.weights.sum(), len(self.past.scaling.indexed)
        if name in ("single", "linear"):
            return True
        if name == "sparse":
            return schedule.supports_sparse_index(rows, dim)
        return schedule.supports_indices_at_mode(rows, dim, FORMS[name].indices)

    def _new(self, name: str) -> Structure:
        single = self.structures["single"]
        structure = Structure.start(name, single.likelihood, single.directions.shape[1])
        structure.sites = Growing(single.sites.values.copy())
        structure.noise = single.noise
        return structure

    def _settle(self, structure: Structure, free: float) -> Deviations:
        """Fit the variances with the indices held fixed."""
        for _ in range(schedule.VARIANCE_ROUNDS):
            structure.solve(self.past)
            found = structure.adapt(self.past, free)
        structure.solve(self.past)
        return found

    def _by_sampling(self, name: str) -> Deviations:
        """The index is the particles' mean."""
        past, structure = self.past, self.structures[name]
        features = past.scaling.indexed_features
        settled = schedule.support_has_settled(past.weights.sum(), len(features))
        if name == "sparse" and settled and structure.directions.any():
            return self._on_fixed_support(structure)
        if len(features) < 2:
            self._point_at(structure, np.ones(len(features)))
            self.sampled.pop(name, None)
            return self._settle(structure, 0.0)
        sampled = self.sampled.get(name)
        if sampled is not None and not np.array_equal(sampled.features, features):
            sampled = None
        if self.resample or sampled is None:
            restart = self.restart and len(past.y) <= schedule.MAX_RESTARTED_ROWS
            prior, loss = index_prior(name, len(features)), IndexLoss.of(structure, past)
            population = follow(sampled, prior, loss, restart, self.rng, self.resources)
            sampled = SampledIndex(features, past.scaling.x.scale[past.scaling.indexed], population)
            self.sampled[name] = sampled
            self._point_at(structure, population.cloud.mean())
        return self._settle(structure, sampled.population.cloud.inclusion().sum() - 1)

    def _point_at(self, structure: Structure, theta: np.ndarray) -> None:
        """`theta` runs over the columns that can enter an index."""
        scaling = self.past.scaling
        thetas = np.zeros((1, len(scaling.x.columns)))
        thetas[0, scaling.indexed] = theta
        structure.point_at(thetas, scaling)

    def _on_fixed_support(self, structure: Structure) -> Deviations:
        """With many rows for each feature, the sparse index keeps its likeliest support and goes to its mode there."""
        sampled = self.sampled.pop("sparse", None)
        if sampled is not None:
            inclusion = sampled.population.cloud.inclusion()
            structure.directions = structure.directions.copy()
            structure.directions[:, sampled.features[inclusion < min(0.5, inclusion.max())]] = 0.0
        free = np.flatnonzero(structure.directions[0, self.past.scaling.x.columns])
        return self._climb(structure, free, rounds=1).deviations if len(free) > 1 else self._settle(structure, 0.0)

    def _at_mode(self, name: str, fits: dict[str, Deviations]) -> Deviations:
        free = self.past.scaling.indexed
        found = []
        if name in self.structures:
            found.append(self._climb(self.structures[name], free, schedule.FOLLOWING_ROUNDS))
        if self.restart or not found:
            simpler = "slopes" if FORMS[name].indices > 1 and "slopes" in fits else "single"
            for parent in (simpler, "linear"):
                found.append(self._climb(self._grown_from(parent, name, fits), free, schedule.RESTART_ROUNDS))
        first = found[0].structure
        if len(found) > 1 and not first.likelihood.exact:  # deviances only compare on the same sites
            for k, fit in enumerate(found):
                trial = replace(fit.structure, sites=first.sites, states=no_states())
                found[k] = fit._replace(deviance=trial.solve(self.past))
        best = min(found, key=lambda fit: fit.deviance)
        self.structures[name] = best.structure
        return best.deviations

    def _grown_from(self, parent: str, name: str, fits: dict[str, Deviations]) -> Structure:
        """A new structure with the parent's indices, and the directions in which the parent's residuals curve."""
        known = self.structures[parent].thetas(self.past.scaling)
        sites = self.structures[parent].sites.values
        extra = curved_directions(self.past, sites, fits[parent].fitted, FORMS[name].indices - len(known))
        structure = self._new(name)
        structure.point_at(np.vstack([known, extra]), self.past.scaling)
        return structure

    def _climb(self, structure: Structure, free: np.ndarray, rounds: int) -> _Fit:
        structure.solve(self.past)
        for _ in range(rounds):
            found = structure.adapt(self.past, len(structure.directions) * (len(free) - 1))
            deviance = improve(structure, self.past, found.coefficients, free)
        return _Fit(structure, deviance, found)
