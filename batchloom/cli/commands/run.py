"""batchloom run"""

import os
import time
from typing import Any

import click

from batchloom.cli import options
from batchloom.cli.startup import starting_up

_SECONDS_WORTH_A_HINT = 4


@click.command(short_help="Run a pipeline and publish its result.")
@click.argument("pipeline")
@options.as_json
@options.settings("Change a setting for this run, as in balance.batch_size=64.")
@click.option("--force", metavar="STAGE", multiple=True, help="Compute a stage again, and all that depends on it.")
@click.option("--no-check", is_flag=True, help="Accept the data this once, whatever [check] says.")
@options.untracked
@starting_up()
def run(
    pipeline: str, as_json: bool, settings: dict[str, Any], force: tuple[str, ...], no_check: bool, untracked: bool
) -> None:
    """Run the pipeline file PIPELINE and publish its result. Only what has changed is computed."""
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package's metadata
    from batchloom.cli.display.terminal import tell, text
    from batchloom.cli.running import run_and_show

    settings = settings | {"check": None} if no_check else settings
    began = time.monotonic()
    waited = run_and_show(pipeline, settings, force, not untracked, as_json)
    if waited > max(_SECONDS_WORTH_A_HINT, (time.monotonic() - began) / 2):
        from batchloom.flows.tracking import has_temporary_server

        remedy = "Keep `batchloom ui` running, or add" if has_temporary_server() else "To do without it, add"
        tell(text(f"{waited:.0f} s of that was waiting for Prefect. {remedy} --untracked.", "dim"))
