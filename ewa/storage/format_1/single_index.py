"""The states of the estimators and of `EWALL`, from format 1 to format 2."""

from typing import Any

import numpy as np

Saved = dict[str, Any]

_SCALING = ("columns", "low", "high", "centre", "scale", "covariance", "indexed", "relevance", "y_centre", "y_scale")


def estimator_state(old: Saved) -> Saved:
    learned = old["learned"]
    return {
        "settings": old["settings"],
        "feature_names": learned.get("feature_names_in_"),
        "classes": {"sorted": learned["classes_"], "seen": learned["_labels"]} if "classes_" in learned else None,
        "format_1_labels": True,
        "metadata": {"ewa run": _run(learned["_run"], "classes_" in learned)} if "_run" in learned else {},
        "model": _model(learned["_engine"]),
    }


def _run(old: Saved, classifies: bool) -> Saved:
    predictions, half_widths = old["forecasts"]
    spread = np.nan if classifies else half_widths
    return {
        "options": old["request"],
        "schema": old["schema"],
        "digest": old["digest"],
        "rows_learned": old["learned"],
        "forecasts": np.column_stack([predictions, predictions - spread, predictions + spread]),
    }


def _model(engine: Saved) -> Saved:
    history, hedges = engine["history"], engine["hedges"]
    tasks = np.ascontiguousarray(history["links"][:, 0])
    if not np.array_equal(np.bincount(tasks, minlength=len(history["codes"])), history["tasks"][:, 2]):
        raise ValueError("the tasks' row counts do not match the rows")
    if not len(hedges["linear"]) == len(hedges["shares"]) == len(hedges["gaps"]):
        raise ValueError("the hedges' arrays differ in length")
    return {
        "likelihood": "logistic" if engine["binary"] else "gaussian",
        "seed": engine["seed"],
        "half_life": engine["half_life"],
        "rows": {"X": history["X"], "y": history["y"], "task": tasks},
        "tasks": list(history["codes"]),
        "rows_at": {
            "now": engine["seen"],
            "refresh": engine["refreshed"],
            "resampling": engine["resampled"],
            "restart": engine["challenged"],
        },
        "scaling": {name: engine["scaling"][name] for name in _SCALING},
        "weights": {
            "structures": engine["names"],
            "regrets": hedges["regrets"],
            "gaps": hedges["gaps"],
            "rows": hedges["rows"].item(),
        },
        "intervals": engine["multiples"],
        "structures": {name: _structure(one, engine["scaling"]) for name, one in engine["structures"].items()},
        "sampled_indices": {name: _sampled_index(one) for name, one in engine["samples"].items()},
    }


def _structure(old: Saved, scaling: Saved) -> Saved:
    design = old["design"]
    if not all(np.array_equal(design[name], scaling[name]) for name in _SCALING[:5]):
        raise ValueError("a structure's scaling is not the model's")
    return {
        "directions": old["directions"],
        "common_variances": {"groups": old["common"]["groups"], "members": old["common"]["members"]},
        "task_variances": {"groups": old["local"]["groups"], "members": old["local"]["members"]},
        "noise": old["noise"],
        "noise_dof": old["dof"],
        "misfits": old["misfits"],
        "sites": old["sites"],
        "indices": design["thetas"],
        "slopes": design["slopes"],
        "deviation_variances": design["local"],
        "mean": old["mean"],
        "covariance": old["covariance"],
    }


def _sampled_index(old: Saved) -> Saved:
    loss = old["loss"]
    return {
        "features": old["features"],
        "scale": old["scale"],
        "target": {
            "X": loss["X"],
            "y": loss["y"],
            "weights": loss["weights"],
            "counts": loss["counts"],
            "covariance": loss["covariance"],
            "task_ridge": loss["local"],
            "common_ridge": loss["common"],
            "noise": loss["noise"],
        },
        "particles": _particles(old["state"]),
    }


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
        "tuning": {"step": old["step"], **old["shape"]},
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
    dictionary, loss = old["dictionary"], old["loss"]
    return {
        "kind": old["kind"],
        "settings": old["settings"],
        "dictionary": dictionary if isinstance(dictionary, dict) else {"kind": dictionary[0], "size": dictionary[1]},
        "loss": loss if isinstance(loss, dict) else {"name": loss[0], "parameter": loss[1]},
    }
