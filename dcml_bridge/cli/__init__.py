"""The `dcml` command. Only Typer is imported until a command runs."""

from dcml_bridge.cli.commands import app
from ewa.cli.shell import launch


def main() -> None:
    launch(app)
