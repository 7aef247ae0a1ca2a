"""Opening a saved model."""

from functools import partial
from pathlib import Path
from typing import Any

from ewa.estimators.classifier import SingleIndexClassifier
from ewa.estimators.regressor import SingleIndexRegressor
from ewa.paper.ewall import EWALL
from ewa.paper.representations import Representation
from ewa.storage.older import OLDER_KINDS, read_older
from samplers.storage.archive import read_model
from samplers.storage.own_parts import OwnParts


def load(
    path: str | Path,
    *,
    loss: Any = None,
    dictionary: Any = None,
    within_task: Any = None,
    representation: Any = None,
    prior: Any = None,
    client: Any = None,
) -> Any:
    """Open a saved estimator or `EWALL`. On the same machine it goes on with the same bits as if never saved.

    A file does not store your own functions and learners, nor a Dask client, so give them again.

    Parameters
    ----------
    path : str or Path
        The file that `save` or `ewa run` wrote.
    loss : callable, optional
        Your own loss, if the `EWALL` had one.
    dictionary : callable or list of callables, optional
        Your own dictionary, if the `EWALL` had one.
    within_task : optional
        Your own within-task learner, if the `EWALL` had one.
    representation : FeatureMap, optional
        Your own feature map, if the `EWALL` had one.
    prior : Prior, optional
        The prior, if the `EWALL` had a `CustomPrior` or a `Product` with one.
    client : dask.distributed.Client, optional
        The client that the model is to use.

    Returns
    -------
    SingleIndexRegressor, SingleIndexClassifier or EWALL
        The model.

    Examples
    --------
    >>> import ewa, samplers, tempfile
    >>> links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1.0, zeta=5.0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ewa.EWALL(samplers.L1Sphere(3), links, eta=10.0, rng=0).save(f"{folder}/model.ewa")
    ...     load(f"{folder}/model.ewa").eta
    10.0
    """
    if not isinstance(representation, Representation | None):
        raise TypeError(f"representation must be the FeatureMap(f) that the model used, not {representation!r}")
    parts = OwnParts(
        loss=loss, dictionary=dictionary, within_task=within_task, representation=representation, prior=prior
    )
    builders: dict[str, Any] = {
        "EWALL": partial(EWALL.from_state, parts=parts, client=client),
        "SingleIndexClassifier": partial(SingleIndexClassifier.from_saved, client=client),
        "SingleIndexRegressor": partial(SingleIndexRegressor.from_saved, client=client),
    }
    return read_model(path, builders, read_older, OLDER_KINDS)
