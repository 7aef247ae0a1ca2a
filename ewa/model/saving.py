"""The model as a saved file holds it. docs/saved-models.md has the keys."""

from dataclasses import replace

import numpy as np

from ewa.aggregation.combining import VARIANTS, new_hedges
from ewa.model.clock import SEASONS, Clock
from ewa.model.features import DEGREE, Design, Drift
from ewa.model.forms import FORMS
from ewa.model.history import DETAILS, History
from ewa.model.index_particles import IndexCloud
from ewa.model.intervals import KNOTS, RECORD_COLUMNS, Intervals
from ewa.model.kalman import SITE_COLUMNS, TALLY_COLUMNS
from ewa.model.likelihoods import LIKELIHOODS, Units
from ewa.model.model import Model
from ewa.model.rare_effects import RareValues
from ewa.model.scaling import Clipping, Scaling
from ewa.model.schedule import RowCounts
from ewa.model.seasons import HARMONICS
from ewa.model.structure import MAX_TASK_SLOPES, Structure
from ewa.model.variances import Variances
from samplers.storage.archive import State
from samplers.storage.arrays import Sizes
from samplers.toolkit import Growing

_DETAILS = ("time", "weight", "number", "is_dated", "has_key")
_UNITS = ("centre", "scale", "grain", "floor")


def model_state(model: Model) -> State:
    history, counts, hedges, intervals = model.history, model.rows_at, model.hedges, model.intervals
    return {
        "likelihood": model.likelihood.name,
        "seed": model.seed,
        "half_life": model.half_life,
        "rows": {"X": history.X, "y": history.y, "task": history.tasks, "missing": np.flatnonzero(history.missing)}
        | {name: np.ascontiguousarray(history.details[name]) for name in _DETAILS},
        "tasks": list(history.codes),
        "rows_at": {"now": counts.now, "refresh": counts.refresh, "restart": counts.restart},
        "least_y": model.least_y,
        "largest_y": model.largest_y,
        "vague_beyond": model.vague_beyond,
        "clock": model.clock._asdict(),
        "in_time_order": model.in_time_order,
        "doubled_keys": model.doubled_keys,
        "fit_rows": model.fit_rows,
        "mean_weight": model.mean_weight,
        "rare_values": model.rare_values._asdict(),
        "scaling": _scaling_state(model.scaling),
        "weights": {
            "structures": model.names,
            "regrets": hedges.regrets,
            "gaps": hedges.gaps,
            "rounds": hedges.counts[0],
            "rows": hedges.counts[1],
            "round_rows": hedges.counts[2],
            "largest": hedges.largest,
        },
        "intervals": {
            "shape": intervals.shape,
            "fits": intervals.fits,
            "pooled": intervals.pooled,
            "seasons": intervals.seasons,
            "tasks": intervals.records.values,
            "recent": intervals.recent.values,
        },
        "structures": {name: _structure_state(structure) for name, structure in model.structures.items()},
        "found": sorted(model.found),
        "clouds": {
            name: {"features": cloud.features, "values": cloud.values, "weights": cloud.weights}
            for name, cloud in model.clouds.items()
        },
    }


def model_from(state: State) -> Model:
    sizes = Sizes(tasks=len(state["tasks"]))
    likelihood = LIKELIHOODS[state["likelihood"]]
    weights, counts, clock, rare = (state[key] for key in ("weights", "rows_at", "clock", "rare_values"))
    names = list(weights["structures"])
    hedges = new_hedges(len(names), likelihood.loss, VARIANTS)
    model = Model(
        likelihood=likelihood,
        half_life=state["half_life"],
        seed=int(state["seed"]),
        names=names,
        history=_history_from(state["rows"], state["tasks"], sizes),
        scaling=_scaling_from(state["scaling"], sizes),
        hedges=hedges._replace(
            regrets=sizes.floats(weights["regrets"], *hedges.regrets.shape),
            gaps=sizes.floats(weights["gaps"], len(hedges.gaps)),
            counts=np.array([float(weights[key]) for key in ("rounds", "rows", "round_rows")]),
            largest=sizes.floats(weights["largest"], *hedges.largest.shape),
        ),
        intervals=Intervals(
            shape=sizes.floats(state["intervals"]["shape"], len(KNOTS)),
            fits=sizes.floats(state["intervals"]["fits"], len(names)),
            pooled=sizes.floats(state["intervals"]["pooled"], RECORD_COLUMNS),
            seasons=sizes.floats(state["intervals"]["seasons"], SEASONS, RECORD_COLUMNS),
            records=Growing(
                sizes.floats(state["intervals"]["tasks"], "tasks" if likelihood.has_noise else 0, RECORD_COLUMNS)
            ),
            recent=Growing(sizes.floats(state["intervals"]["recent"], "scores")),
        ),
        least_y=float(state["least_y"]),
        largest_y=float(state["largest_y"]),
        vague_beyond=float(state["vague_beyond"]),
        clock=Clock(bool(clock["is_calendar"]), int(clock["feature"]), float(clock["step"]), float(clock["next_row"])),
        in_time_order=bool(state["in_time_order"]),
        doubled_keys=int(state["doubled_keys"]),
        fit_rows=int(state["fit_rows"]),
        mean_weight=float(state["mean_weight"]),
        rare_values=RareValues(
            features=sizes.positions(rare["features"], "rare values", below=sizes.lengths["features"]),
            signs=sizes.floats(rare["signs"], "rare values"),
            thresholds=sizes.floats(rare["thresholds"], "rare values"),
        ),
        found=frozenset(state["found"]),
        rows_at=RowCounts(counts["now"], counts["refresh"], counts["restart"]),
        clouds={name: _cloud_from(one, sizes.lengths["features"]) for name, one in state["clouds"].items()},
    )
    model.structures = {name: _structure_from(name, one, model, sizes) for name, one in state["structures"].items()}
    if "single" not in model.structures or not set(model.structures) <= set(model.names):
        raise ValueError("the structures are not those that were weighed")
    if not 0 <= counts["now"] - counts["refresh"] <= len(model.history):
        raise ValueError("the rows since the last refresh are not all there")
    model.rebuild_states()
    return model


