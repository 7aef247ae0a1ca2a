"""When `method="auto"` gives up its first move, and for which."""

import numpy as np

from samplers.losses.energy import Energy, Term, as_function
from samplers.moves.base import Move, Sample
from samplers.moves.cover import covers, has_long_axis_tails, may_be_rough
from samplers.moves.mixture import Mixture, can_mix
from samplers.moves.shape import Shape, folded
from samplers.moves.slice import Slice

_SLOW = 0.1  # an ESS, as a share of the draws, at which they are too few to show the need for several components
_APART = 10.0  # between two modes, in standard deviations of the wider
_LEAST_MODE = 0.02  # of the draws. With the extreme 2% on one side, even a Cauchy tail has no such gap
_SHORT_RUN = 0.25  # a share of the full run on a surrogate, under which its walk is slower than a gradient's path


def gradient_is_quicker(step: float, term: Term) -> bool:
    """Than the surrogate move, at this step."""
    function = as_function(term.loss)
    return step < _SHORT_RUN and function is not None and function.gradient is not None


def better_move(
    move: Move, energy: Energy, sample: Sample, shape: Shape, stream: np.ndarray, *, chains: int, diverged: bool
) -> Move | None:
    """A fitted move that adapts to the local scale, if this one does not cover the law, or crawls between its parts.

    `sample` holds one chain after another.
    """
    prior = move.prior
    if isinstance(move, Mixture) or not may_be_rough(prior, energy) or (move.name == "slice" and not can_mix(prior)):
        return None
    misses_tails = move.name == "metropolis" and can_mix(prior) and has_long_axis_tails(prior, sample, shape, stream)
    slow = sample.effective <= _SLOW * len(sample.points)
    covered = not (diverged or misses_tails) and covers(move, sample, shape, stream)
    if covered and not (slow and can_mix(prior)):
        return None
    if _stay_apart(folded(sample.points, shape.axis).reshape(chains, -1, prior.dim)):
        return None
    better = Mixture(prior) if can_mix(prior) else Slice(prior)
    better.refit(energy, sample, shape, stream)
    one_bell = isinstance(better, Mixture) and better.size == 1
    return None if one_bell and (covered or not (slow or diverged or prior.hides_mass)) else better


def _stay_apart(values: np.ndarray) -> bool:
    """Chains that never left their own modes are left there for the diagnosis to report: there may be more modes."""
    if (np.ptp(values.mean(axis=1), axis=0) > _APART * values.std(axis=1).max(axis=0)).any():
        return True
    return any(map(_one_never_crosses, np.moveaxis(values, 2, 0)))


def _one_never_crosses(coordinate: np.ndarray) -> bool:
    """Whether a gap parts (chains, n) values into two modes, and some chain keeps to one though another may have leapt.

    A few far values are a tail, and no mode.
    """
    ordered = np.sort(coordinate, axis=None)
    below, above = np.split(ordered, [np.diff(ordered).argmax() + 1])
    if min(len(below), len(above)) < _LEAST_MODE * len(ordered):
        return False
    if above[0] - below[-1] <= _APART * max(below.std(), above.std()):
        return False
    is_above = coordinate >= above[0]
    return bool((is_above.all(axis=1) | ~is_above.any(axis=1)).any())
