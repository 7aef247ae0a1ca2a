"""What the learners of one engine share."""

from typing import NamedTuple

from samplers.losses.table import TableLoss
from samplers.priors.base import Prior
from samplers.smc.change import Effort


class Settings(NamedTuple):
    prior: Prior
    loss: TableLoss  # any of the right kind. Its rows do not count
    particles: int
    discount: float = 1.0
    effort: Effort = Effort()
    follows_leader: bool = True
