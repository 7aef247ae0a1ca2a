"""The second process that shares a first run's compilation."""

import subprocess

import numba
import pytest

from ewa.cli import rehearsal
from samplers import toolkit


@pytest.fixture
def started(monkeypatch):
    """The processes that were started."""
    processes = []

    class Recorded(subprocess.Popen):
        def __enter__(self):
            processes.append(self)
            return self

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    monkeypatch.setattr(toolkit, "as_threads", lambda _: 2)
    return processes


def compile_something():
    numba.njit(lambda: 1)()


def test_it_starts_once_at_a_compilation_and_runs_to_its_end(started):
    with rehearsal.compiling_ahead():
        assert not started
        compile_something()
        compile_something()
        assert [process.wait(300) for process in started] == [0]


def test_it_does_not_outlive_a_run_that_fails(started):
    with pytest.raises(ValueError), rehearsal.compiling_ahead():
        compile_something()
        raise ValueError
    assert started[0].returncode not in (None, 0)
