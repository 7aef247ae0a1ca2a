"""What learning a task returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class TaskResult:
    """The task's `predictions`, each made before its y, and `loss`, their mean loss."""

    predictions: np.ndarray
    loss: float
