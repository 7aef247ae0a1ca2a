"""The reader of format 3, which turns its states into those of the present format.

An estimator has one `model`, and more than two classes are a `OneVsRest` of estimators. Its rows have no identifiers.
Their forecasts are in the commands' journal, in its metadata. Its hedges keep their recent losses, and not the sizes of
their largest rounds. It has no smoothers, which a dated regressor gains by learning its rows again at its next update.
"""

from typing import Any

import numpy as np

Saved = dict[str, Any]

_LARGEST_ROUNDS = 8  # that format 4 keeps for each hedge
_JOURNAL = "ewa journal"
_RUN = "ewa run"


def present_state(kind: str, state: Saved) -> Saved:
    if kind == "OneVsRest":
        return _of_several_classes(state)
    if kind == "EWALL":
        return _ewall(state)
    return _estimator(state) if kind.startswith("SingleIndex") else state


def _ewall(state: Saved) -> Saved:
    """It has one index, and its particles are the whole cloud, which no HMC has moved."""
    particles = state["particles"] | {"tuning": state["particles"]["tuning"] | {"hmc": None}}
    later = {"representation": {"indices": 1}, "cloud_size": len(particles["points"])}
    later["staleness"] = 1 - state["freshness"]
    return state | later | {"particles": particles}


def _estimator(state: Saved) -> Saved:
    metadata = dict(state["metadata"])
    classes = state["classes"]
    model = _model(state["model"], state["schema"])
    forecasts, journal_y = _journal_of(metadata.pop(_JOURNAL, None), model["rows"])
    if classes is None:
        model["rows"] |= dict(zip(("prediction", "lower", "upper"), forecasts.T.copy(), strict=True))
    else:  # the journal has the probability of the class that is its own y = 1
        is_flipped = journal_y != model["rows"]["y"]
        model["rows"]["prediction"] = np.where(is_flipped, 1 - forecasts[:, 0], forecasts[:, 0])
        unseen = [label for label in classes["sorted"].tolist() if len(classes["seen"]) < len(classes["sorted"])]
        classes = classes | {"seen": list(dict.fromkeys([*classes["seen"], *unseen]))}
    if _RUN in metadata:
        options = metadata[_RUN]["options"] | {"key": None, "weight": None}
        metadata[_RUN] = metadata[_RUN] | {"options": options}
    later = {"left_out": None, "tables": None, "metadata": metadata, "classes": classes, "models": [model]}
    return state | later | {"settings": state["settings"] | {"key": "auto"}}


def _journal_of(journal: Saved | None, rows: Saved) -> tuple[np.ndarray, np.ndarray]:
    """The forecasts and the y of these rows; NaN for those that were learned outside the commands."""
    if journal is None:
        return np.full((len(rows["y"]), 3), np.nan), np.full(len(rows["y"]), np.nan)
    entries = np.column_stack([journal["forecasts"], journal["y"]])
    entries = np.vstack([entries, np.full(entries.shape[1], np.nan)])[np.minimum(rows["number"], len(entries))]
    return entries[:, :-1], entries[:, -1]


def _model(model: Saved, schema: Saved | None) -> Saved:
    """The weights stay as they are. The recent losses, which bound those rounds' sizes, stand for the largest."""
    rows = model["rows"]
    weights = model["weights"]
    time = schema["time"] if schema else []
    missing = np.zeros(rows["X"].shape, bool)
    missing.flat[rows["missing"]] = True
    later_rows = {name: np.full(len(rows["y"]), np.nan) for name in ("prediction", "lower", "upper")} | {
        "labels": model["tasks"],
        "target": rows["y"],
        "has_key": rows["has_key"] | ~rows["is_dated"],
        "missing": missing,
        "ids": np.empty((len(missing), 0), np.uint64),
    }
    return model | {
        "rows": rows | later_rows,
        "names": weights["structures"],
        "feature_order": np.arange(missing.shape[1]),
        "clock": model["clock"] | {"has_time": bool(time), "has_zone": bool(time and time[0].get("zone"))},
        "must_relearn": not model["in_time_order"] or bool(time and model["likelihood"] == "gaussian"),
        "hedges": {
            "regrets": weights["regrets"],
            "gaps": weights["gaps"],
            "counts": np.array([weights[key] for key in ("rounds", "rows", "round_rows")], float),
            "largest": np.tile(np.sort(weights["recent"])[::-1][:_LARGEST_ROUNDS], (len(weights["gaps"]), 1)),
        },
        "smoothers": {},
    }


def _of_several_classes(state: Saved) -> Saved:
    """Each class had an estimator with the labels 0 and 1. They may hold one date's rows in different orders."""
    first = _estimator(state["estimators"][0])
    models = []
    codes: dict[int, int] = {}  # by each row's number
    for code, estimator in enumerate(state["estimators"]):
        model = _model(estimator["model"], estimator["schema"])
        if estimator["classes"]["seen"][0] == 0:
            model = _for_the_other_label(model)
        codes |= dict.fromkeys(model["rows"]["number"][model["rows"]["y"] == 0].tolist(), code)
        models.append(model | {"must_relearn": model["clock"]["has_time"]})
    journal = state["estimators"][0]["metadata"].get(_JOURNAL)
    for code, model in enumerate(models):
        rows = model["rows"]
        rows["target"] = np.array([codes.get(number, 0) for number in rows["number"].tolist()], float)
        forecasts, journal_y = _journal_of(journal, rows)
        own_column = journal_y[(rows["target"] == code) & ~np.isnan(journal_y)][:1].astype(int)
        rows["prediction"] = 1 - forecasts[:, own_column[0]] if len(own_column) else rows["prediction"]
    return first | {"classes": {"sorted": np.array(state["classes"]), "seen": state["classes"]}, "models": models}


def _for_the_other_label(model: Saved) -> Saved:
    """The same logistic model, of 1 - y. Its log odds change their sign."""
    structures = {}
    for name, structure in model["structures"].items():
        sites = structure["sites"].copy()
        sites[:, 0] *= -1  # the responses
        structures[name] = structure | {"sites": sites, "mean": -structure["mean"], "trend": -structure["trend"]}
    y = 1 - model["rows"]["y"]
    return model | {"rows": model["rows"] | {"y": y}, "structures": structures, "least_y": 0.0, "largest_y": 1.0}
