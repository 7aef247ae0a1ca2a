"""Trace and rank plots, and a NetCDF file, from either line of ArviZ."""

import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from ewa.tables.messages import printable
from samplers.storage.atomic import atomic_file, atomic_path
from samplers.toolkit import Labels, as_inference_data, import_arviz

FILES = ("trace.png", "rank.png", "posterior.nc")
_MOST_COORDINATES = 6  # that fit a page


def write_chains(folder: Path, whole: Any) -> None:
    """The plots show the coordinates of largest mean. `whole` is what `to_arviz` returns."""
    matplotlib.use("agg")
    arviz = import_arviz()
    trace, rank, netcdf = (folder / name for name in FILES)
    x = whole.posterior["x"]
    shown = np.argsort(-np.abs(x.values).mean(axis=(0, 1)), kind="stable")[:_MOST_COORDINATES]
    # Escaped, since Matplotlib reads a wrapped title as mathematics even when told not to.
    names = tuple(printable(str(x["coordinate"].values[j])).replace("$", r"\$") for j in shown)
    data = as_inference_data({"posterior": {"x": x.values[:, :, shown]}}, Labels(tuple(names)))
    options: dict[str, Any] = {"compact": False} if arviz.__version__.startswith("0.") else {}
    with matplotlib.rc_context({"text.parse_math": True}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of missing glyphs and of constant coordinates
        arviz.plot_trace(data, **options)
        _save_figure(trace)
        arviz.plot_rank(data)
        _save_figure(rank)
    with atomic_path(netcdf) as draft:
        whole.to_netcdf(str(draft))


def _save_figure(path: Path) -> None:
    from matplotlib import pyplot

    pyplot.tight_layout()
    with atomic_file(path) as stream:
        pyplot.savefig(stream, format="png", dpi=100, bbox_inches="tight")
    pyplot.close()
