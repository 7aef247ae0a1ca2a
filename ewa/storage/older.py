"""Turning a file of an older format into a state of the present one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ewa.storage import format_1, format_2, format_3
from samplers.storage.archive import State, decode

OLDER_KINDS = {"OneVsRest": "SingleIndexClassifier"}


def read_older(manifest: dict[str, Any], array: Callable[[str], np.ndarray]) -> State:
    state = format_1.read_state(manifest, array) if manifest["format"] == 1 else decode(manifest["state"], array)
    if manifest["format"] <= 2:
        state = format_2.as_format_3(manifest["kind"], state)
    return format_3.present_state(manifest["kind"], state)
