"""A progress bar on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool, label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yields a function that adds to the work done. Any thread may call it. With no total, the bar only pulses."""
    if not shown:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False, transient=total is None) as bar:
        task = bar.add_task(label, total=total)
        yield lambda amount: bar.advance(task, float(amount))
