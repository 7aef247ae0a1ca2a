"""The states of the estimators and of `EWALL`, from format 1 to format 2."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

Saved = dict[str, Any]

_SCALING = ("columns", "low", "high", "centre", "scale", "covariance", "indexed", "relevance")
_LATER_STRUCTURES = ["level", "log", "relative"]  # of a regressor. They join at its next refresh
_TRACKED_LEVELS = np.array([0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])  # of format 1's intervals
_KNOTS = ndtri([0.002, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 0.998])  # of format 2's
# Widths of the arrays that format 1 lacks, and that start at 0.
_RECENT_LOSSES = 32
_RECORD_COLUMNS = 5
_LATER_TALLIES = 5


def estimator_state(old: Saved) -> Saved:
    learned = old["learned"]
    schema = learned["_run"]["schema"] if "_run" in learned else None
    return {
        "settings": old["settings"] | {"task_column": None if schema is None else schema["task"]},
        "feature_names": learned.get("feature_names_in_"),
        "schema": schema,
        "means": None,
        "classes": {"sorted": learned["classes_"], "seen": learned["_labels"]} if "classes_" in learned else None,
        "metadata": {"ewa run": _run(learned["_run"], "classes_" in learned)} if "_run" in learned else {},
        "model": _model(learned["_engine"]),
    }


def _run(old: Saved, classifies: bool) -> Saved:
    predictions, half_widths = old["forecasts"]
    spread = np.nan if classifies else half_widths
    return {
        "options": old["request"],
        "digest": old["digest"],
        "rows_learned": old["learned"],
        "forecasts": np.column_stack([predictions, predictions - spread, predictions + spread]),
    }


def _model(engine: Saved) -> Saved:
    history = engine["history"]
    hedges = engine["hedges"]
    tasks = np.ascontiguousarray(history["links"][:, 0])
    if not np.array_equal(np.bincount(tasks, minlength=len(history["codes"])), history["tasks"][:, 2]):
        raise ValueError("the tasks' row counts do not match the rows")
    if not len(hedges["linear"]) == len(hedges["shares"]) == len(hedges["gaps"]):
        raise ValueError("the hedges' arrays differ in length")
    weights = _weights(engine)
    return {
        "likelihood": "logistic" if engine["binary"] else "gaussian",
        "seed": engine["seed"],
        "half_life": engine["half_life"],
        "rows": {"X": history["X"], "y": history["y"], "task": tasks},
        "tasks": _labels(list(history["codes"])),
        "rows_at": {"now": engine["seen"], "refresh": engine["refreshed"], "restart": engine["challenged"]},
        "least_y": -np.inf,  # so that a forecast below 0 stays as it was, until the next refresh
        "discounts_vague": False,  # likewise
        "largest_y": history["y"].max(),
        "scaling": {name: engine["scaling"][name] for name in _SCALING},
        "weights": weights,
        "intervals": _intervals(engine, weights),
        "structures": {name: _structure(one, engine["scaling"]) for name, one in engine["structures"].items()},
        "found": [],
        "clouds": {name: _cloud(one, engine["scaling"]) for name, one in engine["samples"].items()},
    }


def _labels(labels: list[Any]) -> list[Any]:
    """Format 1's tuples hold NumPy's times, which may hash unlike the pandas values that labels are now."""

    def converted(label: Any) -> Any:
        if isinstance(label, np.datetime64):
            return pd.Timestamp(label)
        return tuple(map(converted, label)) if type(label) is tuple else label

    found = list(map(converted, labels))
    return found if len(set(found)) == len(labels) else labels


def _weights(engine: Saved) -> Saved:
    """A hedge's rate is log(structures)/gap, and its weights stay the same if its gap and its regrets change alike."""
    hedges = engine["hedges"]
    old = engine["names"]
    if engine["binary"]:
        names = old
        unit = 1.0
    else:  # errors now count in units of their spread
        names = old if len(old) == 1 else old + _LATER_STRUCTURES
        unit = engine["scaling"]["y_scale"] ** 2 * min(one["noise"] for one in engine["structures"].values()) or 1.0
    gaps = hedges["gaps"] / unit
    gaps[:-1] *= np.log(max(len(names), 2)) / np.log(max(len(old), 2))
    regrets = hedges["regrets"] / unit
    later = np.repeat(regrets.max(axis=1, keepdims=True), len(names) - len(old), axis=1)
    return {
        "structures": names,
        "regrets": np.hstack([regrets, later]),
        "gaps": gaps,
        "rows": hedges["rows"].item(),
        "recent": np.zeros(_RECENT_LOSSES),
    }


def _intervals(engine: Saved, weights: Saved) -> Saved:
    """Format 1 has a log multiple of the standard deviation for each of some levels, the same to both sides."""
    multiples = np.exp(np.maximum.accumulate(engine["multiples"][:-1]))
    ends = ndtri(0.5 + _TRACKED_LEVELS / 2)
    sizes = np.interp(np.abs(_KNOTS), [0, *ends], [0, *multiples]) * np.maximum(np.abs(_KNOTS) / ends[-1], 1)
    return {
        "shape": np.copysign(sizes, _KNOTS),
        "fits": np.zeros(len(weights["structures"])),
        "pooled": np.zeros(_RECORD_COLUMNS),
        "tasks": np.zeros((0 if engine["binary"] else len(engine["history"]["codes"]), _RECORD_COLUMNS)),
        "recent": np.empty(0),
    }


