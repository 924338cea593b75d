"""Run a pipeline from Python."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from batchloom.core.settings import Pipeline
from batchloom.storage.pipeline_file import load_pipeline, with_data
from batchloom.tasks.engine.events import Result
from batchloom.tasks.engine.runner import Runner, run_untracked


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | Pipeline,
    *,
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    force: str | Collection[str] = (),
    tracked: bool = True,
) -> Result:
    """Run a pipeline and publish its result. Only what has changed since the last run is computed.

    Args:
        pipeline: The path of a pipeline file, its tables as a dict, or a `Pipeline`.
        data: In place of `source.path`: an array (NumPy, SciPy sparse, Dask), a data frame, a pair `(x, labels)`, or
            an iterable of such pairs.
        settings: Changes for this run, such as `{"balance.batch_size": 64}`.
        force: Stages to compute again although they are cached, with all that depends on them.
        tracked: Whether Prefect records the run.
    """
    forced = [force] if isinstance(force, str) else list(force)
    loaded = load_pipeline(pipeline, settings) if data is None else with_data(pipeline, data, settings)
    runner = Runner(loaded, forced)
    if not tracked:
        return run_untracked(runner)

    from batchloom.flows.tracking import run_tracked

    if isinstance(pipeline, str | os.PathLike):
        pipeline = os.path.abspath(os.path.expanduser(pipeline))
    return run_tracked(runner, {"pipeline": pipeline, "settings": settings or {}, "force": forced})
