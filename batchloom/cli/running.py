"""Run a pipeline file with its progress and its result on the terminal, for `run` and `demo`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from batchloom.cli.display import terminal
from batchloom.cli.display.progress import Display
from batchloom.cli.display.summary import print_summary
from batchloom.cli.exits import ending_soon_after_a_signal
from batchloom.reading.version import Version
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.runner import Runner, run_untracked


def run_and_show(
    path: str, settings: Mapping[str, Any], force: Sequence[str], tracked: bool, as_json: bool = False
) -> float:
    """Returns the seconds that went to waiting for Prefect."""
    pipeline = load_pipeline(path, settings)
    display = Display(pipeline.run.retries)
    runner = Runner(pipeline, force, [display])
    previous = runner.store.newest()
    with display:
        if tracked:
            # The display tells all that Prefect's console would. The UI's logs are not affected.
            os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
            from batchloom.flows.tracking import run_tracked

            parameters = {"pipeline": os.path.abspath(path), "settings": settings, "force": force}
            with ending_soon_after_a_signal(display.close):
                result = run_tracked(runner, parameters, display.waiting)
        else:
            result = run_untracked(runner)
    if as_json:
        terminal.print_json(result.to_json())
    else:
        version = Version(runner.store, result.version, runner.version)
        print_summary(result, version, is_new=result.version != previous)
    return display.seconds_waited
