"""A refresh: fit every structure's indices and variances to the rows so far."""

import copy
from dataclasses import dataclass

import numpy as np

from ewa.growing import Growing
from ewa.model.filter import Deviations
from ewa.model.index_loss import IndexLoss
from ewa.model.modes import curved_directions, improve
from ewa.model.sampled import Resources, SampledIndex, sample_index
from ewa.model.structure import FORMS, Past, Structure

_MAX_CHALLENGED = 20_000  # rows beyond which a sampled index has settled on its mode


@dataclass
class Refresh:
    """`structures` and `samples` are changed in place. A structure joins them once the rows can support it."""

    past: Past
    structures: dict[str, Structure]
    samples: dict[str, SampledIndex]
    resources: Resources
    rng: np.random.Generator
    resample: bool  # whether to move the particles
    challenge: bool  # whether to try new starting points against the present indices

    def run(self, names: list[str]) -> None:
        rows, dim = self.past.weights.sum(), len(self.past.scaling.indexed)
        for structure in self.structures.values():
            self._set_sites(structure)
        fits: dict[str, Deviations] = {}
        for name in names:
            form = FORMS[name]
            if name in ("single", "linear") or (name == "sparse" and dim >= 3 and rows >= 8):
                if name not in self.structures:
                    self.structures[name] = self._new(name)
                fits[name] = self._sampled(name) if form.indices else self._settle(self.structures[name], 0.0)
            elif form.slopes and dim >= form.indices and rows >= 4 * form.indices * (dim + 4):
                fits[name] = self._at_mode(name, fits)
            else:
                self.structures.pop(name, None)
                self.samples.pop(name, None)

    def _new(self, name: str) -> Structure:
        single = self.structures["single"]
        structure = Structure.start(name, single.binary, single.directions.shape[1])
        structure.sites, structure.noise = Growing(single.sites.values.copy()), single.noise
        return structure

    def _set_sites(self, structure: Structure) -> None:
        if not structure.binary:
            structure.sites = Growing(np.column_stack([self.past.y, self.past.weights]))

    def _settle(self, structure: Structure, free: float, rounds: int = 2) -> Deviations:
        for _ in range(rounds):
            structure.solve(self.past)
            found = structure.adapt(self.past, free)
        structure.solve(self.past)
        return found

    def _sampled(self, name: str) -> Deviations:
        """The index is the particles' mean."""
        past, scaling, structure, last = self.past, self.past.scaling, self.structures[name], self.samples.get(name)
        dim, rows, thetas = len(scaling.indexed), len(past.y), np.zeros((1, len(scaling.columns)))
        if name == "sparse" and past.weights.sum() > min(400 + 30 * dim, 3000) and structure.directions.any():
            return self._on_fixed_support(structure)
        if dim < 2:
            thetas[0, scaling.indexed] = 1.0
            structure.point_at(thetas, scaling)
            self.samples.pop(name, None)
            return self._settle(structure, 0.0)
        features = scaling.columns[scaling.indexed]
        if self.resample or last is None or not np.array_equal(last.features, features):
            loss = IndexLoss.of(structure, past, self.resources.client)
            new = SampledIndex(name == "sparse", features, scaling.scale[scaling.indexed], loss, {})
            challenge = self.challenge and rows <= _MAX_CHALLENGED
            last = self.samples[name] = sample_index(last, new, self.rng, self.resources, challenge)
            thetas[0, scaling.indexed] = last.cloud.mean()
            structure.point_at(thetas, scaling)
        assert last is not None
        return self._settle(structure, last.cloud.inclusion().sum() - 1)

    def _on_fixed_support(self, structure: Structure) -> Deviations:
        """With many rows for each feature, the sparse index keeps its likeliest support and goes to its mode there."""
        if (last := self.samples.pop("sparse", None)) is not None:
            inclusion = last.cloud.inclusion()
            structure.directions[:, last.features[inclusion < min(0.5, inclusion.max())]] = 0.0
        free = np.flatnonzero(structure.directions[0, self.past.scaling.columns])
        return self._climb(structure, free, 1)[1] if len(free) > 1 else self._settle(structure, 0.0)

    def _at_mode(self, name: str, fits: dict[str, Deviations]) -> Deviations:
        past, count, free = self.past, FORMS[name].indices, self.past.scaling.indexed
        contenders = [(self.structures[name], 2)] if name in self.structures else []
        if self.challenge or not contenders:
            # Start from a simpler structure's index, or from none, and add the directions in which its residuals curve.
            for source in ("single" if count == 1 or "slopes" not in fits else "slopes", "linear"):
                parent, structure = self.structures[source], self._new(name)
                known = parent.thetas(past.scaling)
                extra = curved_directions(past, parent.sites.values, fits[source].fitted, count - len(known))
                structure.point_at(np.vstack([known, extra]), past.scaling)
                contenders.append((structure, 8))
        if len(contenders) > 1 and contenders[0][0].binary:
            # Deviances of a 0/1 target only compare on the same sites, so they are compared on the first's.
            results = [self._climb(structure, free, rounds) for structure, rounds in contenders]
            results = [
                (self._deviance_on(one, contenders[0][0]), r[1])
                for (one, _), r in zip(contenders, results, strict=True)
            ]
        else:
            results = [self._climb(structure, free, rounds) for structure, rounds in contenders]
        best = min(range(len(results)), key=lambda k: results[k][0])
        self.structures[name] = contenders[best][0]
        return results[best][1]

    def _deviance_on(self, structure: Structure, judge: Structure) -> float:
        trial = copy.deepcopy(structure)
        trial.sites = judge.sites
        return trial.solve(self.past)

    def _climb(self, structure: Structure, free: np.ndarray, rounds: int) -> tuple[float, Deviations]:
        structure.solve(self.past)
        for _ in range(rounds):
            found = structure.adapt(self.past, len(structure.directions) * (len(free) - 1))
            deviance = improve(structure, self.past, found.coefficients, free)
        return deviance, found
