"""How y depends on a structure's signal, one file each. `base.py` has the interface."""

from ewa.estimators.likelihoods.base import Likelihood
from ewa.estimators.likelihoods.gaussian import Gaussian
from ewa.estimators.likelihoods.logistic import Logistic

LIKELIHOODS: dict[str, Likelihood] = {likelihood.name: likelihood for likelihood in (Gaussian(), Logistic())}
