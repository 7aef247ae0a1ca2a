"""Locks between processes, which the system lifts however their holder ends."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_NO_LOCKS = errno.ENOLCK, errno.EOPNOTSUPP  # on this file system, so that nobody else holds the file either


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock whose file is `path`, and remove that file afterwards.

    Without `wait`, a lock that is taken raises `TimeoutError`. Any other `OSError` means that it cannot be had at all.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, blocking=wait))
        except OSError as error:
            if error.errno in _NO_LOCKS:
                _remove(path)
            raise
        # The file goes while it is still locked, so that whoever has it open finds it gone and makes a new one.
        stack.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    """Windows refuses while the file is locked, and there filelock removes it itself."""
    with suppress(OSError):
        path.unlink()
