"""Trace and rank plots, and a NetCDF file, from either line of ArviZ."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from ewa.storage.atomic import atomic_file, atomic_path
from ewa.tables.messages import printable
from samplers.toolkit import Draws, import_arviz

FILES = ("trace.png", "rank.png", "posterior.nc")
_MOST_COORDINATES = 6  # that fit a page


def write_chains(folder: Path, draws: Draws) -> None:
    """The plots show the coordinates of largest mean."""
    matplotlib.use("agg")
    arviz = import_arviz()
    trace, rank, netcdf = (folder / name for name in FILES)
    shown = np.argsort(-np.abs(draws.values).mean(axis=(0, 1)), kind="stable")[:_MOST_COORDINATES]
    # Escaped, since Matplotlib reads a wrapped title as mathematics even when told not to.
    names = tuple(printable(draws.names[j]).replace("$", r"\$") for j in shown)
    data = replace(draws, values=draws.values[:, :, shown], names=names).to_arviz()
    options: dict[str, Any] = {"compact": False} if arviz.__version__.startswith("0.") else {}
    with matplotlib.rc_context({"text.parse_math": True}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of missing glyphs and of constant coordinates
        arviz.plot_trace(data, **options)
        _save_figure(trace)
        arviz.plot_rank(data)
        _save_figure(rank)
    with atomic_path(netcdf) as draft:
        draws.to_arviz().to_netcdf(str(draft))


def _save_figure(path: Path) -> None:
    from matplotlib import pyplot

    pyplot.tight_layout()
    with atomic_file(path) as stream:
        pyplot.savefig(stream, format="png", dpi=100, bbox_inches="tight")
    pyplot.close()
