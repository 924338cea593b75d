"""Run a pipeline from Python."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from batchloom.core.settings import Pipeline
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.reports import Result
from batchloom.tasks.runner import Runner, run_untracked


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | Pipeline,
    *,
    settings: Mapping[str, Any] | None = None,
    force: str | Collection[str] = (),
    tracked: bool = True,
) -> Result:
    """Run a pipeline and publish its result. Only what has changed since the last run is computed.

    Args:
        pipeline: The path of a pipeline file, its tables as a dict, or a `Pipeline`.
        settings: Changes for this run, such as `{"balance.batch_size": 64}`.
        force: Stages to compute again although they are cached, with all that depends on them.
        tracked: Whether Prefect records the run.
    """
    runner = Runner(load_pipeline(pipeline, settings), [force] if isinstance(force, str) else force)
    return run_untracked(runner)
