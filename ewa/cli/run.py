"""`ewa run`."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa.cli.checkpoints import Checkpoint, check_continues, open_checkpoint, save_checkpoint
from ewa.cli.inputs import as_key, column_names, encoded, new_schema, time_order, warn_of_gaps
from ewa.cli.learner import Learner, Outcome
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.results import MODEL, PREDICTIONS, REPORT, prediction_columns, print_result, warn_of_outliers
from ewa.cli.shell import say, warn
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table, with_time, write_csv
from ewa.tables.identity import only_labels, with_identifiers
from samplers.toolkit import as_choice

FILES = (PREDICTIONS, MODEL, REPORT)
EARLIER_FILES = (*FILES, "trace.png", "rank.png", "posterior.nc")  # with what `ewa diagnose` wrote about that model

CHECKPOINT_SECONDS = 10.0  # of work that a kill may cost
_SAVING_SHARE = 0.05  # of the time: once saving is slow, checkpoints become rarer


class Options(NamedTuple):
    """Those that decide the result. A resumed run must repeat them."""

    target: str
    task: str | None = None
    features: list[str] | None = None
    drop: list[str] | None = None
    kind: str = "auto"
    order: str = "file"
    structure: str = "auto"
    half_life: float | None = None
    seed: int = 0
    time: str = "auto"
    key: list[str] | None = None
    weight: str | None = None


def run_table(
    table: Table,
    options: Options,
    out: Path | None,
    *,
    resume: bool = False,
    allow_gap: bool = False,
    as_json: bool = False,
    client: Any = None,
    sampler: Callable[[Any], dict[str, Any]] | None = None,
) -> None:
    """`sampler` makes a further section of the report from the model."""
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run to go on with.")
    with claimed(out):
        resumed = _resumed(out, options, client) if resume and out is not None else None
        if resumed is None:
            schema = first_schema(table, options)
            learner = Learner.new(schema, client=client, **estimator_settings(table, options))
        else:
            learner = resumed.learner
            schema = learner.model.schema_.extended(table)
        dataset = encoded(table, schema)
        order = _learning_order(dataset, options.order)
        stream = dataset[order]
        if resumed is not None:
            check_continues(resumed, stream)
        keep = _keeper(out, options, stream, resumed=resumed is not None)
        forecasts = np.empty((len(dataset), learner.width))
        numbers = np.empty(len(dataset), int)
        done = _learn(resumed or Checkpoint(learner, forecasts[:0], numbers[:0]), stream, keep, allow_gap)
        forecasts[order] = done.forecasts
        numbers[order] = done.numbers
        keep(done)
        outliers = learner.model.describe().set_aside.index.to_numpy() if not schema.classes else numbers[:0]
        is_outlier = np.isin(numbers, outliers)
        warn_of_outliers(table.name, dataset.lines[is_outlier], dataset.y[is_outlier])
        record = Record.of(dataset, forecasts, numbers, learner.model.n_samples_seen_)
        if out is not None:
            from ewa.report.page import write_report

            write_csv(out / PREDICTIONS, prediction_columns(table, dataset, forecasts))
            write_report(
                out / REPORT,
                Path(table.name).name,
                learner.estimators,
                schema,
                record,
                sampler and sampler(learner.model),
            )
            say(f"Wrote predictions.csv, model.ewa and report.html in {out}")
    print_result(learner, schema, record, outliers, as_json)


def first_schema(table: Table, options: Options) -> Schema:
    roles = {"target": options.target, "task": column_names(table, [options.task or ""]), "kind": options.kind}
    key = as_key(table, options.key)
    time = _time_column(options)
    key = key if isinstance(key, list) else []
    weight = table.name_of(options.weight, "--weight") if options.weight else None
    drop = [*(options.drop or ()), *only_labels(table, key, time), *([weight] if weight else [])]
    schema = replace(new_schema(table, options.features, drop, **roles), weight=weight)
    return with_identifiers(table, with_time(table, schema, time, key=key), key)


def estimator_settings(table: Table, options: Options) -> dict[str, Any]:
    settings = {"structure": options.structure, "half_life": options.half_life, "random_state": options.seed}
    return settings | {"time_column": _time_column(options), "key": as_key(table, options.key), "n_jobs": -1}


def _time_column(options: Options) -> str | None:
    """Task after task, the rows have no common time."""
    if options.order == "tasks" and options.time not in ("auto", "none"):
        raise ValueError("--time learns the rows in time order, so it cannot go with --order tasks.")
    return None if options.order == "tasks" or options.time == "none" else options.time


def _keeper(out: Path | None, options: Options, stream: Dataset, *, resumed: bool) -> Callable[[Checkpoint], None]:
    """What saves a checkpoint. Another run's results stay where they are until there is something to replace them."""
    owns_folder = resumed

    def keep(checkpoint: Checkpoint) -> None:
        nonlocal owns_folder
        if out is not None and hasattr(checkpoint.learner.model, "n_features_in_"):
            if not owns_folder:
                keep_aside(out, EARLIER_FILES)
                owns_folder = True
            save_checkpoint(out / MODEL, checkpoint, options._asdict(), stream)

    return keep


def _resumed(out: Path, options: Options, client: Any) -> Checkpoint | None:
    if not (out / MODEL).exists():
        warn(f"{out} holds no model.ewa, so the run starts from the first row.")
        return None
    checkpoint = open_checkpoint(out / MODEL, options._asdict(), client)
    say(f"Resuming after row {len(checkpoint.forecasts):,}")
    return checkpoint


def _learning_order(dataset: Dataset, order: str) -> Any:
    if as_choice("--order", order, ("file", "tasks")) == "tasks" and dataset.tasks is not None:
        return np.argsort(pd.factorize(dataset.tasks)[0], kind="stable")
    return time_order(dataset)


def _learn(start: Checkpoint, stream: Dataset, keep: Callable[[Checkpoint], None], allow_gap: bool) -> Checkpoint:
    """`keep` is given the rows so far, now and then."""
    learner = start.learner
    first = len(start.forecasts)
    warn_of_gaps(stream)
    if unlabelled := int(np.isnan(stream.y).sum()):
        warn(f"{unlabelled:,} rows have no target. They are predicted, but not learned.")
    due = time.monotonic() + CHECKPOINT_SECONDS

    def so_far(outcome: Outcome, done: int) -> Checkpoint:
        forecasts = np.vstack([start.forecasts, outcome.forecasts[:done]])
        return Checkpoint(learner, forecasts, np.append(start.numbers, outcome.numbers[:done]))

    def keep_if_due(outcome: Outcome, done: int) -> None:
        nonlocal due
        now = time.monotonic()
        if now > due and first + done < len(stream):
            keep(so_far(outcome, done))
            due = time.monotonic() + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / _SAVING_SHARE)
            if not sys.stderr.isatty():
                say(f"{first + done:,} of {len(stream):,} rows")

    return so_far(learner.learn(stream[first:], keep_if_due, again=False, allow_gap=allow_gap), len(stream) - first)
