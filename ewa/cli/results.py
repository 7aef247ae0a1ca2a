"""A run's results, as columns of a file and as text."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from ewa import scores
from ewa.cli.learner import Learner, Outcome
from ewa.cli.shell import print_json, warn
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table
from ewa.tables.identity import identifying_columns
from ewa.tables.labels import cell_labels
from ewa.tables.matching import spelling
from ewa.tables.messages import listed, printable

PREDICTIONS = "predictions.csv"
MODEL = "model.ewa"
REPORT = "report.html"
_NAMED_ROWS = 10  # in a warning
_LISTED_REPLACEMENTS = 50  # lines of text; --json has them all


def prediction_columns(table: Table, dataset: Dataset, forecasts: np.ndarray, rows: Any = None) -> dict[str, Any]:
    """For the forecasts of these rows of a table, by default all."""
    assert dataset.schema is not None
    rows = np.arange(len(dataset)) if rows is None else rows
    columns = forecast_columns(dataset, forecasts, rows)
    for column in identifying_columns(table, dataset.schema):
        codes, labels = cell_labels(column)
        name = f"input:{column.name}" if column.name in columns else column.name
        columns[name] = np.array(labels, dtype=object)[codes[rows]]
    return columns


def forecast_columns(dataset: Dataset, forecasts: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
    assert dataset.schema is not None
    tasks = [None] * len(rows) if dataset.tasks is None else dataset.tasks[rows]
    columns = {
        "row": rows,
        "task": list(map(spelling, tasks)) if len(dataset.schema.task_columns) > 1 else tasks,
        "y": dataset.y[rows],
        "prediction": forecasts[:, 0],
        "lower": forecasts[:, 1],
        "upper": forecasts[:, 2],
    }
    if dataset.schema.classes:
        columns |= _class_columns(dataset.schema.classes, dataset.y[rows], forecasts)
    return columns


def time_text(times: pd.Index) -> np.ndarray:
    """Dates in ISO form, with no time of day if all are at midnight. Whole numbers have no decimals."""
    if times.dtype.kind == "M":
        return times.astype(str).to_numpy(object)
    return times.to_numpy(np.int64) if (times % 1 == 0).all() else times.to_numpy()


def _class_columns(classes: tuple[str, ...], y: np.ndarray, forecasts: np.ndarray) -> dict[str, Any]:
    names = np.array([*classes, None], dtype=object)
    is_forecast = ~np.isnan(forecasts[:, 0])
    if len(classes) <= 2:
        probabilities = np.column_stack([1 - forecasts[:, 0], forecasts[:, 0]])[:, -len(classes) :]
        columns = {"likeliest": names[np.where(is_forecast, probabilities.argmax(axis=1), -1)]}
    else:
        probabilities = forecasts
        nothing = np.full(len(y), np.nan)
        actual = names[np.nan_to_num(y, nan=-1).astype(int)]
        likeliest = names[np.where(is_forecast, forecasts.argmax(axis=1), -1)]
        columns = {"y": actual, "prediction": likeliest, "lower": nothing, "upper": nothing, "likeliest": likeliest}
    return columns | {f"p({name})": column for name, column in zip(classes, probabilities.T, strict=True)}


def warn_of_outliers(name: str, lines: np.ndarray, y: np.ndarray) -> None:
    if len(lines):
        named = ", ".join(f"{line} (y = {value:g})" for line, value in zip(lines[:_NAMED_ROWS], y, strict=False))
        more = f" and {len(lines) - _NAMED_ROWS:,} more" if len(lines) > _NAMED_ROWS else ""
        warn(f"{name}: a y far from its forecast was set aside, in line{'s' * (len(lines) > 1)} {named}{more}.")


def print_result(learner: Learner, schema: Schema, record: Record, outliers: np.ndarray, as_json: bool) -> None:
    """`outliers` has the record's rows that were set aside."""
    rest = record.only(np.delete(np.arange(len(record.y)), outliers)).learned()
    record = record.learned()
    rows = len(record.y)
    tasks = int(record.codes.max()) + 1
    several = len(learner.estimators) > 1
    if as_json:
        facts = {"rows": rows, "tasks": tasks, "kind": schema.kind, "classes": schema.classes}
        facts["time"] = schema.time[0].name if schema.time else None
        columns = {feature.name: feature.type for feature in schema.features}
        models = [_model_facts(one) for one in learner.estimators]
        described = {"by_class": dict(zip(schema.classes or (), models, strict=True))} if several else models[0]
        print_json(facts | {"columns": columns, **record.figures(), **described})
        return
    print(f"{counted(rows, 'row')} in {counted(tasks, 'task')}: {schema.describe()}")
    if schema.time:
        print(f"Learned in the order of {listed([one.name for one in schema.time])}.")
    _print_figures(record)
    if len(outliers) and len(rest.scored):
        print(f"Mean squared error without {counted(len(outliers), 'row')} set aside: {_loss_beside_baseline(rest)}")
    if not several:
        print(learner.model.summary())


