"""What the commands share. Results go to standard output and all else to standard error. Bad input exits with 2."""

import io
import json
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer


def new_app(help_text: str) -> typer.Typer:
    return typer.Typer(help=help_text, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def launch(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    app()


def say(message: str) -> None:
    from ewa.tables.messages import printable

    print(printable(message), file=sys.stderr)


def warn(*messages: str) -> None:
    for message in messages:
        say(f"Warning: {message}")


def print_json(result: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(result), indent=2, allow_nan=False))


def make_folder(folder: Path) -> Path:
    """Before the work, so that a bad --out is refused at once."""
    import tempfile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ValueError(f"cannot write into the folder {folder} ({error.strerror}). Choose another --out.") from None
    return folder


@contextmanager
def working() -> Iterator[None]:
    """Around a command's work: says when it compiles, and turns a refusal into one line."""
    from numba.core import event

    class Notice(event.Listener):
        told = False

        def on_start(self, _: Any) -> None:
            if not self.told:
                self.told = True
                say("Compiling kernels for this machine. That can take a minute, and later runs reuse them.")

        def on_end(self, _: Any) -> None:
            pass

    try:
        with event.install_listener("numba:compile", Notice()), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, MemoryError) as error:
        named = isinstance(error, OSError) and error.filename and error.strerror
        say(f"Error: {f'{error.filename}: {error.strerror}' if named else str(error) or 'out of memory'}")  # type: ignore[union-attr]
        raise typer.Exit(2) from None


@contextmanager
def connected(scheduler: str | None) -> Iterator[Any]:
    """A Dask client for this address, or None."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('--scheduler needs Dask: run pip install ".[dask]" in a clone of ewa-engine.') from None
    with Client(scheduler, timeout=10, set_as_default=False) as client:
        yield client
