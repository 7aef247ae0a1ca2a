"""Telling the user that an update of pi_t will be long, and how far it is."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from samplers.toolkit import Effort, progress_bar

_LONG = 2.0  # seconds for one task at every particle. A first task needs some hundred such passes


@contextmanager
def long_update(seconds: float, tasks_seen: int, effort: Effort) -> Iterator[Effort]:
    """`seconds` is one pass over the new task. Yields the effort, which shows a bar once slow moves begin."""
    if seconds > _LONG and tasks_seen == 0:
        warnings.warn(
            f"this run will be long: weighing a task takes about {seconds:.0f} s, and each move of pi_t takes that "
            "for every task so far. BallEWA with the squared loss, GaussianEWA and OnlineGradient are far quicker; "
            "or use fewer particles, or a lower zeta or eta",
            stacklevel=2,
        )
    if seconds * (tasks_seen + 1) <= _LONG:
        yield effort
        return
    with ExitStack() as stack:
        levels = [0.0]

        @cache
        def bar() -> Callable[[float], None]:
            return stack.enter_context(progress_bar(True, f"Moving pi_t after task {tasks_seen + 1}", 1.0))

        def before_moving(level: float) -> None:
            bar()(level - levels[-1])
            levels.append(level)

        yield effort._replace(before_moving=before_moving)
