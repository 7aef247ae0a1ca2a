"""SMC particles as a saved model holds them. Whoever saves them also saves the prior and the losses."""

import numpy as np

from samplers._numba.lanes import LANES
from samplers.moves.fit import Preconditioner
from samplers.moves.hmc import Tuning
from samplers.moves.metric import Metric
from samplers.priors.base import Prior
from samplers.smc.tempering import Particles
from samplers.storage.fields import COUNT, FLAG, NUMBER, Array, Group, OrNone, Record

_GENERATOR_WORDS = 4  # of xoshiro256++, in each lane

_METRIC = Record(Metric, scale=Array("dim"), directions=Array("dim", "directions"), variances=Array("directions"))
_HMC_TUNING = Record(
    Tuning, metric=_METRIC.inline(), step_size=NUMBER, length=NUMBER, jitter=NUMBER, fitted_size=NUMBER, age=COUNT
)
PARTICLES = Record(
    Particles,
    points=Array("particles", "dim"),
    log_weights=Array("particles"),
    energy=OrNone(Array("particles")),  # None is computed when the model is opened
    log_evidence=NUMBER,
    met_forbidden=FLAG,
    stream=Array(_GENERATOR_WORDS, LANES, dtype=np.uint64).saved_as("generator"),
    tuning=Group(
        step=NUMBER,
        preconditioner=Record(
            Preconditioner, tuning=Array("map").saved_as("map"), factor=Array("factor rows", "dim")
        ).inline(),
        hmc=OrNone(_HMC_TUNING),
    ),
)


def read_particles(saved: dict[str, object], prior: Prior) -> Particles:
    particles = PARTICLES.read(saved, {"dim": prior.dim, "map": len(prior.first_tuning())})
    if len(particles.preconditioner.factor) not in (1, prior.dim):
        raise ValueError("the particles' scale matrix is neither diagonal nor square")
    if not np.isclose(np.exp(particles.log_weights).sum(), 1.0):
        raise ValueError("the particles' weights do not sum to 1")
    return particles
