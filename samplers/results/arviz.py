"""Importing ArviZ, which is slow and so waits until it is needed."""

import os
import sys
import tempfile
import warnings
from types import ModuleType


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
