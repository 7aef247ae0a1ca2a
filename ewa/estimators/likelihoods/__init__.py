"""How y depends on a structure's signal, one file each. `base.py` has the interface."""

from ewa.estimators.likelihoods.base import Likelihood, Units
from ewa.estimators.likelihoods.gaussian import Gaussian
from ewa.estimators.likelihoods.logistic import Logistic
from ewa.estimators.likelihoods.lognormal import LogNormal
from ewa.estimators.likelihoods.relative import Relative

__all__ = ["LIKELIHOODS", "Likelihood", "Units"]

LIKELIHOODS: dict[str, Likelihood] = {kind.name: kind() for kind in (Gaussian, LogNormal, Relative, Logistic)}
