"""How y depends on a structure's signal, one file each. `base.py` has the interface."""

from ewa.model.likelihoods.base import Likelihood, Units
from ewa.model.likelihoods.gaussian import Gaussian
from ewa.model.likelihoods.logistic import Logistic
from ewa.model.likelihoods.lognormal import LogNormal
from ewa.model.likelihoods.relative import Relative

__all__ = ["LIKELIHOODS", "Likelihood", "Units"]

LIKELIHOODS: dict[str, Likelihood] = {kind.name: kind() for kind in (Gaussian, LogNormal, Relative, Logistic)}
