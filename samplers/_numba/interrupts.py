"""Holding Ctrl-C back from code that cannot survive it, and the garbage collector from code that it slows."""

import gc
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


def uncollected(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, during which the garbage collector waits.

    The compiler makes millions of objects, and searching them for cycles again and again takes a quarter of its time.
    A large import is slowed in the same way.
    """

    @wraps(function)
    def run(*arguments: Any) -> Any:
        if not gc.isenabled():
            return function(*arguments)
        try:
            gc.disable()
            return function(*arguments)
        finally:
            gc.enable()

    return run


def _let_signals_through() -> None:
    """Python runs a waiting signal's handler when it enters any function."""


SIGNAL_CHECK = id(_let_signals_through)  # for `call_python`. A kernel must get it as an argument: it differs by process
