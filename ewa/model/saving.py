"""The model as a saved file holds it: the declaration of its fields, and what is computed again from them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ewa.aggregation.adahedge import MOST_SPARED
from ewa.aggregation.combining import VARIANTS, new_hedges
from ewa.model.clock import SEASONS, Clock
from ewa.model.features import DEGREE, Design, Drift
from ewa.model.forms import FORMS, SMOOTHERS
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
from ewa.model.smoothing.cycles import MOST_SLOTS, Cycle, Cycles
from ewa.model.smoothing.smoother import Smoother
from ewa.model.structure import MAX_TASK_SLOPES, Structure
from ewa.model.variances import Variances
from samplers.storage.archive import State
from samplers.storage.fields import (
    ANY,
    COUNT,
    FLAG,
    INTEGER,
    NUMBER,
    POSITIVE,
    Array,
    Columns,
    Converted,
    Field,
    Items,
    Lengths,
    Named,
    OrNone,
    Positions,
    Record,
)
from samplers.toolkit import Growing, as_count

_HEDGES = len(VARIANTS) + 1


def _growing(*axes: int | str) -> Field:
    return Converted(Array(*axes), lambda growing: growing.values, Growing)


def row_fields(rows: str) -> dict[str, Field]:
    """What a `History` and a `Batch` have in common, with this name for the number of their rows."""
    return {
        "X": Array(rows, "features"),
        "y": Array(rows),
        "details": Columns(DETAILS, rows).inline(),
        "missing": Array(rows, "features", dtype=np.bool_),
        "ids": Array(rows, "identifiers", dtype=np.uint64),
    }


_LIKELIHOOD = Converted(ANY, lambda likelihood: likelihood.name, LIKELIHOODS.__getitem__)
_UNITS = Record(Units, centre=NUMBER, scale=NUMBER, grain=NUMBER, floor=NUMBER)
_VARIANCES = Record(dict, groups=Array("groups"), members=Array("members"))
_CYCLE = Record(
    Cycle, period=POSITIVE, slots=Converted(ANY, int, lambda count: as_count("slots", count, 0, MOST_SLOTS))
)
_STRUCTURE = Record(
    dict,
    directions=Array("indices", "features"),
    common_variances=_VARIANCES,
    task_variances=_VARIANCES,
    noise=NUMBER,
    noise_dof=NUMBER,
    units=_UNITS,
    drift=Record(Drift, persistence=NUMBER, variance=NUMBER),
    threshold=NUMBER.saved_as("fence"),
    correction=NUMBER,
    tallies=_growing("tasks", TALLY_COLUMNS),
    sites=_growing("rows", SITE_COLUMNS),
    design=Record(
        dict,
        thetas=Array("indices", "columns").saved_as("indices"),
        harmonics=Positions("harmonics", below=HARMONICS),
        slopes=Positions("slopes", below="columns"),
        deviation_variances=Array("deviations"),
        reach=NUMBER,
        trend=Array("columns"),
    ).inline(),
    mean=Array("coefficients"),
    covariance=Array("coefficients", "coefficients"),
)
_MODEL = Record(
    dict,
    likelihood=_LIKELIHOOD,
    seed=INTEGER,
    half_life=OrNone(POSITIVE),
    names=Items(ANY, "structures"),
    history=Record(
        History,
        labels=Items(ANY, "tasks"),
        tasks=Positions("rows", below="tasks").saved_as("task"),
        **row_fields("rows"),
    ).saved_as("rows"),
    feature_order=Positions("features", below="features"),
    rows_at=Record(RowCounts, now=COUNT, refresh=COUNT, restart=COUNT),
    least_y=NUMBER,
    largest_y=NUMBER,
    vague_beyond=NUMBER,
    clock=Record(Clock, has_time=FLAG, is_calendar=FLAG, has_zone=FLAG, feature=INTEGER, step=NUMBER, next_row=NUMBER),
    must_relearn=FLAG,
    fit_rows=COUNT,
    mean_weight=NUMBER,
    rare_values=Record(
        RareValues,
        features=Positions("rare values", below="features"),
        signs=Array("rare values"),
        thresholds=Array("rare values"),
    ),
    scaling=Record(
        Scaling,
        x=Record(
            Clipping,
            columns=Positions("columns", below="features"),
            low=Array("columns"),
            high=Array("columns"),
            centre=Array("columns"),
            scale=Array("columns"),
        ).inline(),
        covariance=Array("columns", "columns"),
        indexed=Positions("indexed", below="columns"),
        relevance=Positions("columns", below="columns"),
    ),
    hedges=Record(
        dict,
        regrets=Array(_HEDGES, "weighed"),
        gaps=Array(_HEDGES),
        counts=Array(3),
        largest=Array(_HEDGES, MOST_SPARED),
    ),
    intervals=Record(
        Intervals,
        shape=Array(len(KNOTS)),
        fits=Array("structures"),
        pooled=Array(RECORD_COLUMNS),
        seasons=Array(SEASONS, RECORD_COLUMNS),
        records=_growing("tasks with intervals", RECORD_COLUMNS).saved_as("tasks"),
        recent=_growing("scores"),
    ),
    structures=Named(_STRUCTURE),
    smoothers=Named(
        Record(
            Smoother,
            likelihood=_LIKELIHOOD,
            units=_UNITS,
            step=POSITIVE,
            cycles=Record(Cycles, coarse=_CYCLE, fine=_CYCLE),
            slopes=Array("columns"),
        )
    ),
    found=Converted(ANY, sorted, frozenset),
    clouds=Named(
        Record(
            IndexCloud,
            features=Positions("sampled", below="features"),
            values=Array("particles", "sampled"),
            weights=Array("particles"),
        )
    ),
)


class _SavedModel(Field):
    """The tasks' filter states are not saved, but computed again from the rows."""

    def write(self, value: Model) -> State:
        return _MODEL.write(value)

    def read(self, saved: State, lengths: Lengths) -> Model:
        shared: Lengths = {name: lengths[name] for name in ("features", "identifiers") if name in lengths}
        fields = _MODEL.read(saved, shared)
        lengths |= {name: shared[name] for name in ("features", "identifiers")}
        hedges = new_hedges(len(fields["names"]), fields["likelihood"].loss, VARIANTS)
        _require(fields["hedges"]["regrets"].shape == hedges.regrets.shape, "the hedges weigh other structures")
        model = Model(**fields | {"hedges": hedges._replace(**fields["hedges"]), "structures": {}})
        model.structures = {name: _structure(name, one, model) for name, one in fields["structures"].items()}
        _check(model)
        model.rebuild_states()
        return model