def _history_from(rows: State, labels: list, sizes: Sizes) -> History:
    X = sizes.floats(rows["X"], "rows", "features")
    y = sizes.floats(rows["y"], "rows")
    details, missing = np.zeros(len(y), DETAILS), np.zeros(X.shape, bool)
    for name in _DETAILS:
        details[name] = sizes.checked(rows[name], DETAILS[name], "rows")
    missing.flat[sizes.positions(rows["missing"], "missing cells", below=X.size)] = True
    history = History(X, y, sizes.positions(rows["task"], "rows", below=len(labels)), details, missing, labels)
    if len(history.codes) != len(labels) or not history.counts.all():
        raise ValueError("a task is named twice, or has no rows")
    return history


def _scaling_state(scaling: Scaling) -> State:
    return {
        "columns": scaling.x.columns,
        "low": scaling.x.low,
        "high": scaling.x.high,
        "centre": scaling.x.centre,
        "scale": scaling.x.scale,
        "covariance": scaling.covariance,
        "indexed": scaling.indexed,
        "relevance": scaling.relevance,
    }


def _scaling_from(state: State, sizes: Sizes) -> Scaling:
    columns = sizes.positions(state["columns"], "columns", below=sizes.lengths["features"])
    return Scaling(
        x=Clipping(columns, *(sizes.floats(state[key], "columns") for key in ("low", "high", "centre", "scale"))),
        covariance=sizes.floats(state["covariance"], "columns", "columns"),
        indexed=sizes.positions(state["indexed"], "indexed", below=len(columns)),
        relevance=sizes.positions(state["relevance"], "columns", below=len(columns)),
    )


def _structure_state(structure: Structure) -> State:
    def levels(variances: Variances) -> State:
        return {"groups": variances.groups, "members": variances.members}

    return {
        "directions": structure.directions,
        "common_variances": levels(structure.common_variances),
        "task_variances": levels(structure.task_variances),
        "noise": structure.noise,
        "noise_dof": structure.noise_dof,
        "units": {key: getattr(structure.units, key) for key in _UNITS},
        "drift": {"persistence": structure.drift.persistence, "variance": structure.drift.variance},
        "fence": structure.threshold,
        "correction": structure.correction,
        "tallies": structure.tallies.values,
        "sites": structure.sites.values,
        "indices": structure.design.thetas,
        "harmonics": structure.design.harmonics,
        "slopes": structure.design.slopes,
        "deviation_variances": structure.design.deviation_variances,
        "reach": structure.design.reach,
        "trend": structure.design.trend,
        "mean": structure.mean,
        "covariance": structure.covariance,
    }


def _structure_from(name: str, state: State, model: Model, sizes: Sizes) -> Structure:
    def levels(saved: State, blank: Variances) -> Variances:
        groups = sizes.floats(saved["groups"], len(blank.groups))
        return blank._replace(groups=groups, members=sizes.floats(saved["members"], len(blank.members)))

    form, columns = FORMS[name], sizes.lengths["columns"]
    indices = len(state["indices"])
    if indices not in form.indices:
        raise ValueError(f"the structure {name} cannot have {indices} indices")
    curves = 1 + DEGREE * indices
    drift = Drift(float(state["drift"]["persistence"]), float(state["drift"]["variance"]))
    slopes = columns if form.slopes else 0
    harmonics = Sizes().positions(state["harmonics"], "harmonics" if form.seasonal else 0, below=HARMONICS)
    size = curves + len(harmonics) + slopes
    design = Design(
        clipping=model.scaling.x,
        thetas=sizes.floats(state["indices"], indices, columns),
        harmonics=harmonics,
        slopes=sizes.positions(state["slopes"], slopes, below=columns),
        deviation_variances=sizes.floats(state["deviation_variances"], min(size, curves + MAX_TASK_SLOPES)),
        drift=drift,
        step=model.clock.step,
        time_position=model.clock.position_among(model.scaling.x.columns),
        reach=float(state["reach"]),
        trend=sizes.floats(state["trend"], columns),
    )
    blank = Structure.start(name, model.likelihood, sizes.lengths["features"], indices)
    return replace(
        blank,
        directions=sizes.floats(state["directions"], indices, "features"),
        common_variances=levels(state["common_variances"], blank.common_variances),
        task_variances=levels(state["task_variances"], blank.task_variances),
        noise=float(state["noise"]),
        noise_dof=float(state["noise_dof"]),
        units=Units(**{key: float(state["units"][key]) for key in _UNITS}),
        drift=drift,
        threshold=float(state["fence"]),
        correction=float(state["correction"]),
        tallies=Growing(sizes.floats(state["tallies"], "tasks", TALLY_COLUMNS)),
        sites=Growing(sizes.floats(state["sites"], "rows", SITE_COLUMNS)),
        design=design,
        mean=sizes.floats(state["mean"], size),
        covariance=sizes.floats(state["covariance"], size, size),
    )


def _cloud_from(state: State, features: int) -> IndexCloud:
    sizes = Sizes()
    cloud = IndexCloud(
        features=sizes.positions(state["features"], "features", below=features),
        values=sizes.floats(state["values"], "particles", "features"),
        weights=sizes.floats(state["weights"], "particles"),
    )
    if not np.isclose(cloud.weights.sum(), 1.0):
        raise ValueError("the particles' weights do not sum to 1")
    return cloud
