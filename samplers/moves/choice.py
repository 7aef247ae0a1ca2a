"""The moves by name."""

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


def suits_jumps(prior: Prior) -> bool:
    """Whether independent proposals are worth a trial before the prior's own sweep."""
    return not prior.sparse and prior.dim <= _MAX_JUMPING_DIM


def metropolis_for(prior: Prior) -> Metropolis:
    return SparseMetropolis(prior) if prior.sparse else StudentMetropolis(prior)


MOVES = {"metropolis": metropolis_for, "mixture": Mixture, "slice": Slice, "hmc": HMC, "surrogate": Surrogate}


def move_named(name: str, prior: Prior) -> Move:
    return MOVES[name](prior)  # type: ignore[operator]
