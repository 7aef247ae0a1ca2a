"""Draws from exp(-rate * loss(x)) * prior(dx): exact draws, MCMC and SMC."""

from samplers.losses.linear import EmpiricalRisk, QuadraticLoss
from samplers.losses.pointwise import Loss
from samplers.posterior import GibbsPosterior, MixingWarning
from samplers.priors.exact import draw
from samplers.priors.laws import Gaussian, L1Ball, L1Sphere, SparseL1Sphere, WeightedL1Ball
from samplers.smc.online import SMC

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
