"""How far `ewa run` got. It is kept in the model's `metadata_`, so that the one file is a whole checkpoint."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ewa import load
from ewa.tables import Schema

_KEY = "ewa run"


class Stream(NamedTuple):
    """A table's rows in the order of learning. X is NaN where a feature is missing."""

    X: np.ndarray
    y: np.ndarray
    tasks: np.ndarray | None

    def digest(self, rows: int, columns: Any = slice(None)) -> str:
        digest = hashlib.sha256(repr(None if self.tasks is None else self.tasks[:rows].tolist()).encode())
        for values in (self.X[:rows, columns], self.y[:rows]):
            digest.update(np.where(np.isnan(values), np.nan, values + 0.0).tobytes())  # one NaN, and one 0
        return digest.hexdigest()


class Checkpoint(NamedTuple):
    model: Any
    schema: Schema
    forecasts: np.ndarray  # (rows done, 3): each row's prediction, and its interval's ends


def saved_schema(model: Any) -> Schema | None:
    """That of the table which `ewa run` made this model from, if it did."""
    run = getattr(model, "metadata_", {}).get(_KEY)
    return None if run is None else Schema.from_dict(run["schema"])


def save_checkpoint(path: Path, checkpoint: Checkpoint, options: dict[str, Any], stream: Stream) -> None:
    model, schema, forecasts = checkpoint
    model.metadata_[_KEY] = {
        "options": options,
        "schema": schema.to_dict(),
        "digest": stream.digest(len(forecasts)),
        "rows_learned": model.n_samples_seen_,
        "forecasts": forecasts,
    }
    model.save(path)


def open_checkpoint(path: Path, options: dict[str, Any], client: Any) -> Checkpoint:
    model = load(path, client=client)
    schema = saved_schema(model)
    if schema is None:
        raise ValueError(f"{path} was not written by ewa run, so it cannot be resumed. Choose another --out.")
    run = model.metadata_[_KEY]
    if model.n_samples_seen_ != run["rows_learned"]:
        raise ValueError(f"{path} has learned other rows since ewa run wrote it. Choose another --out.")
    for name, then in run["options"].items():
        if then != options[name] and not (name == "kind" and "auto" in (then, options[name])):
            raise ValueError(
                f"{path} was run with --{name.replace('_', '-')} {then!r}, not {options[name]!r}. "
                "Give the same options, or leave out --resume to start again."
            )
    return Checkpoint(model, schema, run["forecasts"])


def continued(checkpoint: Checkpoint, schema: Schema, stream: Stream) -> Checkpoint:
    """The checkpoint under a schema that may have more categories, if the table still starts with the same rows."""
    model, old, forecasts = checkpoint
    run, done = model.metadata_[_KEY], len(forecasts)
    firsts = np.cumsum([0] + [len(feature.names) for feature in schema.features[:-1]])
    places = np.concatenate(
        [first + np.arange(len(one.names)) for first, one in zip(firsts, old.features, strict=True)]
    )
    if len(stream.y) < done or stream.digest(done, places) != run["digest"]:
        message = (
            f"the table's first {done:,} rows are not those that the model learned: earlier rows were "
            "changed, removed or moved. Only append rows, or leave out --resume to start again."
        )
        if run["options"]["order"] == "tasks":
            message += " With --order tasks, rows may only be added to the last task or to new ones."
        raise ValueError(message)
    if len(schema.feature_names) > len(places):
        model.add_features(schema.feature_names)
    return Checkpoint(model, schema, forecasts)
