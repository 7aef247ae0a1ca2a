"""DCML: continual meta-learning when the environment shifts (Chen, Shui, Han and Marchand 2023)."""

from typing import TYPE_CHECKING

from dcml_bridge.learners import LEARNER_FILES
from ewa import __version__ as __version__
from ewa.lazy import lazy_names

if TYPE_CHECKING:
    from dcml_bridge.learners.gibbs import GibbsLearner
    from dcml_bridge.learners.network import TorchLearner
    from dcml_bridge.learners.rlm import RLMLearner
    from dcml_bridge.learners.sgd import SGDLearner
    from dcml_bridge.learners.sgld import SGLDLearner
    from dcml_bridge.meta.dcml import DCML, load
    from dcml_bridge.meta.poster.bocpd import BOCPD
    from dcml_bridge.meta.poster.detectors import Boundaries, Window

__all__ = [
    "BOCPD",
    "DCML",
    "Boundaries",
    "GibbsLearner",
    "RLMLearner",
    "SGDLearner",
    "SGLDLearner",
    "TorchLearner",
    "Window",
    "load",
]

_HOMES = {
    "BOCPD": "meta.poster.bocpd",
    "Boundaries": "meta.poster.detectors",
    "DCML": "meta.dcml",
    "Window": "meta.poster.detectors",
    "load": "meta.dcml",
    **{name: f"learners.{file}" for name, file in LEARNER_FILES.items()},
}
__getattr__ = lazy_names(__name__, _HOMES, ("theory",))


def __dir__() -> list[str]:
    return __all__
