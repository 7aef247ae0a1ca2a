"""Writing a file so that a kill or a full disk leaves the last good one, and a reader that has it open is not hurt."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from samplers.storage.locks import locked

_PRIVATE, _USUAL = 0o600, 0o666  # a draft's mode: until it takes that of the file that it replaces, or of a new file
_DRAFTS = ".ewa-" + "[0-9a-f]" * 32  # a glob for the stem of a draft, and of the lock that its writer holds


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
    _remove_abandoned_drafts(path.parent)
    draft = path.with_name(f".ewa-{uuid.uuid4().hex}.tmp")
    with ExitStack() as stack:
        with suppress(OSError):  # where files cannot be locked, no other writer can take the draft for abandoned either
            stack.enter_context(locked(draft.with_suffix(".lock"), wait=True))
        stack.callback(draft.unlink, missing_ok=True)
        draft.touch(_PRIVATE if path.exists() else _USUAL)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """The rename is on disk only once its folder is. Windows and some network drives cannot be asked for that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_abandoned_drafts(folder: Path) -> None:
    """A writer holds its draft's lock from before the draft is made until it is gone, unless it is killed."""
    for lock in list(folder.glob(f"{_DRAFTS}.lock")):
        with suppress(OSError), locked(lock, wait=False):  # its writer is at work, or is another user
            lock.with_suffix(".tmp").unlink(missing_ok=True)


@contextmanager
def atomic_file(path: str | Path, *, text: bool = False) -> Iterator[IO[Any]]:
    """The same as a stream. Text is UTF-8."""
    with (
        atomic_path(path) as draft,
        draft.open("w", encoding="utf-8", newline="") if text else draft.open("wb") as stream,
    ):
        yield stream
