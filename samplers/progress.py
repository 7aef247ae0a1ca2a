"""A progress bar on standard error, or without one a line in the log now and then, once a run proves to be long."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FIRST_NOTICE, _BETWEEN_NOTICES = 15.0, 30.0  # seconds
_LONG = 60.0  # seconds in all. Work that will take less goes unmentioned
_log = logging.getLogger("samplers")


class _Notices:
    """With no logging set up, Python writes these to standard error."""

    def __init__(self, label: str, total: float | None) -> None:
        self._label = label
        self._total = total
        self._done = 0.0
        self._start = time.monotonic()
        self._next = _FIRST_NOTICE

    def __call__(self, amount: float) -> None:
        self._done += amount
        seconds = time.monotonic() - self._start
        if seconds < self._next:
            return
        self._next = seconds + _BETWEEN_NOTICES
        if self._total is None:
            _log.warning("%s: %.0f s so far, so this run may take minutes. Ctrl-C stops it.", self._label, seconds)
        elif (share := self._done / self._total) and seconds / share > _LONG:
            left = seconds / share - seconds
            _log.warning("%s: %.0f%% done in %.0f s, and about %.0f s to go.", self._label, 100 * share, seconds, left)


@contextmanager
def progress_bar(shown: bool, label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that adds to the work done. Any thread may call it. With no total, the bar only pulses."""
    if not shown:
        yield _Notices(label, total)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, transient=total is None) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, float(amount))
