"""Which back end serves a method, a prior and a loss."""

from typing import Any

import numpy as np

from samplers.checks import as_choice
from samplers.kernels.random import new_stream
from samplers.losses.conjugate import conjugate_law, gram_form
from samplers.losses.energy import Energy, Term, as_function
from samplers.mcmc import ensembles
from samplers.mcmc.chains import Chains
from samplers.mcmc.driven import DrivenChains
from samplers.mcmc.exact import ExactChains
from samplers.mcmc.starts import MAX_TEMPERED_DIM, Start, checked_init, find_start
from samplers.mcmc.swept import SweptChains
from samplers.mcmc.switching import gradient_is_quicker
from samplers.mcmc.truncated import TruncatedChains
from samplers.moves.approximation import can_approximate
from samplers.moves.base import check_connected
from samplers.moves.choice import MOVES, move_named
from samplers.moves.shape import MAX_DENSE, fit_shape
from samplers.moves.surrogate import Surrogate
from samplers.moves.sweep import rows_to_sweep
from samplers.priors.base import Prior

METHODS = ("auto", *MOVES, "sweep", "emcee")
_HMC_DIM = 30  # beyond it, jumps from a fitted shape are accepted too rarely to beat a gradient


def make_chains(
    prior: Prior, term: Term, method: str, chains: int, init: Any, rng: np.random.Generator, threads: int
) -> Chains:
    """Chains at their starts, for the caller to warm up."""
    method = as_choice("method", method, METHODS)
    given = None if init is None else checked_init(prior, init, chains, rng)
    law = conjugate_law(prior, Energy(term)) if method == "auto" else None
    if law is not None:
        return ExactChains(prior, term, law, chains, rng)
    quadratic = gram_form(prior, Energy(term)) if method in ("auto", "slice") and prior.uniform else None
    if quadratic is not None and quadratic.is_convex():
        return TruncatedChains(prior, Term(quadratic, 1.0, term.symmetric), chains, given and given.points, rng)
    if method in MOVES:
        move_named(method, prior).check(as_function(term.loss))
    if method == "emcee":
        check_connected(method, prior)
        if prior.dim > ensembles.MAX_DIM:
            raise ValueError(f"method='emcee' does not mix above {ensembles.MAX_DIM} dimensions: use 'auto'")
    wants_sweeps = method == "sweep" or (method == "auto" and prior.needs_sweep)
    rows = rows_to_sweep(prior, Energy(term)) if wants_sweeps else None
    if method == "sweep" and rows is None:
        raise ValueError(
            "method='sweep' needs a built-in prior, and a compiled EmpiricalRisk or a QuadraticLoss that is a sum "
            "of squares"
        )
    start = find_start(prior, term, chains, given, rng, threads, swept=rows is not None)
    # Only a sweep goes on looking for a coefficient's far mode.
    if rows is not None and (method == "sweep" or prior.hides_mass or start.jumps is None or not start.jumps.suffice):
        return SweptChains(prior, term, rows, start.points, chains, rng)
    if method == "auto" and (given is None or start.fitted):
        by_surrogate = _try_surrogate(prior, term, start, chains, rng, threads)
        if by_surrogate is not None:
            return by_surrogate
    move = move_named(method if method in MOVES else _best_move(prior, term, start), prior)
    move.refit(Energy(term), start.sample, start.shape, new_stream(rng))
    driven = DrivenChains(move, term, start, chains, rng, may_switch=method == "auto")
    if method != "emcee":
        return driven
    driven.tuned = False
    driven.warm_up(None, threads)
    return ensembles.EnsembleChains(driven, rng, threads)


def _try_surrogate(
    prior: Prior, term: Term, start: Start, chains: int, rng: np.random.Generator, threads: int
) -> Chains | None:
    """Chains of the surrogate move, unless jumps or a gradient do better, or the energy is far from any quadratic."""
    if not can_approximate(prior, Energy(term)) or (start.jumps is not None and start.jumps.suffice):
        return None
    shape = start.shape
    if not start.fitted:
        weights = np.full(len(start.points), 1 / len(start.points))
        shape = fit_shape(prior, start.points, weights, len(weights), False, shape, new_stream(rng))
    move = Surrogate(prior)
    move.refit(Energy(term), start.sample, shape, new_stream(rng))
    if not move.is_close or gradient_is_quicker(move.first_step(), term):
        return None
    return DrivenChains(move, term, start._replace(shape=shape), chains, rng, may_switch=True)


def _best_move(prior: Prior, term: Term, start: Start) -> str:
    if not prior.connected or (start.jumps is not None and start.jumps.suffice):
        return "metropolis"
    function = as_function(term.loss)
    if function is None:  # such a loss is only fast on many points at once, which Metropolis alone asks for
        return "metropolis" if prior.dim <= MAX_DENSE else "slice"
    if function.gradient is not None and prior.differentiable and (prior.dim > _HMC_DIM or not start.bell_shaped):
        return "hmc"
    return "metropolis" if start.fitted and prior.dim <= MAX_TEMPERED_DIM else "slice"
