"""Every workload, by name. Its module is imported only in the process that runs it."""

from importlib import import_module
from typing import NamedTuple

from benchmarks.measure import Settings
from benchmarks.rows import Row


class Workload(NamedTuple):
    module: str  # in benchmarks.workloads
    function: str  # takes Settings, and yields Rows
    cores: int = 1

    def run(self, settings: Settings) -> list[Row]:
        return list(getattr(import_module(f"benchmarks.workloads.{self.module}"), self.function)(settings))


WORKLOADS = {
    "A": Workload("exact", "bulk"),
    "B": Workload("exact", "single"),
    "C": Workload("truncated", "link_posterior"),
    "D": Workload("index", "index_posterior"),
    "E": Workload("lifelong", "learning"),
    "F": Workload("scaling", "sizes"),
    "G": Workload("scaling", "threads", cores=2),
    "H": Workload("logistic", "user_loss"),
    "rounds": Workload("rounds", "online_rounds"),
    "ball": Workload("ball", "ball_learner"),
    "tables": Workload("tables", "public_tables"),
    "million": Workload("tables", "million_rows"),
    "dask": Workload("cluster", "moves", cores=2),
    "dcml": Workload("meta", "long_stream"),
}
