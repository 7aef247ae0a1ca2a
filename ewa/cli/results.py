"""A run's results, as columns of a file and as text."""

from typing import Any

import numpy as np

from ewa import scores
from ewa.cli.learner import Learner
from ewa.cli.shell import print_json, warn
from ewa.scores import Record
from ewa.tables import Dataset, Schema, Table
from ewa.tables.identity import identifying_columns
from ewa.tables.labels import cell_labels

PREDICTIONS, MODEL, REPORT = "predictions.csv", "model.ewa", "report.html"
_NAMED_ROWS = 10  # in a warning


def prediction_columns(table: Table, dataset: Dataset, forecasts: np.ndarray, rows: Any = None) -> dict[str, Any]:
    """For the forecasts of these rows of a table, by default all."""
    assert dataset.schema is not None
    rows = np.arange(len(dataset)) if rows is None else rows
    columns = {
        "row": rows,
        "task": [None] * len(rows) if dataset.tasks is None else dataset.tasks[rows],
        "y": dataset.y[rows],
        "prediction": forecasts[:, 0],
        "lower": forecasts[:, 1],
        "upper": forecasts[:, 2],
    }
    if dataset.schema.classes:
        columns |= _class_columns(dataset.schema.classes, dataset.y[rows], forecasts)
    for column in identifying_columns(table, dataset.schema):
        codes, labels = cell_labels(column)
        name = f"input:{column.name}" if column.name in columns else column.name
        columns[name] = np.array(labels, dtype=object)[codes[rows]]
    return columns


def _class_columns(classes: tuple[str, ...], y: np.ndarray, forecasts: np.ndarray) -> dict[str, Any]:
    names = np.array([*classes, None], dtype=object)
    is_forecast = ~np.isnan(forecasts[:, 0])
    if len(classes) <= 2:
        probabilities = np.column_stack([1 - forecasts[:, 0], forecasts[:, 0]])[:, -len(classes) :]
        columns = {"likeliest": names[np.where(is_forecast, probabilities.argmax(axis=1), -1)]}
    else:
        probabilities, nothing = forecasts, np.full(len(y), np.nan)
        actual = names[np.nan_to_num(y, nan=-1).astype(int)]
        likeliest = names[np.where(is_forecast, forecasts.argmax(axis=1), -1)]
        columns = {"y": actual, "prediction": likeliest, "lower": nothing, "upper": nothing, "likeliest": likeliest}
    return columns | {f"p({name})": column for name, column in zip(classes, probabilities.T, strict=True)}


def warn_of_wild_rows(name: str, lines: np.ndarray, y: np.ndarray) -> None:
    if len(lines):
        named = ", ".join(f"{line} (y = {value:g})" for line, value in zip(lines[:_NAMED_ROWS], y, strict=False))
        more = f" and {len(lines) - _NAMED_ROWS:,} more" if len(lines) > _NAMED_ROWS else ""
        warn(f"{name}: a y far from its forecast was set aside, in line{'s' * (len(lines) > 1)} {named}{more}.")


def print_result(learner: Learner, schema: Schema, record: Record, wild: np.ndarray, as_json: bool) -> None:
    """`wild` has the record's rows that were set aside."""
    rows, tasks = len(record.y), int(record.codes.max()) + 1
    several = len(learner.estimators) > 1
    if as_json:
        facts = {"rows": rows, "tasks": tasks, "kind": schema.kind, "classes": schema.classes}
        columns = {feature.name: feature.type for feature in schema.features}
        models = [_model_facts(one) for one in learner.estimators]
        described = {"by_class": dict(zip(schema.classes or (), models, strict=True))} if several else models[0]
        print_json(facts | {"columns": columns, **record.figures(), **described})
        return
    print(f"{counted(rows, 'row')} in {counted(tasks, 'task')}: {schema.describe()}")
    _print_figures(record)
    if len(wild):
        rest = record.only(np.delete(np.arange(rows), wild))
        print(f"Mean squared error without {counted(len(wild), 'row')} set aside: {_loss_beside_baseline(rest)}")
    if not several:
        print(learner.model.summary())


def print_update(record: Record, learned: int, repeated: int, unlabelled: int, as_json: bool) -> None:
    total = len(record.y)
    recent = record.learned().from_the_last(learned)
    if as_json:
        counts = {"learned": learned, "repeated": repeated, "without_target": unlabelled, "rows": total}
        print_json(counts | recent.figures())
        return
    print(f"Learned {counted(learned, 'new row')}; the model has now learned {total:,}.")
    if unlabelled:
        print(f"{counted(unlabelled, 'row')} had no target, and can be sent again with one.")
    _print_figures(recent)


def _model_facts(model: Any) -> dict[str, Any]:
    described = model.describe()
    index = described.features[["weight", "std", "lower", "upper"]].to_dict("index")
    return {"structures": model.structure_weights_, "index": index, "index_structure": described.index_structure}


def _print_figures(record: Record) -> None:
    figures = record.figures()
    if figures["loss"] is None:
        return
    measure = "log loss" if record.log_loss else "squared error"
    print(f"Mean {measure}: {_loss_beside_baseline(record)}")
    if figures["score"] is not None:
        label = "Mean over tasks" if record.log_loss else "Mean over tasks, as a share of y's variance"
        print(f"{label}: {figures['score']:.4g} (running task mean: {figures['baseline_score']:.4g})")
    if figures["coverage"] is not None:
        print(f"Inside the 90% intervals: {figures['coverage']:.1%}")


def _loss_beside_baseline(record: Record) -> str:
    means, best = record.losses.mean(), record.best_baseline
    return f"{means[scores.MODEL]:.4g} (best simple baseline, the {best}: {means[best]:.4g})"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
