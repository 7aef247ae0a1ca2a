"""Draws from exp(-rate * loss(x)) * prior(dx): exact draws, MCMC and SMC."""

from samplers.losses.pointwise import Loss
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.risk import EmpiricalRisk
from samplers.online import SMC
from samplers.posterior import GibbsPosterior, MixingWarning
from samplers.priors.ball import L1Ball, WeightedL1Ball
from samplers.priors.base import draw
from samplers.priors.gaussian import Gaussian
from samplers.priors.sparse_sphere import SparseL1Sphere
from samplers.priors.sphere import L1Sphere

__all__ = [
    "SMC",
    "EmpiricalRisk",
    "Gaussian",
    "GibbsPosterior",
    "L1Ball",
    "L1Sphere",
    "Loss",
    "MixingWarning",
    "QuadraticLoss",
    "SparseL1Sphere",
    "WeightedL1Ball",
    "draw",
]
