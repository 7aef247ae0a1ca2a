"""What the commands share. Results go to standard output and all else to standard error. Bad input exits with 2."""

import atexit
import gc
import io
import json
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from ewa import __version__

_CONNECTING_SECONDS = 10  # a scheduler that is up answers well within them
_OBJECTS_A_COLLECTION = 100_000  # at Python's 700, searching for cycles takes 8% of a first run


def new_app(help_text: str) -> typer.Typer:
    app = typer.Typer(help=help_text, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    flag = typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)

    @app.callback()
    def options(version: Annotated[bool, flag] = False) -> None:
        pass

    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"ewa-engine {__version__}")
        raise typer.Exit


def launch(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe gets UTF-8 whatever the locale; a terminal gets what it can show.
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # a last search for cycles among the compiler's objects would take seconds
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
        if isinstance(value, list):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    print(json.dumps(plain(result), indent=2, allow_nan=False))


@contextmanager
def working() -> Iterator[None]:
    """Around a command's work: says when it compiles, and turns a refusal into one line."""
    from samplers.toolkit import on_first_compilation

    notice = "Compiling kernels for this machine. That can take a minute, and later runs reuse them."
    try:
        with on_first_compilation(lambda: say(notice)), warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)  # they are a part of what a command says
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.filename and error.strerror:
            say(f"Error: {error.filename}: {error.strerror}")
        else:
            say(f"Error: {str(error) or 'out of memory'}")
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
    with Client(scheduler, timeout=_CONNECTING_SECONDS, set_as_default=False) as client:
        yield client
