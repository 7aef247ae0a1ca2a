"""Fixtures and settings that the whole suite shares."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("EWA_DATA", ROOT.parent / "shared" / "data"))

# No deadline, since a first example may compile a kernel.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def run_python():
    """Run a new interpreter and return what it prints. Keywords set environment variables, and None removes one."""

    def run(*arguments, cwd=ROOT, **variables):
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **variables}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env={name: str(value) for name, value in environment.items() if value is not None},
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def public_data():
    """The folder of public tables and images, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("the public data is absent: set EWA_DATA to its folder")
    return DATA


@pytest.fixture
def command():
    """Run `ewa` or `dcml` in this process, and check its exit status."""
    from typer.testing import CliRunner

    import dcml_bridge.cli
    import ewa.cli

    def run(program, *arguments, status=0, stdin=None):
        app = {"ewa": ewa.cli.app, "dcml": dcml_bridge.cli.app}[program]
        result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert status in (None, result.exit_code), result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def one_torch_thread():
    """The tests run side by side, and PyTorch's last bits depend on its threads."""
    import torch

    torch.set_num_threads(1)