def print_update(record: Record, table: Dataset, outcome: Outcome, as_json: bool) -> None:
    total = len(record.y)
    recent = record.scoring(outcome.numbers).learned()
    counts = Counter(outcome.status.tolist())
    new = counts["new"]
    replaced = counts["replaced"]
    unchanged = counts["unchanged"]
    replacements = _replacements(table, outcome)
    if as_json:
        facts = {"new": new, "replaced": replaced, "unchanged": unchanged, "too_old": counts["too old"]}
        facts |= {"without_target": counts["no y"], "without_weight": counts["no weight"]}
        facts |= {"learned": new + replaced, "repeated": unchanged, "rows": total}
        print_json(facts | {"replaced_rows": replacements} | recent.figures())
        return
    too_old = f", {counts['too old']:,} too old to keep" if counts["too old"] else ""
    print(
        f"Learned {counted(new, 'new row')}, {replaced:,} replaced, {unchanged:,} unchanged{too_old}; "
        f"the model has now learned {total:,}."
    )
    for row in replacements[:_LISTED_REPLACEMENTS]:
        which = ", ".join(str(row[name]) for name in ("task", "time") if row[name] is not None) or "a row"
        print(printable(f"  Line {row['line']} replaced {which}: y was {row['earlier_y']}, and is {row['y']}."))
    if len(replacements) > _LISTED_REPLACEMENTS:
        print(f"  And {len(replacements) - _LISTED_REPLACEMENTS:,} more, which --json would have listed.")
    if counts["no y"]:
        print(f"{counted(counts['no y'], 'row')} had no target, and can be sent again with one.")
    if counts["no weight"]:
        print(f"{counted(counts['no weight'], 'row')} had the weight 0, and so stayed out.")
    _print_figures(recent)


def _replacements(table: Dataset, outcome: Outcome) -> list[dict[str, Any]]:
    is_replaced = outcome.status == "replaced"
    rows = table[is_replaced]
    schema = table.schema
    assert schema is not None
    nothing = [None] * len(rows)

    def shown(y: np.ndarray) -> list[Any]:
        return [schema.classes[int(value)] for value in y] if schema.classes else y.tolist()

    columns = {
        "line": rows.lines.tolist(),
        "task": nothing if rows.tasks is None else list(map(spelling, rows.tasks)),
        "time": nothing if rows.times is None else time_text(schema.shown_times(rows.times)).tolist(),
        "earlier_y": shown(outcome.earlier_y[is_replaced]),
        "y": shown(rows.y),
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _model_facts(model: Any) -> dict[str, Any]:
    described = model.describe()
    index = described.features[["weight", "std", "lower", "upper"]].to_dict("index")
    return {"structures": model.structure_weights_, "index": index, "index_structure": described.index_structure}


def _print_figures(record: Record) -> None:
    figures = record.figures()
    if figures["loss"] is None:
        return
    measure = "log loss" if record.log_loss else "squared error"
    print(f"Mean {measure}, {record.distance}: {_loss_beside_baseline(record)}")
    if len((settled := record.past_the_start()).scored) < len(record.scored):
        print(f"Without each task's first rows: {_loss_beside_baseline(settled)}")
    if figures["score"] is not None:
        label = "Mean over tasks" if record.log_loss else "Mean over tasks, as a share of y's variance"
        print(f"{label}: {figures['score']:.4g} (running task mean: {figures['baseline_score']:.4g})")
    if figures["coverage"] is not None:
        print(f"Inside the 90% intervals: {figures['coverage']:.1%}")


def _loss_beside_baseline(record: Record) -> str:
    means = record.losses.mean()
    best = record.best_baseline
    return f"{means[scores.MODEL]:.4g} (best simple baseline, the {best}: {means[best]:.4g})"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
