"""What `ewa` and `dcml_bridge` build their kernels from: the one door into the rest of this package.

It serves the packages of this distribution, and changes with them. Programs should use the names in `samplers`.
"""

from samplers.checks import MAX_PARTICLES, Seed, as_array, as_choice, as_count, as_generator, as_positive, as_threads
from samplers.kernels.jit import inline, kernel, lean_kernel, specialise
from samplers.kernels.lanes import LANES, LaneArray, Lanes, any_lane, convert, full, scratch, total, view, where
from samplers.kernels.linalg import add_scaled, copy_into, dot
from samplers.kernels.maths import log, maximum, minimum, sigmoid, sin_cos_pi
from samplers.kernels.threads import run_jobs
from samplers.losses.linear import combine, in_blocks
from samplers.losses.pointwise import Formula, as_loss, loss_slope, loss_value
from samplers.priors.laws import Prior, as_prior, prior_from_state, prior_state
from samplers.progress import progress_bar
from samplers.results.cloud import Cloud
from samplers.results.draws import Draws, import_arviz
from samplers.smc.online import restore_smc, smc_losses, smc_particles, smc_state
from samplers.smc.rows import OnlineLinear

__all__ = [
    "LANES",
    "MAX_PARTICLES",
    "Cloud",
    "Draws",
    "Formula",
    "LaneArray",
    "Lanes",
    "OnlineLinear",
    "Prior",
    "Seed",
    "add_scaled",
    "any_lane",
    "as_array",
    "as_choice",
    "as_count",
    "as_generator",
    "as_loss",
    "as_positive",
    "as_prior",
    "as_threads",
    "combine",
    "convert",
    "copy_into",
    "dot",
    "full",
    "import_arviz",
    "in_blocks",
    "inline",
    "kernel",
    "lean_kernel",
    "log",
    "loss_slope",
    "loss_value",
    "maximum",
    "minimum",
    "prior_from_state",
    "prior_state",
    "progress_bar",
    "restore_smc",
    "run_jobs",
    "scratch",
    "sigmoid",
    "sin_cos_pi",
    "smc_losses",
    "smc_particles",
    "smc_state",
    "specialise",
    "total",
    "view",
    "where",
]
