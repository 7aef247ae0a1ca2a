"""The `ewa` command. Only Typer is imported until a command runs, so that `--help` is quick."""

from ewa.cli.commands import app
from ewa.cli.shell import launch


def main() -> None:
    launch(app)
