"""What learning a task returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class TaskResult:
    """What learning some rows returns. The arrays run over the rows as they were given.

    Attributes
    ----------
    predictions : array of shape (n,), or (n, classes) for more than two
        Each made before its y. It is NaN for a row that the model had already.
    loss : float
        Their mean loss, over the rows that were learned.
    intervals : array of shape (n, 2)
        A regressor's 90% intervals.
    set_aside : array
        The positions of the rows that a regressor took for outliers.
    status : array of shape (n,)
        From an estimator: "new", "replaced", "unchanged", "too old", "no weight" or "no y".
    rows : array of shape (n,)
        From an estimator: each row's number among all rows learned, or -1 if this call did not learn it.
    earlier_y : array of shape (n,)
        From an estimator: the y of the row that each one replaced, or NaN. A class is its position in `classes_`.
    """

    predictions: np.ndarray
    loss: float
    intervals: np.ndarray | None = None
    set_aside: np.ndarray | None = None
    status: np.ndarray | None = None
    rows: np.ndarray | None = None
    earlier_y: np.ndarray | None = None


def row_losses(predictions: np.ndarray, y: np.ndarray, log_loss: bool) -> np.ndarray:
    """Squared errors, or the log losses of probabilities against a 0/1 target."""
    if not log_loss:
        return (predictions - y) ** 2
    return -np.log(np.maximum(1 - np.abs(predictions - y), 1e-12))
