"""An array that grows at its end in amortised constant time, and whose earlier versions stay valid."""

from typing import Any

import numpy as np


class Growing:
    """`values` never changes. `plus` shares the buffer, unless another version has already written past this one."""

    __slots__ = ("_buffer", "_written", "values")

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self._buffer = values
        self._written = [len(values)]  # shared by all versions that use the buffer

    def plus(self, rows: np.ndarray) -> "Growing":
        old = len(self.values)
        new = old + len(rows)
        grown = Growing(self.values)
        if self._written[0] == old and new <= len(self._buffer):
            grown._buffer = self._buffer
            grown._written = self._written
        else:
            grown._buffer = np.empty((new + new // 2, *self.values.shape[1:]), self.values.dtype)
            grown._buffer[:old] = self.values
        grown._written[0] = new
        grown._buffer[old:new] = rows
        grown.values = grown._buffer[:new]
        return grown

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)
