"""What the sites' kernels work on. Every vector is padded with zeros to a whole number of lanes."""

from typing import Any, NamedTuple

import numpy as np

from samplers._numba.jit import inline
from samplers._numba.pointers import borrowed
from samplers.losses.scorer import Scorer
from samplers.online.past import tables_of

# The variance, in nats, that may be missed along one direction without a chain: by one row's site, or at the walls.
# A skewness of 0.25 is as much.
NEGLIGIBLE_ALONG_ONE = 0.01

NUMBERS = np.dtype(
    [
        ("rounding", np.float64),  # the factor by which forgetting has swollen the Gaussian's rounding errors
        # The pass in which old rows' sites are fitted again, a few in each round.
        ("cursor", np.int64),  # the next row, counting those that were dropped
        ("pace", np.float64),  # refits a round
        ("debt", np.float64),  # refits that are due
        ("rough_rows", np.int64),  # 2 if this pass has met a row that alone needs the chain, and 1 if only the last has
        ("missed", np.float64),  # the variance, under the Gaussian, of what the rows' sites miss of the energy
        # A ball's norm has a price, which the coordinates' sites pay, and a site of its own along NORM_DIRECTION.
        ("norm_price", np.float64),
        ("norm_centre", np.float64),
        ("norm_curvature", np.float64),
        ("wall_effect", np.float64),  # what the sites of a ball, a box or a simplex add to the energy, as a variance
        # The last row's loss at one prediction, which shows whether the user's function has changed since.
        ("witness_prediction", np.float64),
        ("witness_y", np.float64),
        ("witness_loss", np.float64),
        # The chain. No update reads these.
        ("news", np.float64),  # how far the Gaussian has moved since the last draw, in variances
        ("steps", np.float64),  # of a trajectory
        ("correlation", np.float64),  # between a trajectory's two ends
        ("trajectories", np.int64),  # since the law last changed
    ]
)

# A learner's vectors. Its Gaussian is that of MEAN + root @ z, where z is standard normal, or *white*.
(
    MEAN,
    CHAIN,  # its white coordinates, which move with the Gaussian
    ANCHOR,  # those of the last draw, which stays where it is and so inside the prior
    PASS_START,  # those of the mean when the present pass began
    PRIOR_CENTRE,  # this and the next two are each coordinate's site
    PRIOR_CURVATURE,
    PRIOR_SLOPE,
    NORM_DIRECTION,
    MISSED_AT_PROBES,  # sums over the present pass, at each probe: of what the sites miss, and of their changes
    MOVED_AT_PROBES,
) = range(10)
VECTORS = 10

# A row's notes. Its site is weight * (CURVATURE * (u - CENTRE)^2 / 2 + SLOPE * (u - CENTRE)) in its prediction u.
# A *cliff* is a row whose loss bends far more sharply than the law is wide. It has the slope PLATEAU where the law
# lies, and WIDTH is its prediction's standard deviation. Any other row has the WIDTH 0.
CENTRE, CURVATURE, SLOPE, PLATEAU, WIDTH = range(5)
SITE_COLUMNS = 5
BACKUP, BACKED_UP_IN = SITE_COLUMNS, 2 * SITE_COLUMNS  # the site as it was when a call began, and that call's number
NOTE_COLUMNS = 2 * SITE_COLUMNS + 1

# The prior, as vectors. Its energy within the walls is the sum of PRECISION * (x - FIRST_MEAN)^2 / 2 - POWER * log(x).
(
    FIRST_MEAN,
    FIRST_SPREAD,  # of the coordinates' first sites
    PRECISION,
    POWER,
    LOW,
    HIGH,
    NORM_WEIGHTS,  # a ball is sum(NORM_WEIGHTS * |x|) <= 1, or the same with x^2
    IDLE_DIRECTION,  # the white direction that changes no x, since a simplex has one dimension less
) = range(8)
PRIOR_VECTORS = 8
GAUSSIAN, BOX, SIMPLEX, L1_BALL, L2_BALL = range(5)

MODEL = np.dtype(
    [
        ("prior", np.int64),
        ("dim", np.int64),
        ("scorer", np.int64),  # the address of the loss's `Scorer`
        ("is_own_loss", np.int64),
        ("negligible", np.float64),  # the variance, in nats, that all the rows' sites may miss without a chain
        ("draw_correlation", np.float64),  # that the chain leaves between two draws of one law
        ("most_trajectories", np.int64),  # that it spends on that
        ("settle", np.int64),  # the address of `rounds.settle`
        ("call", np.int64),  # the number of the last call that can be undone
        ("signal_check", np.int64),  # for `call_python` while such a call lasts, and otherwise 0
    ]
)

# Rows of the workspace. The last five hold predictions and what the loss makes of them.
DIRECTION, SPARE, POINTS, CLIPPED, TARGETS, VALUES, SLOPES = range(7)
WORK_ROWS = 7
MOST_POINTS = 96  # that the loss is asked about at once


class State(NamedTuple):
    """As `online/carrier.py` describes it."""

    ledger: np.ndarray
    draw_streams: np.ndarray
    numbers: np.ndarray
    memory: np.ndarray  # for each learner: its vectors, its root, and under a box or a simplex its covariance
    model: np.ndarray  # one record
    prior: np.ndarray
    probes: np.ndarray  # (dim, LANES): fixed white points, at which the sites are compared with the losses
    loss_parameters: np.ndarray
    work: np.ndarray


class Law(NamedTuple):
    """One learner's part of the state.

    A kernel adds the three records to `arrays_of`, since Numba cannot return any. A call copies the whole tuple, so a
    helper that takes it for every row is `@inline`, even where it is long.
    """

    entry: Any
    numbers: Any
    model: Any
    dim: int
    table: np.ndarray
    notes: np.ndarray
    vectors: np.ndarray
    root: np.ndarray
    covariance: np.ndarray
    prior: np.ndarray
    probes: np.ndarray
    scorer: Scorer
    direction: np.ndarray  # in white coordinates, of the marginal that was taken last
    spare: np.ndarray
    work: np.ndarray


@inline
def arrays_of(state: State, k: int) -> tuple[Any, ...]:
    state = borrowed(state)
    model = state.model[0]
    memory = state.memory[k]
    dim = model.dim
    width = memory.shape[1]
    table, notes = tables_of(state.ledger[k])
    return (
        dim,
        table,
        notes,
        memory[:VECTORS],
        memory[VECTORS : VECTORS + dim],
        memory[VECTORS + dim :],
        state.prior,
        state.probes,
        Scorer(model.scorer, state.loss_parameters),
        state.work[DIRECTION, :width],
        state.work[SPARE, :width],
        state.work,
    )
