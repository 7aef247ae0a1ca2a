"""Which back end serves a method, a prior and a loss."""

import numpy as np
from numpy.typing import ArrayLike

from samplers.checks import as_choice
from samplers.losses.energy import Term, as_function
from samplers.losses.function import FunctionLoss
from samplers.losses.quadratic import QuadraticLoss
from samplers.mcmc import ensembles
from samplers.mcmc.chains import Chains
from samplers.mcmc.driven import DrivenChains
from samplers.mcmc.exact import ExactChains
from samplers.mcmc.starts import MAX_TEMPERED_DIM, Start, checked_init, find_start
from samplers.mcmc.truncated import TruncatedChains
from samplers.moves.base import check_connected
from samplers.moves.choice import MOVES, move_named
from samplers.moves.shape import MAX_DENSE
from samplers.priors.base import Prior

METHODS = ("auto", *MOVES, "emcee")
_HMC_DIM = 30  # beyond it, jumps from a fitted shape are accepted too rarely to beat a gradient


def make_chains(
    prior: Prior, term: Term, method: str, chains: int, init: ArrayLike | None, rng: np.random.Generator, threads: int
) -> Chains:
    """Chains at their starts, not yet warmed up."""
    method = as_choice("method", method, METHODS)
    points = None if init is None else checked_init(prior, init, chains)
    if isinstance(term.loss, QuadraticLoss):
        if method == "auto" and prior.precision is not None:
            return ExactChains(prior, term, chains, rng)
        if method in ("auto", "slice") and prior.uniform and term.loss.is_convex():
            return TruncatedChains(prior, term, chains, points, rng)
    function = as_function(term.loss)
    if method in MOVES:
        move_named(method, prior).check(function)
    if method == "emcee":
        check_connected(method, prior)
        if prior.dim > ensembles.MAX_DIM:
            raise ValueError(f"method='emcee' does not mix above {ensembles.MAX_DIM} dimensions: use 'auto'")
    start = find_start(prior, term, chains, points, rng, threads)
    move = move_named(method if method in MOVES else _best_move(prior, function, start), prior)
    driven = DrivenChains(move, term, start, rng)
    if method != "emcee":
        return driven
    driven.warm_up(None, threads)
    return ensembles.EnsembleChains(driven, rng, threads)


def _best_move(prior: Prior, function: FunctionLoss | None, start: Start) -> str:
    if not prior.connected:
        return "metropolis"
    if function is None:  # such a loss is only fast on many points at once, which Metropolis alone asks for
        return "metropolis" if prior.dim <= MAX_DENSE else "slice"
    if function.gradient is not None and (prior.dim > _HMC_DIM or not start.bell_shaped):
        return "hmc"
    return "metropolis" if start.fitted and prior.dim <= MAX_TEMPERED_DIM else "slice"
