"""What `ewa` and `dcml_bridge` build their kernels from: the one door into the rest of this package.

It serves the packages of this distribution, and changes with them. Programs should use the names in `samplers`.
"""

# ruff: noqa: F401

from samplers._numba.jit import (
    allocating,
    array_function,
    dispatched,
    implements,
    inline,
    kernel,
    lean_kernel,
    specialise,
    subroutine,
)
from samplers._numba.lanes import (
    LANES,
    LaneArray,
    Lanes,
    any_lane,
    convert,
    full,
    nearest_integer,
    polynomial,
    reinterpret,
    scratch,
    total,
    view,
    where,
)
from samplers._numba.maths import exp, interpolating_series, log, maximum, minimum, sigmoid, sin_cos_pi
from samplers._numba.native import on_first_compilation
from samplers.checks import (
    MAX_PARTICLES,
    Seed,
    as_array,
    as_choice,
    as_count,
    as_discount,
    as_generator,
    as_positive,
    as_positive_array,
    as_threads,
)
from samplers.cluster import NoWorker, gather, ready_workers
from samplers.growing import Growing
from samplers.kernels.blocks import aligned_empty, combine, fill_block, in_blocks, out_of_blocks
from samplers.kernels.linalg import add_scaled, copy_into, dot
from samplers.losses.built_in import BUILT_IN, Formula
from samplers.losses.energy import Energy, Term
from samplers.losses.formulas import loss_slope, loss_value
from samplers.losses.pointwise import as_loss
from samplers.losses.rows import RowLoss
from samplers.losses.scorer import NO_SCORER, Scorer, score, scorer_of
from samplers.losses.table import NEGLIGIBLE, fits_in_weights
from samplers.missing import as_floats, is_missing, unmasked
from samplers.moves.fit import Preconditioner
from samplers.online.carrier import Stream
from samplers.online.engine import Engine
from samplers.online.particles.pilots import RECORD_ROWS, pilot_count
from samplers.online.particles.rounds import SMALLEST_WEIGHT, fill_from_rows
from samplers.online.particles.tracker import Pilots, Tracker
from samplers.online.settings import Settings
from samplers.posterior import posterior_of
from samplers.priors.base import Prior, as_prior
from samplers.progress import progress_bar
from samplers.results.arviz import as_inference_data, import_arviz
from samplers.results.cloud import Cloud
from samplers.results.labels import Labels
from samplers.smc.change import Effort
from samplers.smc.expanded import Expanded
from samplers.smc.population import Population
from samplers.smc.saving import PARTICLES, read_particles
