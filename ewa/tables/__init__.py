"""Tables as people save them, turned into arrays: ``read_table``, ``infer_schema``, ``encode``, ``fill_from_past``."""

from ewa.limits import MAX_FEATURES
from ewa.tables.dataset import Dataset, encode
from ewa.tables.filling import Filled, fill_from_past
from ewa.tables.inference import infer_schema
from ewa.tables.messages import TableError, printable
from ewa.tables.reading import read_table
from ewa.tables.schema import Schema
from ewa.tables.table import Table
from ewa.tables.times import with_time
from ewa.tables.writing import write_csv

__all__ = [
    "MAX_FEATURES",
    "Dataset",
    "Filled",
    "Schema",
    "Table",
    "TableError",
    "encode",
    "fill_from_past",
    "infer_schema",
    "printable",
    "read_table",
    "with_time",
    "write_csv",
]
