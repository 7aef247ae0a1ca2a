"""Importing ArviZ, which is slow and so waits until it is needed, and handing results to either of its lines."""

import os
import sys
import tempfile
import warnings
from types import ModuleType
from typing import Any

import numpy as np

from samplers._numba.interrupts import uncollected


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


def as_inference_data(groups: dict[str, dict[str, np.ndarray]], names: tuple[str, ...], **attributes: Any) -> Any:
    """An InferenceData (ArviZ 0.23) or a DataTree (1.x). `x` lies over the named `coordinate`, and `y` over `row`."""
    arviz = import_arviz()
    labels = {"coords": {"coordinate": list(names)}, "dims": {"x": ["coordinate"], "y": ["row"]}, "save_warmup": True}
    old = arviz.__version__.startswith("0.")  # where the nested form gives garbage with no error
    with warnings.catch_warnings():
        # ArviZ guesses that the axes are swapped.
        warnings.filterwarnings("ignore", ".*(More chains|chain dimension to be longer)")
        data = arviz.from_dict(**groups, **labels) if old else arviz.from_dict(groups, **labels)
    data.posterior.attrs.update(inference_library="ewa-engine", **attributes)
    return data
