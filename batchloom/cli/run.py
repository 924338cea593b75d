"""batchloom run"""

import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from batchloom.cli.exits import exit_at_once

if TYPE_CHECKING:
    from batchloom.cli.progress import Display
    from batchloom.tasks.reports import Result
    from batchloom.tasks.runner import Runner

_SECONDS_WORTH_A_HINT = 4


@click.command(short_help="Run a pipeline and publish its result.")
@click.argument("pipeline")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting for this run.")
@click.option("--force", metavar="STAGE", multiple=True, help="Compute a stage again, and all that depends on it.")
@click.option("--untracked", is_flag=True, help="Run the same stages without Prefect.")
def run(pipeline: str, as_json: bool, settings: tuple[str, ...], force: tuple[str, ...], untracked: bool) -> None:
    """Run the pipeline file PIPELINE and publish its result. Only what has changed is computed."""
    from batchloom.cli import terminal
    from batchloom.storage.pipeline_file import parse_override

    began = time.monotonic()
    waited = run_and_show(pipeline, dict(map(parse_override, settings)), force, not untracked, as_json)
    if waited > max(_SECONDS_WORTH_A_HINT, (time.monotonic() - began) / 2):
        from batchloom.flows.tracking import has_temporary_server

        remedy = "Keep `batchloom ui` running, or add" if has_temporary_server() else "To do without it, add"
        hint = f"{waited:.0f} s of that was waiting for Prefect. {remedy} --untracked."
        terminal.err.print(hint, style="dim", soft_wrap=True)


def run_and_show(
    path: str, settings: Mapping[str, Any], force: Sequence[str], tracked: bool, as_json: bool = False
) -> float:
    """Returns the seconds for which only Prefect was left to wait for."""
    from batchloom.cli import terminal
    from batchloom.cli.progress import Display
    from batchloom.cli.summary import print_summary
    from batchloom.storage.pipeline_file import load_pipeline
    from batchloom.tasks.runner import Runner, run_untracked

    pipeline = load_pipeline(path, settings)
    display = Display(pipeline.run.retries)
    runner = Runner(pipeline, force, [display])
    previous = runner.store.latest()
    if tracked:
        result = _run_tracked(
            runner, {"pipeline": os.path.abspath(path), "settings": settings, "force": force}, display
        )
    else:
        with display:
            result = run_untracked(runner)
    if as_json:
        terminal.print_json(result.to_json())
    else:
        print_summary(result, runner.entries["write"], is_new=result.version != previous)
    return 0 if display.waiting_since is None else time.monotonic() - display.waiting_since


def _run_tracked(runner: "Runner", parameters: Mapping[str, Any], display: "Display") -> "Result":
    # The display tells all that Prefect's console would. The UI's logs are not affected.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from batchloom.flows.tracking import run_tracked, stop_temporary_server

    try:
        with display:
            return run_tracked(runner, parameters, display.waiting)
    except KeyboardInterrupt as interrupt:
        try:
            stop_temporary_server(patience=1)
        finally:
            exit_at_once(interrupt)
