"""DCML: continual meta-learning when the environment shifts (Chen, Shui, Han and Marchand 2023)."""

from typing import TYPE_CHECKING

from ewa.lazy import lazy_names

if TYPE_CHECKING:
    from dcml_bridge.learners.descent import SGDLearner, SGLDLearner
    from dcml_bridge.learners.gibbs import GibbsLearner
    from dcml_bridge.learners.rlm import RLMLearner
    from dcml_bridge.meta.dcml import DCML
    from dcml_bridge.meta.detectors import BOCPD, Boundaries, Window
    from dcml_bridge.storage import load

__all__ = ["BOCPD", "DCML", "Boundaries", "GibbsLearner", "RLMLearner", "SGDLearner", "SGLDLearner", "Window", "load"]

_HOMES = {
    "BOCPD": "meta.detectors",
    "Boundaries": "meta.detectors",
    "DCML": "meta.dcml",
    "GibbsLearner": "learners.gibbs",
    "RLMLearner": "learners.rlm",
    "SGDLearner": "learners.descent",
    "SGLDLearner": "learners.descent",
    "Window": "meta.detectors",
    "load": "storage",
}
__getattr__ = lazy_names(__name__, _HOMES, ("theory",))


def __dir__() -> list[str]:
    return __all__
