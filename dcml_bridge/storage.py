"""What a `DCML` puts in a file. The format is that of `ewa.storage`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dcml_bridge.learners.base import OwnLearner
from dcml_bridge.learners.descent import SGDLearner, SGLDLearner
from dcml_bridge.learners.gibbs import GibbsLearner
from dcml_bridge.learners.rlm import RLMLearner
from dcml_bridge.meta.dcml import DCML
from dcml_bridge.meta.detectors import BOCPD, Boundaries, Runs, Window
from dcml_bridge.meta.environment import Environment
from dcml_bridge.meta.memory import MemoryRule
from dcml_bridge.meta.poster import PosterRule
from ewa.storage.archive import OwnParts, read_model, write_model
from samplers import Loss

_RECORDS = (BOCPD, Boundaries, Environment, MemoryRule, PosterRule, Runs, Window)
_LEARNERS = {kind.__name__: kind for kind in (GibbsLearner, RLMLearner, SGDLearner, SGLDLearner)}


def save(meta: DCML, path: str | Path) -> None:
    parts, rule = OwnParts(), meta._rule
    if isinstance(rule, PosterRule) and rule.detector is not None and type(rule.detector) not in _RECORDS:
        rule = replace(rule, detector=parts.refer("detector", rule.detector))
    state = {"base": _learner_state(meta._learner, parts), "rule": rule, "counts": [meta._seed, meta.tasks_seen]}
    write_model(path, "DCML", state, _RECORDS)


def load(path: str | Path, *, base: Any = None, loss: Any = None, gradient: Any = None, detector: Any = None) -> DCML:
    """Open a saved `DCML`. It goes on with the same bits as if it had never been saved.

    Your own `base` learner, `loss`, `gradient` or `detector` is not stored: give it again.
    """
    parts = OwnParts(base=base, loss=loss, gradient=gradient, detector=detector)
    return read_model(path, {"DCML": partial(_build, parts, isinstance(loss, Loss))}, _RECORDS)


def _learner_state(learner: Any, parts: OwnParts) -> dict[str, Any]:
    if isinstance(learner, OwnLearner):
        return parts.refer("base", learner.source)
    loss, settings = learner._loss.pointwise, {name: value for name, value in vars(learner).items() if name[0] != "_"}
    own = loss is not None and loss.formula is None
    return {
        "kind": type(learner).__name__,
        "settings": settings | {"classes": learner._loss.classes},
        "loss": parts.refer("loss", loss._function) if own else [loss.name, loss.parameter] if loss else "softmax",
        "gradient": parts.refer("gradient", loss._derivative) if own and loss._derivative else None,
    }


def _build(parts: OwnParts, loss_has_gradient: bool, state: dict[str, Any]) -> DCML:
    saved, rule = state["base"], state["rule"]
    if "own" in saved:
        base = parts.find(saved)
    else:
        loss = saved["loss"]
        loss = parts.find(loss) if isinstance(loss, dict) else Loss(*loss) if isinstance(loss, list) else loss
        gradient = parts.find(saved["gradient"]) if saved["gradient"] and not loss_has_gradient else None
        base = _LEARNERS[saved["kind"]](loss, gradient=gradient, **saved["settings"])
    meta = DCML(base, rng=0)
    own_detector = isinstance(getattr(rule, "detector", None), dict)
    meta._rule = replace(rule, detector=parts.find(rule.detector)) if own_detector else rule
    meta._seed, meta.tasks_seen = state["counts"]
    return meta
