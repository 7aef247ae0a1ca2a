"""Writing a file so that a kill or a full disk leaves the last good one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def atomic_file(path: str | Path, *, text: bool = False) -> Iterator[IO[Any]]:
    """A stream whose content replaces `path` only once it is whole and on disk."""
    path, options = Path(path), {"encoding": "utf-8", "newline": ""} if text else {}
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        with path.open("w" if text else "wb", **options) as stream:  # type: ignore[call-overload]
            yield stream
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x" if text else "xb", **options) as stream:  # type: ignore[call-overload]
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
