"""Ten posteriors of posteriordb (Magnusson et al. 2025), as Numba losses, with their reference means and spreads.

They are read in place from the folder of public data, which `EWA_DATA` names.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

DATA = Path(os.environ.get("EWA_DATA", Path(__file__).parents[2] / "shared" / "data"))
NAMES = (
    "eight_schools-eight_schools_noncentered",
    "arK-arK",
    "kilpisjarvi_mod-kilpisjarvi",
    "sblrc-blr",
    "earnings-logearn_interaction",
    "mesquite-mesquite",
    "low_dim_gauss_mix-low_dim_gauss_mix",
    "garch-garch11",
    "arma-arma11",
    "hmm_example-hmm_example",
)


class Model(NamedTuple):
    loss: Callable
    data: Any
    dim: int
    named: Callable  # from points to the reference's quantities
    reference: dict[str, list[float]]


@cache
def _models(folder: Path) -> dict:
    specification = spec_from_file_location("posteriordb_models", folder / "posteriors" / "models.py")
    module = sys.modules[specification.name] = module_from_spec(specification)
    specification.loader.exec_module(module)
    return module.MODELS


def real_model(name: str, folder: Path = DATA) -> Model:
    saved = json.loads((folder / "posteriors" / f"{name}.json").read_text())
    return Model(*_models(folder)[name](saved["data"]), saved["reference_mean_sd"])


def errors(model: Model, values: np.ndarray) -> tuple[float, float]:
    """The largest error of a mean, in standard deviations, and the largest relative error of a spread."""
    found = model.named(values.reshape(-1, model.dim))
    pairs = [(series, *model.reference[name]) for name, series in found.items()]
    return max(abs(x.mean() - mean) / sd for x, mean, sd in pairs), max(abs(x.std() / sd - 1) for x, _, sd in pairs)
