"""A model as it was before it began to learn some rows, so that Ctrl-C or an error can be undone.

Taking a snapshot costs nothing that grows with the history. Learning replaces attributes, appends to arrays, and
overwrites only the tasks' lists, filter states, tallies and records. The first two can be computed again from the rows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ewa.model.history import NONE, History
from ewa.model.model import Model
from ewa.model.structure import Structure, no_states
from samplers.toolkit import Growing


class Snapshot:
    def __init__(self, model: Model, labels: Sequence[Hashable]) -> None:
        """Before rows with these labels are learned."""
        history = model.history
        self._model = dict(vars(model))
        self._rows = history.columns
        self._labels = history.codes
        self._tasks = len(history.codes)
        codes = history.codes_of(list(set(labels)))
        self._touched = codes[codes != NONE]
        # Without their states, which a refresh can then free.
        self._structures: dict[str, dict[str, Any]] = {
            name: vars(one) | {"states": no_states()} for name, one in model.structures.items()
        }
        self._model["smoothers"] = {name: one.without_states() for name, one in model.smoothers.items()}
        self._tallies = {name: one.tallies.values[self._touched] for name, one in model.structures.items()}
        self._records = model.intervals.records.values[self._touched] if model.likelihood.has_noise else None

    def restored(self) -> Model:
        """A new model. The snapshot stays as it is, so this may itself be interrupted."""
        history = History(*self._rows, list(islice(self._labels, self._tasks)))
        structures = {
            name: replace(Structure(**fields), tallies=self._undone(fields["tallies"], self._tallies[name]))
            for name, fields in self._structures.items()
        }
        model = replace(Model(**self._model), history=history, structures=structures)
        model.smoothers = {name: one.without_states() for name, one in model.smoothers.items()}
        if self._records is not None:
            model.intervals = replace(model.intervals, records=self._undone(model.intervals.records, self._records))
        model.rebuild_states()
        return model

    def _undone(self, by_task: Growing, touched: np.ndarray) -> Growing:
        values = by_task.values.copy()
        values[self._touched] = touched
        return Growing(values)
