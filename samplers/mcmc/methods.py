"""Which back end serves a method, a prior and a loss."""

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_choice
from samplers.losses.energy import Term
from samplers.losses.linear import QuadraticLoss
from samplers.mcmc.chains import Chains
from samplers.mcmc.ensembles import EnsembleChains
from samplers.mcmc.machines import MachineChains, as_function
from samplers.mcmc.quadratic import ExactChains, LaneChains, is_convex_quadratic
from samplers.mcmc.starts import MAX_SMC_DIM, checked_init, find_start
from samplers.priors.geometry import BALL, GAUSSIAN, SPARSE, SPHERE
from samplers.priors.laws import Prior

METHODS = ("auto", "metropolis", "slice", "hmc", "emcee")
_MAX_EMCEE_DIM = 100


def make_chains(
    prior: Prior, term: Term, method: str, chains: int, init: ArrayLike | None, rng: np.random.Generator, threads: int
) -> Chains:
    """Chains at their starts, not yet warmed up."""
    kind, dim = prior._geometry.kind, prior.dim
    points = None if init is None else checked_init(prior, init, chains)
    if as_choice("method", method, METHODS) == "auto" and kind == GAUSSIAN and isinstance(term.loss, QuadraticLoss):
        return ExactChains(prior, term, chains, rng)
    if method in ("auto", "slice") and kind == BALL and is_convex_quadratic(term):
        return LaneChains(prior, term, chains, points, rng)
    function = as_function(term)
    has_gradient = function is not None and function.gradient is not None
    if kind == SPARSE or (kind == SPHERE and dim == 1):
        if method not in ("auto", "metropolis"):
            raise ValueError(f"method={method!r} cannot move between the faces of {prior!r}: use 'metropolis'")
        method = "metropolis"
    if method == "hmc" and not has_gradient:
        raise ValueError("method='hmc' needs a gradient: pass gradient=, or use 'metropolis' or 'slice'")
    if method == "emcee" and dim > _MAX_EMCEE_DIM:
        raise ValueError(f"method='emcee' does not mix above {_MAX_EMCEE_DIM} dimensions: use 'auto'")
    start = find_start(prior, term, chains, points, rng, threads)
    if method in ("auto", "emcee"):
        # A vector loss is only fast on many points at once, which Metropolis alone asks for.
        few = dim <= (MAX_SMC_DIM if function else 200) and (start.fitted or not function)
        pick = "hmc" if has_gradient and (dim > 30 or not start.bell_shaped) else "metropolis" if few else "slice"
    machine = MachineChains(pick if method in ("auto", "emcee") else method, prior, term, start, rng)
    if method != "emcee":
        return machine
    machine.warm_up(None, threads)
    return EnsembleChains(machine, rng, threads)
