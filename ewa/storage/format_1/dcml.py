"""The state of a `DCML`, from format 1 to format 2."""

from typing import Any

Saved = dict[str, Any]

_POSTER_SETTINGS = ("lipschitz", "growth", "diameter", "rho", "eps0", "gamma0")


def dcml_state(old: Saved) -> Saved:
    seed, tasks_seen = old["counts"]
    rule = old["rule"]
    migrate_rule = {"MemoryRule": _default_rule, "PosterRule": _poster_rule}[rule["record"]]
    shape = None if rule["phi"] is None else list(rule["phi"].shape)
    return {
        "base": _learner(old["base"]),
        "seed": seed,
        "tasks_seen": tasks_seen,
        "metadata": {},
        "rule": {"shape": shape, "phi": rule["phi"], "beta": rule["beta"], **migrate_rule(rule)},
    }


def _learner(old: Saved) -> Saved:
    if "own" in old:
        return old
    settings = {name: value for name, value in old["settings"].items() if name != "classes"}
    return {"kind": old["kind"], "settings": settings, "loss": _loss(old)}


def _loss(learner: Saved) -> Saved:
    loss = learner["loss"]
    if loss == "softmax":
        return {"name": "softmax", "classes": learner["settings"]["classes"]}
    if isinstance(loss, dict):
        return {"name": "own", "function": loss, "gradient": learner["gradient"]}
    name, parameter = loss
    return {"name": name, "parameter": parameter}


def _default_rule(old: Saved) -> Saved:
    return {"kind": "default", "capacity": old["capacity"], "memory": None if old["blank"] is None else _memory(old)}


def _memory(old: Saved) -> Saved:
    return {
        "spreads": old["grid"],
        "spread_counts": old["usual"],
        "blank": _environment(old["blank"]),
        "hypotheses": [_environment(run) for run in old["runs"]],
        "probabilities": old["chances"],
        "remembered": [_environment(known) for known in old["known"]],
        "transition_counts": old["moves"],
    }


def _environment(old: Saved) -> Saved:
    return {
        "phi": old["phi"],
        "phi_variance": old["doubt"],
        "spread_log_weights": old["log_weights"],
        "misfit": old["misfit"],
        "values": old["rows"],
        "tasks": old["tasks"],
        "first_task": old["number"],
        "log_bayes_factor": old["merit"],
        "offset": None,
    }


def _poster_rule(old: Saved) -> Saved:
    return {
        "kind": "poster",
        "settings": {name: old[name] for name in _POSTER_SETTINGS},
        "tasks_in_slot": old["in_slot"],
        "detection": {"detector": _detector(old["detector"]), "state": _detector_state(old["detector_state"])},
    }


def _detector(old: Saved | None) -> Saved | None:
    if old is None or "own" in old:
        return old
    kind = old["record"]
    if kind == "Boundaries":
        return {"kind": kind, "settings": {"starts": old["starts"].tolist()}}
    setting = {"BOCPD": "hazard", "Window": "length"}[kind]
    return {"kind": kind, "settings": {setting: old[setting]}}


def _detector_state(old: Any) -> Any:
    """The user's own detector may have kept any tree, with a `BOCPD`'s state anywhere in it."""
    if isinstance(old, list):
        return [_detector_state(item) for item in old]
    if isinstance(old, tuple):
        return {"tuple": [_detector_state(item) for item in old]}
    if not isinstance(old, dict):
        return old
    if isinstance(old.get("record"), str) and old["record"] == "Runs":
        return {"bocpd": _bocpd_state(old)}
    return {"dict": [[_detector_state(key), _detector_state(value)] for key, value in old.items()]}


def _bocpd_state(old: Saved) -> Saved:
    return {
        "starts": old["starts"],
        "log_weights": old["log_weights"],
        "means": old["means"],
        "counts": old["counts"],
        "scatters": old["scatters"],
        "last_weights": old["last"],
        "overall_mean": old["centre"],
        "overall_spread": old["spread"],
        "log_variance": old["log_step"],
        "last_change": old["declared"],
    }