MODEL = _SavedModel()


def _structure(name: str, fields: dict[str, Any], model: Model) -> Structure:
    """With the parts of its design that it shares with the model. Its sizes must be those of its form."""
    form = FORMS[name]
    clipping = model.scaling.x
    indices, features = fields["directions"].shape
    blank = Structure.start(name, model.likelihood, features, indices)
    time_position = model.clock.position_among(clipping.columns)
    design = Design(
        clipping, drift=fields["drift"], step=model.clock.step, time_position=time_position, **fields["design"]
    )
    variances: dict[str, Variances] = {
        key: getattr(blank, key)._replace(**fields[key]) for key in ("common_variances", "task_variances")
    }
    curves = 1 + DEGREE * indices
    size = curves + len(design.harmonics) + len(design.slopes)
    has_its_sizes = (
        indices in form.indices
        and (form.seasonal or not len(design.harmonics))
        and len(design.slopes) == form.slopes * len(clipping.columns)
        and len(design.deviation_variances) == min(size, curves + MAX_TASK_SLOPES)
        and len(fields["mean"]) == size
        and len(variances["task_variances"].groups) == len(blank.task_variances.groups)
        and len(variances["task_variances"].members) == len(blank.task_variances.members)
    )
    _require(has_its_sizes, f"the sizes of the structure {name} are not those of its form")
    fields = fields | variances | {"design": design}
    return replace(blank, **fields)


def _check(model: Model) -> None:
    history = model.history
    counts = model.rows_at
    tasks = len(history.counts)
    _require(len(history.codes) == tasks and history.counts.all(), "a task is named twice, or has no rows")
    _require(len(model.intervals.records.values) == tasks * model.likelihood.has_noise, "a task has no intervals")
    _require(
        "single" in model.structures
        and {*model.structures, *model.smoothers} <= set(model.names) <= {*FORMS, *SMOOTHERS},
        "the structures are not those that were weighed",
    )
    _require(0 <= counts.now - counts.refresh <= len(history), "the rows since the last refresh are not all there")
    for cloud in model.clouds.values():
        _require(np.isclose(cloud.weights.sum(), 1.0), "the particles' weights do not sum to 1")


def _require(holds: Any, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)
