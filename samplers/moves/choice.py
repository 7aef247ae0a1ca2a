"""The moves by name."""

from samplers.losses.energy import Energy
from samplers.losses.rows import RowLoss
from samplers.moves.base import Move
from samplers.moves.hmc import HMC
from samplers.moves.metropolis import Metropolis
from samplers.moves.mixture import Mixture
from samplers.moves.slice import Slice
from samplers.moves.sparse import SparseMetropolis
from samplers.moves.student import StudentMetropolis
from samplers.moves.surrogate import Surrogate
from samplers.priors.base import Prior

_MAX_JUMPING_DIM = 30
_FEW_ROWS = 4  # for each coordinate. The two moves take equally long at about five


def suits_jumps(prior: Prior) -> bool:
    """Whether independent proposals are worth a trial before the prior's own sweep."""
    return not prior.sparse and prior.dim <= _MAX_JUMPING_DIM


def suits_sweeps(prior: Prior, energy: Energy) -> bool:
    """Whether a population should try the prior's own sweep.

    With few rows for its dimension, a law is far from any bell, and a sweep costs less than a run on a surrogate.
    """
    if prior.needs_sweep:
        return True
    losses = [term.loss for term in energy.terms]
    if suits_jumps(prior) or energy.symmetric or not all(isinstance(loss, RowLoss) for loss in losses):
        return False
    rows = sum(len(loss.table.values) for loss in losses)
    return rows <= _FEW_ROWS * prior.dim and all(loss.loss.has_slope for loss in losses)


def metropolis_for(prior: Prior) -> Metropolis:
    return SparseMetropolis(prior) if prior.sparse else StudentMetropolis(prior)


MOVES = {"metropolis": metropolis_for, "mixture": Mixture, "slice": Slice, "hmc": HMC, "surrogate": Surrogate}


def move_named(name: str, prior: Prior) -> Move:
    return MOVES[name](prior)  # type: ignore[operator]
