"""What every use of a Dask client shares: waiting for workers, and checking that they can run our code."""

import time
import warnings
from typing import Any
from weakref import WeakSet

WORKER_WAIT = 60.0  # seconds: a worker that restarts, or a new one, has come by then
_POLL = 0.25  # seconds between looks at the cluster

_checked: WeakSet[Any] = WeakSet()


class NoWorker(ConnectionError):
    """The wait for a worker ran out."""


def ready_workers(client: Any) -> list[str]:
    """The workers' addresses. If there are none, say so and wait for one."""
    deadline = time.monotonic() + WORKER_WAIT
    workers = client.nthreads()
    if not workers:
        warnings.warn(f"the Dask cluster has no workers; waiting up to {WORKER_WAIT:g} s for one", stacklevel=2)
    while not workers:
        if time.monotonic() > deadline:
            raise NoWorker(f"no worker joined the Dask cluster within {WORKER_WAIT:g} s. Start one, and retry")
        time.sleep(_POLL)
        workers = client.nthreads()
    if client not in _checked:
        _check_installed(client)
        _checked.add(client)
    return sorted(workers)


def gather(client: Any, futures: list[Any]) -> list[Any]:
    """The futures' results. Unlike `client.gather`, this does not wait for ever once the last worker is gone."""
    while pending := [future for future in futures if not future.done()]:
        try:
            pending[0].exception(timeout=_POLL)  # `distributed.wait` would use the default client, not this one
        except TimeoutError:
            ready_workers(client)
    return client.gather(futures)


def _check_installed(client: Any) -> None:
    def has_package() -> bool:  # nested, so that Dask sends its code and not its name
        from importlib.util import find_spec

        return find_spec("samplers") is not None

    found = {"scheduler": client.run_on_scheduler(has_package)}
    found |= {f"worker {address}": answer for address, answer in client.run(has_package, on_error="ignore").items()}
    for place, answer in found.items():
        if not answer:
            raise ConnectionError(f"the Dask {place} cannot import ewa-engine. Install the same version there")
