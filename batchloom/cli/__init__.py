"""The commands, and how they look on a terminal.

Each command is in the module of its name. It imports what is slow inside its function, for a quick `--help`.
"""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from batchloom.cli.exits import plain_endings

_COMMANDS = (
    *("demo", "init", "plan", "run", "serve", "ui", "clean"),
    *("inspect", "rows", "verify", "report", "diff", "tag", "rollback", "repair"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"{__name__}.commands.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        atexit.register(gc.freeze)  # else Python ends with a long search for garbage among the modules
        with plain_endings():
            return super().invoke(ctx)


@click.group("batchloom", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="batchloom")
def main() -> None:
    """Turn raw files into training-ready data.

    \b
    To see it work:    batchloom demo
    On your own data:  batchloom init data.csv > pipeline.toml
                       batchloom run pipeline.toml
    """
