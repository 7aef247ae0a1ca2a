"""How far `ewa run` got. It is kept in the model's `metadata_`, so that the one file is a whole checkpoint."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ewa.cli.learner import Learner
from ewa.tables import Dataset

_KEY = "ewa run"


class Checkpoint(NamedTuple):
    learner: Learner
    forecasts: np.ndarray  # of the rows done, as the learner makes them
    numbers: np.ndarray  # of those rows among all learned, or -1


def save_checkpoint(path: Path, checkpoint: Checkpoint, options: dict[str, Any], stream: Dataset) -> None:
    learner, forecasts, numbers = checkpoint
    learner.model.metadata_[_KEY] = {
        "options": options,
        "digest": _digest(stream[: len(forecasts)]),
        "rows_learned": learner.model.n_samples_seen_,
        "forecasts": forecasts,
        "numbers": numbers,
    }
    learner.model.save(path)


def open_checkpoint(path: Path, options: dict[str, Any], client: Any) -> Checkpoint:
    learner = Learner.open(path, client)
    run = learner.model.metadata_.get(_KEY)
    if run is None:
        raise ValueError(f"{path} was not written by ewa run, so it cannot be resumed. Choose another --out.")
    if learner.model.n_samples_seen_ != run["rows_learned"]:
        raise ValueError(f"{path} has learned or removed rows since ewa run wrote it. Go on with ewa update.")
    for name, then in run["options"].items():
        if then != options[name] and not (name == "kind" and "auto" in (then, options[name])):
            raise ValueError(
                f"{path} was run with --{name.replace('_', '-')} {then!r}, not {options[name]!r}. "
                "Give the same options, or leave out --resume to start again."
            )
    return Checkpoint(learner, run["forecasts"], run["numbers"])


def check_continues(checkpoint: Checkpoint, stream: Dataset) -> None:
    """The table may have more rows and more categories, but must start with the same rows."""
    assert stream.schema is not None
    model = checkpoint.learner.model
    done = len(checkpoint.forecasts)
    run = model.metadata_[_KEY]
    if len(stream) < done or _digest(stream[:done], stream.schema.places_of(model.schema_)) != run["digest"]:
        message = (
            f"the table's first {done:,} rows are not those that the model learned: earlier rows were changed, "
            "removed or moved. For new rows or late labels use ewa update, or leave out --resume to start again."
        )
        if run["options"]["order"] == "tasks":
            message += " With --order tasks, rows may only be added to the last task or to new ones."
        raise ValueError(message)


def _digest(rows: Dataset, columns: Any = slice(None)) -> str:
    digest = hashlib.sha256(repr(None if rows.tasks is None else rows.tasks.tolist()).encode())
    for values in (rows.X[:, columns], rows.y):
        digest.update(np.where(np.isnan(values), np.nan, values + 0.0).tobytes())  # one NaN, and one 0
    return digest.hexdigest()
