"""The command line. A command imports what is slow inside its function, for a quick `--help`."""

import atexit
import gc

import click

from batchloom.cli import pipeline_commands, store_commands
from batchloom.cli.process import plain_endings


class _InTheirOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> object:
        atexit.register(gc.freeze)  # else Python ends with a long search for garbage among the modules
        with plain_endings():
            return super().invoke(ctx)


@click.group(
    "batchloom",
    cls=_InTheirOrder,
    commands=[*pipeline_commands.COMMANDS, *store_commands.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="batchloom")
def main() -> None:
    """Turn raw files into training-ready data.

    \b
    To see it work:    batchloom demo
    On your own data:  batchloom init data.csv > pipeline.toml
                       batchloom run pipeline.toml
    """
