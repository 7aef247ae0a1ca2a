"""The model as a saved file holds it. docs/saved-models.md has the keys."""

from dataclasses import replace

import numpy as np

from ewa.aggregation.hedge import VARIANTS, new_hedges
from ewa.estimators import intervals
from ewa.estimators.design import DEGREE, Design
from ewa.estimators.history import History
from ewa.estimators.index_loss import IndexLoss, SortedRows
from ewa.estimators.inputs import plain
from ewa.estimators.likelihoods import LIKELIHOODS
from ewa.estimators.model import Model
from ewa.estimators.sampled import SampledIndex, index_prior, index_term
from ewa.estimators.scaling import Clipping, Scaling
from ewa.estimators.schedule import RowCounts
from ewa.estimators.structure import FORMS, MAX_TASK_SLOPES, Structure
from ewa.estimators.variances import Variances
from ewa.storage.archive import State
from ewa.storage.arrays import Sizes
from ewa.storage.particles import checked_particles
from samplers.toolkit import Energy, Growing, Population


def model_state(model: Model) -> State:
    history, counts, hedges = model.history, model.rows_at, model.hedges
    return {
        "likelihood": model.likelihood.name,
        "seed": model.seed,
        "half_life": model.half_life,
        "rows": {"X": history.X, "y": history.y, "task": history.tasks},
        "tasks": list(history.codes),
        "rows_at": {
            "now": counts.now,
            "refresh": counts.refresh,
            "resampling": counts.resampling,
            "restart": counts.restart,
        },
        "scaling": _scaling_state(model.scaling),
        "weights": {"structures": model.names, "regrets": hedges.regrets, "gaps": hedges.gaps, "rows": hedges.rows[0]},
        "intervals": model.multiples,
        "structures": {name: _structure_state(structure) for name, structure in model.structures.items()},
        "sampled_indices": {name: _sampled_state(index) for name, index in model.sampled.items()},
    }


def model_from(state: State) -> Model:
    sizes = Sizes(tasks=len(state["tasks"]))
    likelihood = LIKELIHOODS[state["likelihood"]]
    weights, counts = state["weights"], state["rows_at"]
    hedges = new_hedges(len(weights["structures"]), likelihood.loss, VARIANTS)
    model = Model(
        likelihood=likelihood,
        half_life=state["half_life"],
        seed=int(state["seed"]),
        names=list(weights["structures"]),
        history=_history_from(state["rows"], state["tasks"], sizes),
        scaling=_scaling_from(state["scaling"], sizes),
        hedges=hedges._replace(
            regrets=sizes.floats(weights["regrets"], *hedges.regrets.shape),
            gaps=sizes.floats(weights["gaps"], len(hedges.gaps)),
            rows=np.array([float(weights["rows"])]),
        ),
        multiples=sizes.floats(state["intervals"], len(intervals.new_multiples())),
        rows_at=RowCounts(counts["now"], counts["refresh"], counts["resampling"], counts["restart"]),
    )
    model.structures = {name: _structure_from(name, one, model, sizes) for name, one in state["structures"].items()}
    model.sampled = {name: _sampled_from(name, one, sizes) for name, one in state["sampled_indices"].items()}
    if "single" not in model.structures or not set(model.structures) <= set(model.names):
        raise ValueError("the structures are not those that were weighed")
    model.rebuild_states()
    return model


def _history_from(rows: State, labels: list, sizes: Sizes) -> History:
    X = sizes.floats(rows["X"], "rows", "features")
    y = sizes.floats(rows["y"], "rows")
    as_given = list(map(plain, labels))  # format 1's tuples hold NumPy's dates, which may hash unlike pandas'
    if len(set(as_given)) == len(labels):
        labels = as_given
    history = History(X, y, sizes.positions(rows["task"], "rows", below=len(labels)), labels)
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
        "y_centre": scaling.y_centre,
        "y_scale": scaling.y_scale,
    }


