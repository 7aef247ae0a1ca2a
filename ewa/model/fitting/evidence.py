"""The last word on the structures' weights after a `fit` of few rows.

The hedges judge a structure by forecasts that it made from fewer rows, when its index may not yet have been found.
So a searched index that the evidence of all the rows clearly favours is raised to the weight that this gives it.
"""

import numpy as np
from scipy.special import softmax

from ewa.aggregation.combining import Hedges, with_weight
from ewa.model.fitting.gauss_newton import feature_cost
from ewa.model.forms import SEARCHED
from ewa.model.kalman import TRUST
from ewa.model.structure import Past, Structure

_TEMPERATURE = 2.0  # that softens the evidence, which trusts each structure's noise to be Gaussian


def reweighed(
    hedges: Hedges, weights: dict[str, float], is_there: np.ndarray, structures: dict[str, Structure], past: Past
) -> Hedges:
    """`weights` are the hedges' own. Structures that transform y have no comparable evidence, and keep theirs."""
    rivals = {name: one for name, one in structures.items() if one.likelihood is structures["single"].likelihood}
    deviances = np.array([_penalised_deviance(one, past) for one in rivals.values()])
    chances = softmax(-deviances / (2 * _TEMPERATURE)) * sum(weights[name] for name in rivals)
    best = list(rivals)[int(chances.argmax())]
    if best not in SEARCHED or not chances.max() > weights[best]:
        return hedges
    return with_weight(hedges, is_there, list(weights).index(best), float(chances.max()))


def _penalised_deviance(structure: Structure, past: Past) -> float:
    """-2 log evidence, with Schwarz's penalty for the fitted weights of the indices."""
    deviance = structure.solve(past) - float(np.log(structure.sites.values[:, TRUST]).sum())
    if structure.name == "sparse":
        return deviance + np.count_nonzero(structure.directions) * feature_cost(past) - np.log(past.rows)
    return deviance + len(structure.directions) * max(len(past.scaling.indexed) - 1, 0) * np.log(past.rows)
