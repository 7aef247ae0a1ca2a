"""Every move, by the name that `plan.py` gives it."""

from collections.abc import Callable
from typing import Any

from samplers.checks import as_choice
from samplers.moves.base import Move
from samplers.moves.blockwise import Blockwise
from samplers.moves.cross_fitted import CrossFitted
from samplers.moves.ensemble import Ensemble
from samplers.moves.exact import Exact
from samplers.moves.hmc import HMC
from samplers.moves.independence import Independence
from samplers.moves.mixture import Mixture
from samplers.moves.own import OwnMove
from samplers.moves.pcn import PCN
from samplers.moves.slice import Slice
from samplers.moves.sparse import SparseMetropolis
from samplers.moves.surrogate import Surrogate
from samplers.moves.sweep import Sweep
from samplers.moves.target import Target
from samplers.moves.truncated import TruncatedSlice

MOVES: dict[str, Callable[[Target], Move]] = {  # which `method=` takes
    "mixture": Mixture,
    "surrogate": Surrogate,
    "slice": Slice,
    "sweep": Sweep,
    "hmc": HMC,
    "emcee": Ensemble,
}
_CHOSEN_BY_PLAN: dict[str, Callable[[Target], Move]] = {
    "exact": Exact,
    "truncated": TruncatedSlice,
    "independence": Independence,
    "pcn": PCN,
    "cross-fitted": CrossFitted,
    "sparse": SparseMetropolis,
    "blockwise": Blockwise,
}


def new_move(name: str, target: Target, method: Any) -> Move:
    """Raises a ValueError if it does not suit the prior or the loss."""
    return OwnMove(target, method) if name == OwnMove.name else (MOVES | _CHOSEN_BY_PLAN)[name](target)


def as_method(method: Any) -> Any:
    """A name, or a user's own move."""
    if isinstance(method, str):
        return as_choice("method", method, ("auto", "metropolis", *MOVES))
    if isinstance(method, type):
        raise TypeError(f"method must be an instance, such as {method.__name__}(), and not the class itself")
    if not callable(getattr(method, "propose", None)):
        raise TypeError(f"method must be a name, or an object with propose(points, rng), not {method!r}")
    return method
