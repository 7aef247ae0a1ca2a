"""Locks between processes, which the system lifts however their holder ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock whose file is `path`, and remove that file afterwards.

    Without `wait`, a lock that is taken raises `TimeoutError`. Any other `OSError` means that it cannot be had at all.
    """
    with FileLock(path, blocking=wait):
        try:
            yield
        finally:
            # The file goes while it is still locked, so that whoever has it open finds it gone and makes a new one.
            # Windows refuses that, and there filelock removes the file itself.
            with suppress(OSError):
                path.unlink()
