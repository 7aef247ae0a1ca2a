"""An estimator's state as a saved file holds it."""

import numpy as np

from ewa.estimators.classes import Classes, labels_of
from ewa.estimators.state import State
from ewa.model.history import Batch
from ewa.model.saving import MODEL, row_fields
from ewa.tables import Schema
from ewa.tables.filling import RunningMeans
from samplers.storage.fields import ANY, Array, Converted, Field, Items, Lengths, OrNone, Record

_STATE = Record(
    State,
    models=Items(MODEL, kind=tuple),
    classes=OrNone(Record(Classes, sorted=ANY, seen=Converted(ANY, list, labels_of))),
    columns=ANY,
    feature_names=OrNone(Items(ANY, "features", kind=lambda names: np.array(names, object))),
    schema=OrNone(Converted(ANY, Schema.to_dict, Schema.from_dict)),
    means=OrNone(Record(RunningMeans, first=Array("features"), total=Array("features"), rows=Array("features"))),
    left_out=OrNone(Record(Batch, labels=Items(ANY, "rows left out"), **row_fields("rows left out"))),
    tables=OrNone(Array("tables", 2, dtype=np.uint64)),
)


class _SavedState(Field):
    def write(self, value: State) -> dict:
        return _STATE.write(value)

    def read(self, saved: dict, lengths: Lengths) -> State:
        state = _STATE.read(saved, lengths)
        schema = state.schema
        classes = state.classes
        sizes = lengths["features"], lengths["identifiers"]
        if schema is not None and (len(schema.feature_names), len(schema.identifiers)) != sizes:
            raise ValueError("the columns do not match the rows")
        if classes is not None and (not classes.seen or set(classes.seen) != set(labels_of(classes.sorted))):
            raise ValueError("the classes are not those that were learned")
        if len(state.models) != (1 if classes is None else classes.models):
            raise ValueError("a class has no model")
        return state


STATE = _SavedState()
