"""Opening a saved model."""

from functools import partial
from pathlib import Path
from typing import Any

from ewa.estimators.classifier import SingleIndexClassifier
from ewa.estimators.regressor import SingleIndexRegressor
from ewa.one_vs_rest import OneVsRest
from ewa.paper.ewall import EWALL
from ewa.storage.older import read_older
from samplers.storage.archive import read_model
from samplers.storage.own_parts import OwnParts


def load(
    path: str | Path, *, loss: Any = None, dictionary: Any = None, within_task: Any = None, client: Any = None
) -> Any:
    """Open a saved estimator or `EWALL`. It goes on with the same bits as if it had never been saved.

    Your own `loss`, `dictionary` or `within_task` learner is not stored: give it again. Nor is a Dask `client`.
    """
    parts = OwnParts(loss=loss, dictionary=dictionary, within_task=within_task)
    builders: dict[str, Any] = {
        "EWALL": partial(EWALL.from_state, parts=parts, client=client),
        "OneVsRest": partial(OneVsRest.from_state, kind=SingleIndexClassifier, client=client),
        "SingleIndexClassifier": partial(SingleIndexClassifier.from_state, client=client),
        "SingleIndexRegressor": partial(SingleIndexRegressor.from_state, client=client),
    }
    return read_model(path, builders, read_older)
