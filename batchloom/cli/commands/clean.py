"""batchloom clean"""

from typing import Any

import click

from batchloom.cli import options


@click.command(short_help="Free what a pipeline no longer uses.")
@click.argument("pipeline")
@options.settings()
def clean(pipeline: str, settings: dict[str, Any]) -> None:
    """Free the cache entries that PIPELINE no longer uses, and prune its store by output.keep and output.keep_for.

    What a run under way holds is left, as is what other pipelines need and whatever batchloom did not write.
    """
    from batchloom.cli.display.terminal import say
    from batchloom.core.wording import byte_size, counted
    from batchloom.storage.pipeline_file import load_pipeline
    from batchloom.tasks.lifecycle import housekeeping

    freed = housekeeping.clean(load_pipeline(pipeline, settings))
    if freed.entries:
        say(f"Freed {byte_size(freed.cache_bytes)} of the cache: {counted(freed.entries, 'entry', 'entries')}.")
    if freed.versions:
        say(f"Freed {byte_size(freed.store_bytes)} of the store: {counted(len(freed.versions), 'version')}.")
    if not freed.entries and not freed.versions:
        say("Nothing to free.")
