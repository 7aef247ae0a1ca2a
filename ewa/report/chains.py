"""Trace and rank plots, and a NetCDF file, from either line of ArviZ."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from ewa.tables.messages import printable
from samplers.toolkit import Draws, import_arviz

_MOST_COORDINATES = 6


def write_chains(folder: Path, draws: Draws) -> list[Path]:
    """The plots show the coordinates of largest mean."""
    matplotlib.use("agg")
    from matplotlib import pyplot

    arviz, paths = import_arviz(), [folder / name for name in ("trace.png", "rank.png", "posterior.nc")]
    shown = np.argsort(-np.abs(draws.values).mean(axis=(0, 1)), kind="stable")[:_MOST_COORDINATES]
    # Escaped, since Matplotlib reads a wrapped title as mathematics even when told not to.
    names = tuple(printable(draws.names[j]).replace("$", r"\$") for j in shown)
    data = replace(draws, values=draws.values[:, :, shown], names=names).to_arviz()
    options: dict[str, Any] = {"compact": False} if arviz.__version__.startswith("0.") else {}
    with matplotlib.rc_context({"text.parse_math": True}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of missing glyphs and of constant coordinates
        for path, draw in zip(
            paths, (lambda: arviz.plot_trace(data, **options), lambda: arviz.plot_rank(data)), strict=False
        ):
            draw()
            pyplot.tight_layout()
            pyplot.savefig(path, dpi=100, bbox_inches="tight")
            pyplot.close()
    draws.to_arviz().to_netcdf(str(paths[2]))
    return paths
