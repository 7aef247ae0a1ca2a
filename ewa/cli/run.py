"""`ewa run`."""

import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa.cli.checkpoints import Stream, continue_on, open_checkpoint, save_checkpoint
from ewa.cli.inputs import filled, new_schema
from ewa.cli.shell import make_folder, print_json, say, warn
from ewa.estimators.classifier import SingleIndexClassifier
from ewa.estimators.inputs import checked_numbers
from ewa.estimators.regressor import SingleIndexRegressor
from ewa.model.readout import read_index
from ewa.scores import Record
from ewa.tables import Schema, Table, encode, write_csv
from ewa.tables.numbers import is_number
from samplers.toolkit import as_choice, progress_bar

CHECKPOINT_SECONDS = 10.0
_BLOCK = 1024  # rows between two looks at the clock


class Request(NamedTuple):
    """The options that decide the result. A resumed run must repeat them."""

    target: str
    task: str | None = None
    features: list[str] | None = None
    drop: list[str] | None = None
    kind: str = "auto"
    order: str = "file"
    structure: str = "auto"
    half_life: float | None = None
    seed: int = 0


def run_table(
    table: Table, request: Request, out: Path | None, *, resume: bool = False, as_json: bool = False, client: Any = None
) -> None:
    model, saved, schema = _begin(table, request, out if resume else None, resume, client)
    dataset = encode(table, schema)
    warn(*dataset.warnings)
    by_task = as_choice("--order", request.order, ("file", "tasks")) == "tasks" and dataset.tasks is not None
    order: Any = np.argsort(pd.factorize(dataset.tasks)[0], kind="stable") if by_task else slice(None)
    stream = Stream(dataset.X[order], dataset.y[order], None if dataset.tasks is None else dataset.tasks[order])
    before = np.empty((2, 0)) if saved is None else continue_on(model, saved, schema, stream)
    X = checked_numbers("a feature", filled(stream.X, schema).X, np.array(schema.feature_names, dtype=object))
    if unlabelled := int(np.isnan(stream.y).sum()):
        warn(f"{unlabelled:,} rows have no target. They are predicted, but not learned.")
    if out is not None:
        make_folder(out)

    def keep(forecasts: np.ndarray) -> None:
        if out is not None and model.__sklearn_is_fitted__():
            save_checkpoint(out / "model.ewa", model, request._asdict(), schema, stream, forecasts)

    predictions, half_widths = _learn(model, schema, stream._replace(X=X), before, keep)
    record = Record(stream.y, predictions, stream.tasks, None if model._binary else half_widths, model._binary)
    if out is not None:
        from ewa.report.page import write_report

        back: Any = np.argsort(order) if by_task else order
        spread = np.full(len(predictions), np.nan) if model._binary else half_widths
        write_csv(out / "predictions.csv", prediction_columns(dataset, predictions[back], spread[back]))
        write_report(out / "report.html", Path(table.name).name, schema.describe(), model, record.learned())
        say(f"Wrote predictions.csv, model.ewa and report.html in {out}")
    _print_result(model, schema, record.learned(), as_json)


def prediction_columns(dataset: Any, predictions: np.ndarray, half_widths: np.ndarray) -> dict[str, Any]:
    return {
        "row": np.arange(len(predictions)),
        "task": [None] * len(predictions) if dataset.tasks is None else dataset.tasks,
        "y": dataset.y,
        "prediction": predictions,
        "lower": predictions - half_widths,
        "upper": predictions + half_widths,
    }


def _begin(
    table: Table, request: Request, out: Path | None, resume: bool, client: Any
) -> tuple[Any, Schema | None, Schema]:
    """The model, the schema that it was saved with if any, and the schema for this table."""
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run to go on with.")
    if out is not None and (out / "model.ewa").exists():
        model, saved = open_checkpoint(out / "model.ewa", request._asdict(), client)
        say(f"Resuming after row {model._run['forecasts'].shape[1]:,}")
        return model, saved, saved.extended(table)
    if resume:
        warn(f"{out} holds no model.ewa, so the run starts from the first row.")
    schema = new_schema(
        table, request.features, request.drop, target=request.target, task=request.task, kind=request.kind
    )
    kind = SingleIndexClassifier if schema.classes else SingleIndexRegressor
    model = kind(
        structure=request.structure, half_life=request.half_life, n_jobs=-1, random_state=request.seed, client=client
    )
    if schema.classes:
        model.classes_ = np.array(
            list(map(float, schema.classes)) if all(map(is_number, schema.classes)) else schema.classes
        )
    return model, None, schema


def _learn(
    model: Any, schema: Schema, stream: Stream, before: np.ndarray, keep: Callable[[np.ndarray], None]
) -> np.ndarray:
    """Every row's prediction and half-width, (2, rows). `keep` is given those so far, now and then and at the end."""
    (X, y, tasks), done, names = stream, before.shape[1], np.array(schema.feature_names, dtype=object)
    forecasts, known = np.hstack([before, np.full((2, len(y) - done), np.nan)]), ~np.isnan(y)
    cuts = np.union1d(np.append(np.flatnonzero(np.diff(known)) + 1, len(y)), np.arange(done, len(y), _BLOCK))
    due = time.monotonic() + CHECKPOINT_SECONDS
    with progress_bar(True, "Learning", len(y) - done) as report:
        for first, end in pairwise(cuts[cuts >= done]):
            rows, labels = slice(first, end), [None] * (end - first) if tasks is None else tasks[first:end].tolist()
            if known[first]:
                targets = model.classes_[y[rows].astype(int)] if model._binary else y[rows]
                forecasts[:, rows] = model._learn(X[rows], targets, labels, names)[1]
            elif model.__sklearn_is_fitted__():
                forecasts[:, rows] = model._engine.predict(X[rows], labels)
            if model.__sklearn_is_fitted__():
                forecasts[0, rows] = model._oriented(forecasts[0, rows])
            else:
                forecasts[0, rows] = 0.5 * model._binary
            report(end - first)
            if (now := time.monotonic()) > due and end < len(y):
                keep(forecasts[:, :end])
                due = time.monotonic() + max(CHECKPOINT_SECONDS, 20 * (time.monotonic() - now))
                if not sys.stderr.isatty():
                    say(f"{end:,} of {len(y):,} rows")
    keep(forecasts)
    return forecasts


def _print_result(model: Any, schema: Schema, record: Record, as_json: bool) -> None:
    figures, rows = record.figures(), len(record.y)
    tasks = 1 if record.tasks is None else len(set(record.tasks))
    if as_json:
        table = zip(schema.feature_names, np.transpose(read_index(model._engine)).tolist(), strict=True)
        index = {name: dict(zip(("weight", "std", "lower", "upper"), row, strict=True)) for name, row in table}
        facts = {"rows": rows, "tasks": tasks, "kind": schema.kind, "classes": schema.classes}
        columns = {feature.name: feature.type for feature in schema.features}
        print_json(facts | {"columns": columns, **figures, "structures": model.structure_weights_, "index": index})
        return
    print(f"{rows:,} row{'s' * (rows != 1)} in {tasks:,} task{'s' * (tasks != 1)}: {schema.describe()}")
    measures = {
        "loss": "Mean log loss" if record.log_loss else "Mean squared error",
        "score": "Mean over tasks" + ("" if record.log_loss else ", as a share of y's variance"),
    }
    for key, label in measures.items():
        if figures[key] is not None:
            print(f"{label}: {figures[key]:.4g} (running task mean: {figures['baseline_' + key]:.4g})")
    if figures["coverage"] is not None:
        print(f"Inside the 90% intervals: {figures['coverage']:.1%}")
    print(model.summary())
