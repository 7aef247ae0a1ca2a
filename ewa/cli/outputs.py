"""Where a command writes. No output replaces an input, a finished run, or the work of a run in progress."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from ewa.cli.shell import say

_LOCK = ".ewa.lock"


def make_folder(folder: Path) -> Path:
    """Before the work, so that a bad --out is refused at once."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write into the folder {folder} ({error.strerror}). Choose another --out.") from None
    return folder


def refuse_to_replace(source: str | Path, folder: Path | None, names: Iterable[str]) -> None:
    """Refuse outputs of which one is the input under any name. The source `-` is the file on standard input."""
    if folder is None:
        return
    for name in names:
        target = (folder / name).resolve()
        with suppress(OSError):  # one of the two is not there, so nothing can be lost
            read = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
            if target.is_file() and os.path.samestat(read, target.stat()):
                raise ValueError(f"writing {folder / name} would replace the input. Choose another --out.")


@contextmanager
def claimed(folder: Path | None) -> Iterator[None]:
    """The folder is made, and is this process's alone meanwhile. A new one that stays empty is removed again."""
    if folder is None:
        yield
        return
    from samplers.storage.locks import locked  # it loads Numba, which --help must not wait for

    is_new = not folder.exists()
    make_folder(folder)
    with ExitStack() as stack:
        if is_new:
            stack.callback(_remove_if_empty, folder)
        try:
            stack.enter_context(locked(folder / _LOCK, wait=False))
        except TimeoutError:
            raise ValueError(f"another run is writing into {folder}. Wait for it, or choose another --out.") from None
        except OSError:
            say(f"Warning: {folder} cannot be locked, so start no second run into it.")
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def keep_aside(folder: Path, names: Iterable[str]) -> None:
    """Move those of these files that are there into a new sub-folder, and say which."""
    earlier = [name for name in names if (folder / name).is_file()]
    if earlier:
        aside = next(path for k in count(1) if not (path := folder / f"earlier-{k}").exists())
        aside.mkdir()
        say(f"Keeping the earlier {', '.join(earlier)} in {aside}")
        for name in earlier:
            (folder / name).rename(aside / name)
