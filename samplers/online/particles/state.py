"""What the compiled round works on. Each array of `Learners` has a first axis over the learners."""

from typing import NamedTuple

import numpy as np

from samplers._numba.jit import inline
from samplers.online.particles.pilots import calls_for_search

MOST_STAGES = 32  # of one compiled round. Each narrows the law some fourfold; a longer way goes to the general loop
LEAST_ESS = 0.42  # of the particles. Mirrored draws make a mean as exact here as independent ones would at a half
MOST_STALENESS = 0.3  # beyond which particles are renewed even if their weights hold
_FIRST_ROUNDS = 10  # within which a law is taken to have no far mode

GENERAL_LOOP, FRESH_DRAWS, PCN_STEPS = range(3)  # what last renewed the particles
LEVEL, ESS, MOVES = range(3)  # the columns of a learner's stages

NUMBERS = np.dtype(
    [
        ("log_evidence", np.float64),
        ("staleness", np.float64),  # see `staleness_after`
        ("step", np.float64),  # of the last Metropolis moves
        ("last_move", np.int64),  # GENERAL_LOOP, FRESH_DRAWS or PCN_STEPS
        ("stage_count", np.int64),  # of the last round
        ("unmixed", np.int64),  # stages so far that ran out of moves
    ],
    align=True,
)


class Learners(NamedTuple):
    """Particles lie in blocks, (blocks, dim, LANES). Those past the count fill the last blocks, and have no weight."""

    numbers: np.ndarray  # one record of NUMBERS for each learner
    points: np.ndarray
    offsets: np.ndarray  # this and the frame are the points again, as `Points` describes
    frame: np.ndarray
    energy: np.ndarray
    weights: np.ndarray  # float32, with a sum of 1
    tuning: np.ndarray  # of the prior's free map
    factor: np.ndarray  # of the last fitted Student-t's scale, in free coordinates
    stream: np.ndarray  # for renewals. Draws have their own, so that they disturb no update
    stages: np.ndarray  # (MOST_STAGES, 3)
    pilots: np.ndarray  # blocks, or none if the law is known to be log-concave
    record: np.ndarray  # of the pilots


class Model(NamedTuple):
    """What the learners share. The loss and the prior are kernels called by address, so one round serves all."""

    particles: int
    replay: int  # a kernel of (loss_parameters, rows, scale, points, out), or 0 if only Python knows the loss
    loss_parameters: np.ndarray
    long_replay: int  # the rows from which a replay goes through Python, for its threads and for Ctrl-C
    to_points: int  # the kernels of the prior's `FreeMap`
    to_free: int
    prior_parameters: np.ndarray
    renew: int  # `renewal.temper`, or 0 if the general loop makes every renewal
    good_ess: float  # from which fresh draws replace the particles
    max_moves: int  # in a stage; 0 if the user set no limit
    has_far_modes: bool
    replay_in_python: int  # these three are Python functions, for `call_python`
    general_round: int
    signal_check: int


class Workspace(NamedTuple):
    """One thread's workspace."""

    losses: np.ndarray  # of the new rows, at each particle
    weights: np.ndarray
    record: np.ndarray


class State(NamedTuple):
    """As `online/carrier.py` describes it."""

    ledger: np.ndarray
    draw_streams: np.ndarray
    learners: Learners
    model: Model
    workspace: Workspace


def staleness_after(staleness: float, kept: float, rounds: int, has_far_modes: bool) -> float:
    """How far the weights alone can no longer be trusted, from 0 just after a renewal towards 1.

    They cannot show mass where no particle is. A law that forgets widens into such places, by the share that it drops.
    Under a heavy-tailed or sparse prior a far mode can also appear at any time, and only moves find it. The staleness
    then reaches its limit whenever the rounds have grown by a fifth.
    """
    ageing = ((rounds + _FIRST_ROUNDS) / (rounds + _FIRST_ROUNDS + 1)) ** 2 if has_far_modes else 1.0
    return 1.0 - (1.0 - staleness) * min(kept, 1.0) * ageing


compiled_staleness_after = inline(staleness_after)


@inline
def needs_search(learners: Learners, workspace: Workspace, k: int, kept: float, log_evidence: float) -> bool:
    """Whether the pilots, whose new energies are in the workspace's record, call for a search after this round."""
    return learners.pilots.shape[1] > 0 and calls_for_search(
        learners.record[k], workspace.record, min(kept, 1.0), log_evidence
    )
