"""Continual single-index learning: tasks share one index theta, and each has its own curve, y = h_task(theta . x).

Names load on first use, so that the command line starts at once.
"""

from typing import TYPE_CHECKING

from ewa.lazy import lazy_names

if TYPE_CHECKING:
    from ewa.aggregation.aggregator import Aggregator
    from ewa.aggregation.hedge import Hedge
    from ewa.estimators.backtesting import backtest
    from ewa.estimators.classifier import SingleIndexClassifier
    from ewa.estimators.regressor import SingleIndexRegressor
    from ewa.loading import load
    from ewa.paper.ball import BallEWA
    from ewa.paper.dictionaries import Chebyshev, Fourier
    from ewa.paper.ewall import EWALL
    from ewa.paper.gaussian import GaussianEWA
    from ewa.paper.gradient import OnlineGradient
    from ewa.paper.representations import FeatureMap, Indices
    from ewa.simulation import simulate

__version__ = "0.4.0"  # samplers states it too, so that `ewa --version` need not load Numba

__all__ = [
    "EWALL",
    "Aggregator",
    "BallEWA",
    "Chebyshev",
    "FeatureMap",
    "Fourier",
    "GaussianEWA",
    "Hedge",
    "Indices",
    "OnlineGradient",
    "SingleIndexClassifier",
    "SingleIndexRegressor",
    "backtest",
    "load",
    "simulate",
]

_HOMES = {
    "Aggregator": "aggregation.aggregator",
    "BallEWA": "paper.ball",
    "Chebyshev": "paper.dictionaries",
    "EWALL": "paper.ewall",
    "FeatureMap": "paper.representations",
    "Indices": "paper.representations",
    "Fourier": "paper.dictionaries",
    "GaussianEWA": "paper.gaussian",
    "Hedge": "aggregation.hedge",
    "OnlineGradient": "paper.gradient",
    "SingleIndexClassifier": "estimators.classifier",
    "SingleIndexRegressor": "estimators.regressor",
    "backtest": "estimators.backtesting",
    "load": "loading",
    "simulate": "simulation",
}

__getattr__ = lazy_names(__name__, _HOMES, ("plots", "theory"))


def __dir__() -> list[str]:
    return __all__
