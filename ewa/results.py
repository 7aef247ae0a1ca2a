"""What learning a task returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class TaskResult:
    """The rows' `predictions`, each made before its y, and `loss`, their mean loss.

    A regressor also gives the ends (n, 2) of its 90% `intervals`, and the positions of the rows that it
    `set_aside` as outliers. An estimator gives each row's `status`, which is "new", "replaced", "unchanged" or "no y",
    and its number among all `rows` learned, or -1 if this call did not learn it. An unchanged row has no prediction.
    """

    predictions: np.ndarray
    loss: float
    intervals: np.ndarray | None = None
    set_aside: np.ndarray | None = None
    status: np.ndarray | None = None
    rows: np.ndarray | None = None


def row_losses(predictions: np.ndarray, y: np.ndarray, log_loss: bool) -> np.ndarray:
    """Squared errors, or the log losses of probabilities against a 0/1 target."""
    if not log_loss:
        return (predictions - y) ** 2
    return -np.log(np.maximum(1 - np.abs(predictions - y), 1e-12))
