"""batchloom clean"""

from typing import Any

import click

from batchloom.cli import options


@click.command(short_help="Free what a pipeline no longer uses.")
@click.argument("pipeline")
@options.settings()
def clean(pipeline: str, settings: dict[str, Any]) -> None:
    """Free the cache entries that PIPELINE no longer uses, and prune its store by output.keep and output.keep_for.

    The transforms of pruned versions go too. What a run or a loader holds is left, as is what other pipelines need and
    whatever batchloom did not write.
    """
    from batchloom.cli.display.terminal import say
    from batchloom.core.wording import byte_size, counted
    from batchloom.storage.pipeline_file import load_pipeline
    from batchloom.tasks.lifecycle import housekeeping

    freed = housekeeping.clean(load_pipeline(pipeline, settings))
    if freed.entries:
        say(f"Freed {byte_size(freed.cache_bytes)} of the cache: {counted(freed.entries, 'entry', 'entries')}.")
    if freed.versions or freed.transforms:
        counts = {"version": len(freed.versions), "transform": freed.transforms}
        what = ", ".join(counted(count, kind) for kind, count in counts.items() if count)
        say(f"Freed {byte_size(freed.store_bytes)} of the store: {what}.")
    elif not freed.entries:
        say("Nothing to free.")
