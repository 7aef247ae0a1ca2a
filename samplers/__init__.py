"""Draws from exp(-rate * loss(x)) * prior(dx): exact draws, MCMC and SMC."""

from samplers.certificate import certify
from samplers.losses.autodiff import from_jax, from_torch
from samplers.losses.pointwise import Loss
from samplers.losses.quadratic import QuadraticLoss
from samplers.losses.risk import EmpiricalRisk
from samplers.online.learner import OnlineEWA, load
from samplers.online.smc import SMC
from samplers.online.source import update
from samplers.posterior import GibbsPosterior, MixingWarning
from samplers.priors.ball import L1Ball, WeightedL1Ball
from samplers.priors.base import draw
from samplers.priors.box import Box
from samplers.priors.custom import CustomPrior
from samplers.priors.flat import Flat
from samplers.priors.gaussian import Gaussian
from samplers.priors.l2_ball import L2Ball
from samplers.priors.product import Product
from samplers.priors.simplex import Simplex
from samplers.priors.sparse_sphere import SparseL1Sphere
from samplers.priors.sphere import L1Sphere
from samplers.priors.student import StudentT

__version__ = "0.4.0"

__all__ = [
    "SMC",
    "Box",
    "CustomPrior",
    "EmpiricalRisk",
    "Flat",
    "Gaussian",
    "GibbsPosterior",
    "L1Ball",
    "L1Sphere",
    "L2Ball",
    "Loss",
    "MixingWarning",
    "OnlineEWA",
    "Product",
    "QuadraticLoss",
    "Simplex",
    "SparseL1Sphere",
    "StudentT",
    "WeightedL1Ball",
    "certify",
    "draw",
    "from_jax",
    "from_torch",
    "load",
    "update",
]
