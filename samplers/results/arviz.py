"""Importing ArviZ, which is slow and so waits until it is needed, and handing results to either of its lines."""

import os
import sys
import tempfile
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from samplers._numba.interrupts import uncollected
from samplers.results.labels import Labels

_OF_ROWS = "log_likelihood", "observed_data"


@uncollected
def import_arviz() -> ModuleType:
    """ArviZ 0.23 announces 1.0 once a day, and fails where it cannot note the day in the user's cache folder."""
    if "arviz" not in sys.modules:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            try:
                import arviz
            except OSError:
                from unittest import mock

                with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, XDG_CACHE_HOME=folder):
                    import arviz
    import arviz

    return arviz


def as_inference_data(groups: dict[str, dict[str, np.ndarray]], labels: Labels, **attributes: Any) -> Any:
    """An InferenceData (ArviZ 0.23) or a DataTree (1.x). The rows' `y` lies over `row`."""
    arviz = import_arviz()
    axes = labels.axes()
    options = {
        "coords": dict(axes.values()),
        "dims": {name: [axis] for name, (axis, _) in axes.items()},
        "save_warmup": True,
    }
    of_rows = {name: groups[name] for name in _OF_ROWS if name in groups}
    of_draws = {name: group for name, group in groups.items() if name not in of_rows}

    def converted(groups: dict[str, Any], **options: Any) -> Any:
        old = arviz.__version__.startswith("0.")  # where the nested form gives garbage with no error
        with warnings.catch_warnings():
            # ArviZ guesses that the axes are swapped.
            warnings.filterwarnings("ignore", ".*(More chains|chain dimension to be longer)")
            return arviz.from_dict(**groups, **options) if old else arviz.from_dict(groups, **options)

    data = converted(of_draws, **options)
    rows = converted(of_rows, dims={"y": ["row"]})  # apart, since a block may be named y too
    for name in of_rows:
        data[name] = rows[name]
    data.posterior.attrs.update(inference_library="ewa-engine", **attributes)
    return data
