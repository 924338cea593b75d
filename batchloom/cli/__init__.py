"""The commands, and how they look on a terminal.

Each command is in the module of its name. A module imports what is slow inside its function, for a quick `--help`.
"""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

import click

from batchloom.core.errors import BatchloomError, InputError

_COMMANDS = ("demo", "init", "plan", "run", "inspect", "verify", "report", "serve", "ui", "clean")
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in _COMMANDS if find_spec(f"{__name__}.{name}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as under `| head`, which click ends quietly
        except InputError as error:
            _fail(str(error), BAD_INPUT)
        except (BatchloomError, OSError) as error:
            _fail(str(error), FAILED)
        except MemoryError:
            _fail("The machine ran out of memory.\nGive a smaller run.memory, or fewer run.threads.", FAILED)
        except KeyboardInterrupt:
            click.echo("\ninterrupted" if os.isatty(2) else "interrupted", err=True)
            sys.exit(INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    from batchloom.cli.terminal import print_error

    print_error(message)
    sys.exit(status)


@click.group("batchloom", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="batchloom")
def main() -> None:
    """Turn raw files into training-ready data.

    New here? Try `batchloom demo`, or `batchloom init your.csv > pipeline.toml`.
    """