def _structure(old: Saved, scaling: Saved) -> Saved:
    """With no drift, no jump and no outlier, and with features that stop where they are clipped."""
    design = old["design"]
    rows = len(old["sites"])
    if not all(np.array_equal(design[name], scaling[name]) for name in _SCALING[:5]):
        raise ValueError("a structure's scaling is not the model's")
    return {
        "directions": old["directions"],
        "common_variances": {"groups": old["common"]["groups"], "members": old["common"]["members"]},
        "task_variances": {"groups": old["local"]["groups"], "members": old["local"]["members"]},
        "noise": old["noise"],
        "noise_dof": old["dof"],
        "units": {"centre": scaling["y_centre"], "scale": scaling["y_scale"], "grain": 0.0, "floor": 0.0},
        "drift": {"persistence": 0.0, "variance": 0.0},
        "fence": np.inf,
        "correction": 1.0,
        "tallies": np.column_stack([old["misfits"], np.zeros((len(old["misfits"]), _LATER_TALLIES))]),
        "sites": np.column_stack([old["sites"], np.zeros(rows), np.ones(rows)]),
        "indices": design["thetas"],
        "slopes": design["slopes"],
        "deviation_variances": design["local"],
        "reach": 0.0,
        "trend": np.zeros(len(scaling["columns"])),
        "mean": old["mean"],
        "covariance": old["covariance"],
    }


def _cloud(old: Saved, scaling: Saved) -> Saved:
    """The particles on the present scaling, and all on one side of their principal axis."""
    _check_unused_arrays(old)
    particles = _particles(old["state"])
    points = particles["points"]
    weights = np.exp(particles["log_weights"])
    axis = np.linalg.eigh((points.T * weights) @ points)[1][:, -1]
    values = (
        points * np.where(points @ axis < 0, -1.0, 1.0)[:, None] * scaling["scale"][scaling["indexed"]] / old["scale"]
    )
    return {
        "features": old["features"],
        "values": values / np.abs(values).sum(axis=1, keepdims=True),
        "weights": weights,
    }


def _check_unused_arrays(old: Saved) -> None:
    """Format 2 needs neither the particles' target nor their tuning, but a file in which they are cut is damaged."""
    loss = old["loss"]
    state = old["state"]
    count, dim = state["points"].shape
    vectors = [part for part in state["shape"].values() if isinstance(part, np.ndarray)]
    whole = (
        len(loss["X"]) == len(loss["y"]) == len(loss["weights"]) == loss["counts"].sum(),
        len(loss["local"]) == len(loss["common"]) == 8,
        len(loss["covariance"]) == dim and len(state["energy"]) == count,
        all(len(part) in (1, dim) and part.shape[-1] in (1, dim) for part in vectors if part.size),
        all(part.size or part.ndim == 1 for part in vectors),
    )
    if not all(whole):
        raise ValueError("the arrays of a sampled index differ in length")


def _particles(old: Saved) -> Saved:
    if old["draws"].shape != old["stream"].shape:
        raise ValueError("the generators' states differ in size")
    return {
        "points": old["points"],
        "log_weights": old["log_weights"],
        "energy": old["energy"],
        "log_evidence": old["log_evidence"],
        "met_forbidden": old["met_forbidden"],
        "generator": old["stream"],
        "tuning": old["shape"],
    }


def ewall_state(old: Saved) -> Saved:
    seed, rounding, tasks_seen = old["counts"]
    past = [_run_of_tasks(*run) for run in old["tasks"]]
    return {
        "prior": old["prior"],
        "within_task": _learner(old["within_task"]),
        "settings": old["settings"],
        "seed": seed,
        "rounding": rounding,
        "tasks_seen": tasks_seen,
        "particles": _particles(old["smc"]),
        "past": past,
        "stale_energy": any(_has_twin(run["within_task"]) for run in past),
    }


def _has_twin(learner: Saved) -> bool:
    """Format 1 holds the energies that BallEWA's particles gave, where its smooth twin gives them now."""
    return learner.get("kind") == "BallEWA" and learner["loss"].get("name") == "squared"


def _run_of_tasks(learner: Saved, X: np.ndarray, y: np.ndarray, table: np.ndarray) -> Saved:
    columns = {name: np.ascontiguousarray(table[name]) for name in ("rows", "seed", "weight", "shift", "squares")}
    return {"within_task": _learner(learner), "X": X, "y": y, "tasks": columns}


def _learner(old: Saved) -> Saved:
    if "own" in old:
        return old
    dictionary = old["dictionary"]
    loss = old["loss"]
    return {
        "kind": old["kind"],
        "settings": old["settings"],
        "dictionary": dictionary if isinstance(dictionary, dict) else {"kind": dictionary[0], "size": dictionary[1]},
        "loss": loss if isinstance(loss, dict) else {"name": loss[0], "parameter": loss[1]},
    }
