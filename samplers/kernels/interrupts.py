"""Holding Ctrl-C back from code that cannot survive it."""

import signal
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any


def uninterrupted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, during which Ctrl-C waits.

    This is for Numba's compiler: an exception in one of LLVM's callbacks is swallowed, and one in Numba's own
    bookkeeping leaves it broken for the rest of the process.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            return function(*arguments)
        received: list[Any] = []
        try:
            signal.signal(signal.SIGINT, lambda *details: received.append(details))
            return function(*arguments)
        finally:
            signal.signal(signal.SIGINT, handler)
            if received:
                handler(*received[0])

    return run
