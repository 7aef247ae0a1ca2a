"""Writing a file so that a kill or a full disk leaves the last good one, and a reader that has it open is not hurt."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Where to write a file that replaces `path` only once it is whole and on disk."""
    path = Path(path)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        yield path
        return
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def atomic_file(path: str | Path, *, text: bool = False) -> Iterator[IO[Any]]:
    """The same as a stream. Text is UTF-8."""
    with (
        atomic_path(path) as draft,
        draft.open("w", encoding="utf-8", newline="") if text else draft.open("wb") as stream,
    ):
        yield stream
