"""Sharing a first run's compilation with a second process, since Numba compiles on one core.

That process makes small calls whose kernels the run needs late. The run then finds them in the disk cache, and
compiles any that it does not find.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import rehearse; rehearse()")  # -P ignores the user's folder


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """The second process starts when a kernel must be compiled, and does not outlive the block."""
    from samplers.toolkit import as_threads, on_first_compilation

    def start() -> None:
        if as_threads(None) > 1:
            with suppress(OSError):  # the run only takes longer without it
                silent = subprocess.DEVNULL
                process = stack.enter_context(subprocess.Popen(_COMMAND, stdin=silent, stdout=silent, stderr=silent))
                stack.callback(process.kill)

    with ExitStack() as stack, on_first_compilation(start):
        yield


def rehearse() -> None:
    """In the order in which a run needs them: the weights of the structures, then the particles of the index.

    The same kernels serve every size, so the sizes here are only small.
    """
    from ewa import Aggregator
    from samplers import SMC, GibbsPosterior, L1Sphere, SparseL1Sphere

    Aggregator().learn_one([0.0, 1.0], 1.0)
    for prior in (L1Sphere(3), SparseL1Sphere(3)):
        posterior = GibbsPosterior(prior, lambda x: x[0] ** 2, rate=100.0)  # steep enough to need moves
        SMC(prior, 64, rng=0, max_moves=2).retarget(posterior)
