"""`ewa predict`."""

import sys
from dataclasses import replace
from pathlib import Path

from ewa.cli.inputs import encoded, warn_of_gaps, warn_of_unknown_columns
from ewa.cli.learner import Learner
from ewa.cli.outputs import make_folder, refuse_to_replace
from ewa.cli.results import PREDICTIONS, prediction_columns
from ewa.tables import Table, write_csv


def output_file(out: Path, sources: list[str | Path]) -> Path:
    """`out` if it names a CSV file, and else a file in that folder."""
    file = out if out.suffix.lower() == ".csv" else out / PREDICTIONS
    for source in sources:
        refuse_to_replace(source, out.parent, [out.name])
        refuse_to_replace(source, file.parent, [file.name])
    if file != out:
        make_folder(out)
    return file


def predict_table(path: Path, table: Table, task: str | None, level: float, file: Path | None) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, not {level}.")
    learner = Learner.open(path)
    schema = learner.schema_for(table, task)
    if task is None and schema.task is not None and table.find(schema.task) is None:
        schema = replace(schema, task=None)
    dataset = encoded(table, schema, need_target=False)
    warn_of_unknown_columns(table, schema)
    warn_of_gaps(dataset)
    learner.warn_of_unknown_tasks(dataset, "such rows get what all tasks have in common")
    write_csv(file or sys.stdout, prediction_columns(table, dataset, learner.predict(dataset, level)))
