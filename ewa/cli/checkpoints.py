"""A model's `_run`: how far `ewa run` got, so that the one file is a whole checkpoint."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ewa.model.readout import widen
from ewa.storage.models import load
from ewa.tables import Schema


class Stream(NamedTuple):
    """A table's rows in the order of learning. X is NaN where a feature is missing."""

    X: np.ndarray
    y: np.ndarray
    tasks: np.ndarray | None

    def digest(self, rows: int, columns: Any = slice(None)) -> str:
        digest = hashlib.sha256(repr(None if self.tasks is None else self.tasks[:rows].tolist()).encode())
        for values in (self.X[:rows, columns], self.y[:rows]):
            digest.update(np.where(np.isnan(values), np.nan, values + 0.0).tobytes())
        return digest.hexdigest()


def save_checkpoint(
    path: Path, model: Any, request: dict[str, Any], schema: Schema, stream: Stream, forecasts: np.ndarray
) -> None:
    """`forecasts` (2, rows done) are the predictions and half-widths so far."""
    digest = stream.digest(forecasts.shape[1])
    model._run = {"request": request, "schema": schema.to_dict(), "digest": digest, "forecasts": forecasts}
    model._run["learned"] = model._engine.seen
    model.save(path)


def open_checkpoint(path: Path, request: dict[str, Any], client: Any) -> tuple[Any, Schema]:
    model = load(path, client=client)
    if not hasattr(model, "_run"):
        raise ValueError(f"{path} was not written by ewa run, so it cannot be resumed. Choose another --out.")
    if model._engine.seen != model._run["learned"]:
        raise ValueError(f"{path} has learned other rows since ewa run wrote it. Choose another --out.")
    for name, then in model._run["request"].items():
        if then != request[name] and not (name == "kind" and "auto" in (then, request[name])):
            raise ValueError(
                f"{path} was run with --{name.replace('_', '-')} {then!r}, not {request[name]!r}. "
                "Give the same options, or leave out --resume to start again."
            )
    return model, Schema.from_dict(model._run["schema"])


def continue_on(model: Any, old: Schema, new: Schema, stream: Stream) -> np.ndarray:
    """The forecasts so far, if the table still starts with the same rows. The model gets room for new categories."""
    forecasts, firsts = model._run["forecasts"], np.cumsum([0] + [len(feature.names) for feature in new.features])
    places = np.concatenate([first + np.arange(len(f.names)) for first, f in zip(firsts, old.features, strict=False)])
    if len(stream.y) < forecasts.shape[1] or stream.digest(forecasts.shape[1], places) != model._run["digest"]:
        by_task = " With --order tasks, rows may only be added to the last task or to new ones."
        raise ValueError(
            f"the table's first {forecasts.shape[1]:,} rows are not those that the model learned: earlier rows were "
            f"changed, removed or moved. Only append rows, or leave out --resume to start again."
            + by_task
            * (model._run["request"]["order"] == "tasks")
        )
    if firsts[-1] > len(places):
        widen(model._engine, places, int(firsts[-1]))
        model.n_features_in_, model.feature_names_in_ = int(firsts[-1]), np.array(new.feature_names, dtype=object)
    return forecasts
