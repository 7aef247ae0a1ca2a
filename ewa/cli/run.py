"""`ewa run`."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ewa import SingleIndexClassifier, SingleIndexRegressor
from ewa.cli.checkpoints import Checkpoint, Stream, continued, open_checkpoint, save_checkpoint
from ewa.cli.inputs import encoded, filled, new_schema
from ewa.cli.outputs import claimed, keep_aside
from ewa.cli.results import prediction_columns, print_result
from ewa.cli.shell import say, warn
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table, write_csv
from ewa.tables.numbers import is_number
from samplers.toolkit import as_choice, progress_bar

_PREDICTIONS, _MODEL, _REPORT = FILES = ("predictions.csv", "model.ewa", "report.html")
EARLIER_FILES = (*FILES, "trace.png", "rank.png", "posterior.nc")  # with what `ewa diagnose` wrote about that model

CHECKPOINT_SECONDS = 10.0  # of work that a kill may cost
_SAVING_SHARE = 0.05  # of the time: once saving is slow, checkpoints become rarer
_BLOCK = 1024  # rows between two looks at the clock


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


def run_table(
    table: Table, options: Options, out: Path | None, *, resume: bool = False, as_json: bool = False, client: Any = None
) -> None:
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run to go on with.")
    with claimed(out):
        resumed = _resumed(out, options, client) if resume and out is not None else None
        if resumed is None:
            roles = {"target": options.target, "task": options.task, "kind": options.kind}
            schema = new_schema(table, options.features, options.drop, **roles)
        else:
            schema = resumed.schema.extended(table)
        dataset = encoded(table, schema)
        order = _learning_order(dataset, options.order)
        stream = Stream(dataset.X[order], dataset.y[order], None if dataset.tasks is None else dataset.tasks[order])
        if resumed is None:
            start = Checkpoint(_new_model(schema, options, client), schema, np.empty((0, 3)))
        else:
            start = continued(resumed, schema, stream)
        forecasts = _learn(start, stream, _keeper(out, options, stream, resumed=resumed is not None))
        intervals = None if schema.classes else forecasts[:, 1:]
        record = Record(stream.y, forecasts[:, 0], stream.tasks, intervals, bool(schema.classes)).learned()
        if out is not None:
            from ewa.report.page import write_report

            in_file_order = np.empty(forecasts.shape)
            in_file_order[order] = forecasts
            write_csv(out / _PREDICTIONS, prediction_columns(dataset, in_file_order))
            write_report(out / _REPORT, Path(table.name).name, schema.describe(), start.model, record)
            say(f"Wrote predictions.csv, model.ewa and report.html in {out}")
    print_result(start.model, schema, record, as_json)


def _keeper(out: Path | None, options: Options, stream: Stream, *, resumed: bool) -> Callable[[Checkpoint], None]:
    """What saves a checkpoint. Another run's results stay where they are until there is something to replace them."""
    owns_folder = resumed

    def keep(checkpoint: Checkpoint) -> None:
        nonlocal owns_folder
        if out is not None and hasattr(checkpoint.model, "n_features_in_"):
            if not owns_folder:
                keep_aside(out, EARLIER_FILES)
                owns_folder = True
            save_checkpoint(out / _MODEL, checkpoint, options._asdict(), stream)

    return keep


def _resumed(out: Path, options: Options, client: Any) -> Checkpoint | None:
    if not (out / _MODEL).exists():
        warn(f"{out} holds no model.ewa, so the run starts from the first row.")
        return None
    checkpoint = open_checkpoint(out / _MODEL, options._asdict(), client)
    say(f"Resuming after row {len(checkpoint.forecasts):,}")
    return checkpoint


def _learning_order(dataset: Dataset, order: str) -> Any:
    if as_choice("--order", order, ("file", "tasks")) == "tasks" and dataset.tasks is not None:
        return np.argsort(pd.factorize(dataset.tasks)[0], kind="stable")
    return slice(None)


def _new_model(schema: Schema, options: Options, client: Any) -> Any:
    kind = SingleIndexClassifier if schema.classes else SingleIndexRegressor
    return kind(
        structure=options.structure, half_life=options.half_life, n_jobs=-1, random_state=options.seed, client=client
    )


def _targets(schema: Schema, y: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """y as the estimator takes it, and what else `learn_rows` needs."""
    if not schema.classes:
        return y, {}
    classes = (
        [float(label) for label in schema.classes] if all(map(is_number, schema.classes)) else list(schema.classes)
    )
    return np.array([*classes, None], dtype=object)[np.nan_to_num(y, nan=2).astype(int)], {"classes": classes}


def _learn(start: Checkpoint, stream: Stream, keep: Callable[[Checkpoint], None]) -> np.ndarray:
    """Every row's forecast. `keep` is given those so far, now and then and at the end."""
    model, schema, before = start
    X = pd.DataFrame(filled(stream.X, schema).X, columns=schema.feature_names, copy=False)
    y, extras = _targets(schema, stream.y)
    if unlabelled := int(np.isnan(stream.y).sum()):
        warn(f"{unlabelled:,} rows have no target. They are predicted, but not learned.")
    forecasts = np.full((len(y), 3), np.nan)
    forecasts[: len(before)] = before
    due = time.monotonic() + CHECKPOINT_SECONDS
    with progress_bar(True, "Learning", len(y) - len(before)) as report:
        for first in range(len(before), len(y), _BLOCK):
            rows = slice(first, min(first + _BLOCK, len(y)))
            result = model.learn_rows(
                X[rows], y[rows], tasks=None if stream.tasks is None else stream.tasks[rows], **extras
            )
            forecasts[rows, 0] = result.predictions
            if result.intervals is not None:
                forecasts[rows, 1:] = result.intervals
            report(rows.stop - first)
            now = time.monotonic()
            if now > due and rows.stop < len(y):
                keep(Checkpoint(model, schema, forecasts[: rows.stop]))
                due = time.monotonic() + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / _SAVING_SHARE)
                if not sys.stderr.isatty():
                    say(f"{rows.stop:,} of {len(y):,} rows")
    keep(Checkpoint(model, schema, forecasts))
    return forecasts
