"""The three rules as a saved model holds them: each field is declared once, with its shape."""

import math
from typing import Any

import numpy as np

from dcml_bridge.meta.default import environment as default_environment
from dcml_bridge.meta.default import memory as default_memory
from dcml_bridge.meta.default.rule import DefaultRule
from dcml_bridge.meta.general import environment as general_environment
from dcml_bridge.meta.general import memory as general_memory
from dcml_bridge.meta.general.rule import GeneralRule
from dcml_bridge.meta.general.strength import Strengths
from dcml_bridge.meta.poster.bocpd import BOCPDState, Overall, Runs
from dcml_bridge.meta.poster.detection import BUILT_IN, Detection, is_built_in
from dcml_bridge.meta.poster.rule import PosterRule
from dcml_bridge.meta.steps import Rule, as_capacity
from samplers.storage.fields import (
    ANY,
    COUNT,
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    Array,
    Converted,
    Field,
    Group,
    Items,
    Lengths,
    OrNone,
    Record,
)
from samplers.storage.own_parts import OwnParts

Shape = list[int] | None  # of phi. A rule has none before its first task, unless phi was given

_KINDS = {DefaultRule: "default", GeneralRule: "general", PosterRule: "poster"}
_CAPACITY = Converted(ANY, int, as_capacity)
_NOTHING = Converted(ANY, lambda value: None, lambda saved: None)

_DEFAULT_ENVIRONMENT = Record(
    default_environment.Environment,
    phi=Array("features", "outputs"),
    phi_variance=Array("spreads"),
    log_weights=Array("spreads").saved_as("spread_log_weights"),
    misfit=Array("spreads"),
    values=NUMBER,
    tasks=COUNT,
    first_task=COUNT,
    log_bayes_factor=NUMBER,
    offset=OrNone(Array("features", "outputs")),
)
_DEFAULT_MEMORY = Record(
    default_memory.Memory,
    spreads=Array("spreads"),
    spread_counts=Array("spreads"),
    blank=_DEFAULT_ENVIRONMENT,
    hypotheses=Items(_DEFAULT_ENVIRONMENT, "hypotheses", tuple),
    probabilities=Array("hypotheses"),
    remembered=Items(_DEFAULT_ENVIRONMENT, kind=tuple),
    transition_counts=Array(default_memory.AGES, default_memory.TRANSITIONS),
)
_STRENGTHS = Record(Strengths, to_predict=POSITIVE, to_fit=POSITIVE, trials=COUNT, mean_square=NOT_NEGATIVE)
_BOCPD_STATE = Record(
    BOCPDState,
    runs=Record(
        Runs,
        starts=Array("runs", dtype=np.int64),
        log_weights=Array("runs"),
        means=Array("runs", "weights"),
        counts=Array("runs"),
        scatters=Array("runs"),
    ).inline(),
    overall=Record(
        Overall,
        last_weights=Array("weights"),
        mean=Array("weights").saved_as("overall_mean"),
        spread=NUMBER.saved_as("overall_spread"),
        log_variance=NUMBER,
    ).inline(),
    last_change=COUNT,
)


def write_rule(rule: Rule, parts: OwnParts) -> dict[str, Any]:
    kind = _KINDS[type(rule)]
    shape = None if rule.phi is None else list(rule.phi.shape)
    return {"kind": kind, "shape": shape} | _RULES[kind](shape, parts).write(rule)


def read_rule(saved: dict[str, Any], parts: OwnParts) -> Rule:
    shape = saved["shape"]
    lengths = {"weights": 0}
    if shape is not None:
        lengths = {"weights": math.prod(shape), "features": shape[0], "outputs": math.prod(shape[1:])}
    return _RULES[saved["kind"]](shape, parts).read(saved, lengths)


def _phi(shape: Shape) -> Field:
    return _NOTHING if shape is None else Array(*shape)


def _default_rule(shape: Shape, parts: OwnParts) -> Record:
    memory = _NOTHING if shape is None else _DEFAULT_MEMORY
    return Record(DefaultRule, phi=_phi(shape), beta=OrNone(NOT_NEGATIVE), capacity=_CAPACITY, memory=memory)


def _general_rule(shape: Shape, parts: OwnParts) -> Record:
    environment = Record(
        general_environment.Environment,
        phi=_phi(shape),
        strengths=_STRENGTHS,
        tasks=COUNT,
        wins=COUNT,
        last_task=COUNT,
        usual=NUMBER,
        variance=POSITIVE,
        credit=NUMBER,
        is_candidate=FLAG.saved_as("is_apprentice"),
        probability=NOT_NEGATIVE.saved_as("belief"),
    )
    environments = Items(environment, 0 if shape is None else None, tuple)
    return Record(
        GeneralRule,
        phi=_phi(shape),
        beta=OrNone(NOT_NEGATIVE),
        capacity=_CAPACITY,
        memory=Record(general_memory.Memory, environments=environments, change=NOT_NEGATIVE),
        blank_strengths=_NOTHING if shape is None else _STRENGTHS,
    )


def _poster_rule(shape: Shape, parts: OwnParts) -> Record:
    return Record(
        PosterRule,
        phi=_phi(shape),
        beta=OrNone(POSITIVE),
        settings=Group(
            lipschitz=POSITIVE, growth=POSITIVE, diameter=POSITIVE, rho=POSITIVE, eps0=POSITIVE, gamma0=OrNone(POSITIVE)
        ),
        tasks_in_slot=COUNT,
        detection=_DetectionField(parts),
    )


_RULES = {"default": _default_rule, "general": _general_rule, "poster": _poster_rule}


class _DetectionField(Field):
    """A detector with its state. That of the user may keep any state, and may run a `BOCPD` on other numbers."""

    def __init__(self, parts: OwnParts) -> None:
        self._parts = parts

    def write(self, value: Detection) -> dict[str, Any]:
        if value.detector is None:
            detector = None
        elif is_built_in(value.detector):
            detector = {"kind": value.detector.saved_as, "settings": value.detector.saved_settings()}
        else:
            detector = self._parts.refer("detector", value.detector)
        return {"detector": detector, "state": _tagged(value.state)}

    def read(self, saved: Any, lengths: Lengths) -> Detection:
        detector = saved["detector"]
        if detector is None:
            return Detection(None)
        if "own" in detector:
            return Detection(self._parts.find(detector), _untagged(saved["state"], lengths={}))
        return Detection(BUILT_IN[detector["kind"]](**detector["settings"]), _untagged(saved["state"], lengths))


def _tagged(state: Any) -> Any:
    """Any detector's state as a plain one, in which each dict has one key that says what it stands for."""
    if isinstance(state, BOCPDState):
        return {"bocpd": _BOCPD_STATE.write(state)}
    if isinstance(state, dict):
        return {"dict": [[_tagged(key), _tagged(value)] for key, value in state.items()]}
    if isinstance(state, tuple):
        return {"tuple": [_tagged(item) for item in state]}
    if isinstance(state, list):
        return [_tagged(item) for item in state]
    return state


def _untagged(saved: Any, lengths: Lengths) -> Any:
    if isinstance(saved, list):
        return [_untagged(item, lengths) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if "bocpd" in saved:
        return _BOCPD_STATE.read(saved["bocpd"], dict(lengths))
    if "tuple" in saved:
        return tuple(_untagged(saved["tuple"], lengths))
    return dict(_untagged(saved["dict"], lengths))
