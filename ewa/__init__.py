"""Continual single-index learning: tasks share one index theta, and each has its own curve, y = h_task(theta . x).

Names load on first use, so that the command line starts at once.
"""

from typing import TYPE_CHECKING

from ewa.lazy import lazy_names

if TYPE_CHECKING:
    from ewa.aggregation.aggregator import Aggregator
    from ewa.estimators.classifier import SingleIndexClassifier
    from ewa.estimators.regressor import SingleIndexRegressor
    from ewa.lifelong.ewall import EWALL
    from ewa.links.ball import BallEWA
    from ewa.links.dictionaries import Chebyshev, Fourier
    from ewa.links.recursive import GaussianEWA, OnlineGradient
    from ewa.simulation import simulate
    from ewa.storage.models import load

__all__ = [
    "EWALL",
    "Aggregator",
    "BallEWA",
    "Chebyshev",
    "Fourier",
    "GaussianEWA",
    "OnlineGradient",
    "SingleIndexClassifier",
    "SingleIndexRegressor",
    "load",
    "simulate",
]

_HOMES = {
    "Aggregator": "aggregation.aggregator",
    "BallEWA": "links.ball",
    "Chebyshev": "links.dictionaries",
    "EWALL": "lifelong.ewall",
    "Fourier": "links.dictionaries",
    "GaussianEWA": "links.recursive",
    "OnlineGradient": "links.recursive",
    "SingleIndexClassifier": "estimators.classifier",
    "SingleIndexRegressor": "estimators.regressor",
    "load": "storage.models",
    "simulate": "simulation",
}

__getattr__ = lazy_names(__name__, _HOMES, ("plots", "theory"))


def __dir__() -> list[str]:
    return __all__
