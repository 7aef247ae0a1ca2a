"""An array that grows at its end in amortised constant time, and whose earlier versions stay valid."""

from typing import Any

import numpy as np


class Growing:
    """`values` never changes. `plus` shares the buffer, unless another version has already written past this one."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self._buffer, self._used = values, values, [len(values)]

    def plus(self, rows: np.ndarray) -> "Growing":
        old, new = len(self.values), len(self.values) + len(rows)
        grown = Growing(self.values)
        if self._used[0] == old and new <= len(self._buffer):
            grown._buffer, grown._used = self._buffer, self._used
        else:
            grown._buffer = np.empty((new + new // 2, *self.values.shape[1:]), self.values.dtype)
            grown._buffer[:old] = self.values
        grown._buffer[old:new], grown._used[0] = rows, new
        grown.values = grown._buffer[:new]
        return grown

    def __reduce__(self) -> tuple[Any, ...]:
        return Growing, (self.values,)