def _scaling_from(state: State, sizes: Sizes) -> Scaling:
    columns = sizes.positions(state["columns"], "columns", below=sizes.lengths["features"])
    return Scaling(
        x=Clipping(columns, *(sizes.floats(state[key], "columns") for key in ("low", "high", "centre", "scale"))),
        covariance=sizes.floats(state["covariance"], "columns", "columns"),
        indexed=sizes.positions(state["indexed"], "indexed", below=len(columns)),
        relevance=sizes.positions(state["relevance"], "columns", below=len(columns)),
        y_centre=float(state["y_centre"]),
        y_scale=float(state["y_scale"]),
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
        "misfits": structure.misfits.values,
        "sites": structure.sites.values,
        "indices": structure.design.thetas,
        "slopes": structure.design.slopes,
        "deviation_variances": structure.design.deviation_variances,
        "mean": structure.mean,
        "covariance": structure.covariance,
    }


def _structure_from(name: str, state: State, model: Model, sizes: Sizes) -> Structure:
    def levels(saved: State, blank: Variances) -> Variances:
        groups = sizes.floats(saved["groups"], len(blank.groups))
        return blank._replace(groups=groups, members=sizes.floats(saved["members"], len(blank.members)))

    form, columns = FORMS[name], sizes.lengths["columns"]
    curves = 1 + DEGREE * form.indices
    slopes = columns if form.slopes else 0
    design = Design(
        clipping=model.scaling.x,
        thetas=sizes.floats(state["indices"], form.indices, columns),
        slopes=sizes.positions(state["slopes"], slopes, below=columns),
        deviation_variances=sizes.floats(state["deviation_variances"], curves + min(slopes, MAX_TASK_SLOPES)),
    )
    blank = Structure.start(name, model.likelihood, sizes.lengths["features"])
    return replace(
        blank,
        directions=sizes.floats(state["directions"], form.indices, "features"),
        common_variances=levels(state["common_variances"], blank.common_variances),
        task_variances=levels(state["task_variances"], blank.task_variances),
        noise=float(state["noise"]),
        noise_dof=float(state["noise_dof"]),
        misfits=Growing(sizes.floats(state["misfits"], "tasks", 2)),
        sites=Growing(sizes.floats(state["sites"], "rows", 2)),
        design=design,
        mean=sizes.floats(state["mean"], curves + slopes),
        covariance=sizes.floats(state["covariance"], curves + slopes, curves + slopes),
    )


def _sampled_state(index: SampledIndex) -> State:
    loss = index.loss
    target = {
        "X": loss.rows.X,
        "y": loss.rows.y,
        "weights": loss.rows.weights,
        "counts": loss.rows.counts,
        "covariance": loss.covariance,
        "task_ridge": loss.task_ridge,
        "common_ridge": loss.common_ridge,
        "noise": loss.noise,
    }
    return {"features": index.features, "scale": index.scale, "target": target, "particles": index.population.state()}


def _sampled_from(name: str, state: State, model_sizes: Sizes) -> SampledIndex:
    features = model_sizes.positions(state["features"], "indexed", below=model_sizes.lengths["features"])
    sizes, target, dim = Sizes(), state["target"], len(features)
    dtype = np.float32 if target["X"].dtype == np.float32 else np.float64
    rows = SortedRows(
        X=sizes.checked(target["X"], dtype, "rows", dim),
        y=sizes.checked(target["y"], dtype, "rows"),
        weights=sizes.checked(target["weights"], dtype, "rows"),
        counts=sizes.positions(target["counts"], "tasks", below=len(target["y"]) + 1),
    )
    if rows.counts.sum() != len(rows.y):
        raise ValueError("the tasks' row counts do not match the rows")
    loss = IndexLoss(
        rows=rows,
        covariance=sizes.floats(target["covariance"], dim, dim),
        task_ridge=sizes.floats(target["task_ridge"], 1 + DEGREE),
        common_ridge=sizes.floats(target["common_ridge"], 1 + DEGREE),
        noise=float(target["noise"]),
    )
    particles = checked_particles(state["particles"], dim)
    population = Population.from_state(index_prior(name, dim), Energy(index_term(loss)), particles)
    return SampledIndex(features, sizes.floats(state["scale"], dim), population)
