"""Every workload, by name. Its module is imported only in the process that runs it."""

from importlib import import_module
from typing import NamedTuple

from benchmarks.measure import Settings
from benchmarks.rows import Row


class Workload(NamedTuple):
    module: str  # in benchmarks.workloads
    function: str  # takes Settings, and yields Rows
    cores: int = 1
    alone: bool = True  # it can time our side alone, as `--against` needs

    def run(self, settings: Settings) -> list[Row]:
        return list(getattr(import_module(f"benchmarks.workloads.{self.module}"), self.function)(settings))


WORKLOADS = {
    "A": Workload("exact", "bulk"),
    "B": Workload("exact", "single"),
    "C": Workload("truncated", "link_posterior"),
    "D": Workload("index", "index_posterior"),
    "E": Workload("lifelong", "learning"),
    "F": Workload("scaling", "sizes", alone=False),
    "G": Workload("scaling", "threads", cores=2, alone=False),
    "H": Workload("logistic", "user_loss"),
    "I": Workload("online", "online_ewa"),
    "J": Workload("one_shot", "new_posterior"),
    "K": Workload("nested", "ball_inside", alone=False),
    "L": Workload("first_result", "empty_cache", cores=2),
    "M": Workload("estimator", "streams_and_fits"),
    "M-growth": Workload("estimator", "growth", alone=False),
    "N": Workload("sparse", "sparse_regression"),
    "O": Workload("learners", "online_learner", alone=False),
    "O-many": Workload("learners", "many_learners", alone=False),
    "P": Workload("real_models", "posteriordb", alone=False),
    "P-box": Workload("real_models", "box_and_jax", alone=False),
    "Q": Workload("high_dimensions", "grid_cells", alone=False),
    "R": Workload("many_features", "rounds_in_many_dimensions", alone=False),
    "R-growth": Workload("many_features", "growth", alone=False),
    "S": Workload("wide_index", "many_features", alone=False),
    "S-growth": Workload("wide_index", "growth", alone=False),
    "T": Workload("hierarchies", "default_call", alone=False),
    "lanes": Workload("lanes", "vectorised_loss", alone=False),
    "simplex": Workload("forecasters", "convex_aggregation"),
    "rounds": Workload("rounds", "online_rounds"),
    "ball": Workload("ball", "ball_learner"),
    "updates": Workload("updates", "one_row_updates"),
    "million": Workload("tables", "million_rows", alone=False),
    "daily": Workload("tables", "daily_update", alone=False),
    "dask": Workload("cluster", "moves", cores=2, alone=False),
    "dcml": Workload("meta", "long_stream"),
    "network": Workload("network", "default_beside_alone", alone=False),
}
