"""batchloom clean"""

import click


@click.command(short_help="Free what a pipeline no longer uses.")
@click.argument("pipeline")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting, as for run.")
def clean(pipeline: str, settings: tuple[str, ...]) -> None:
    """Free the cache entries that PIPELINE no longer uses, and prune its store by output.keep and output.keep_for.

    What a run under way holds is left, as is what other pipelines need and whatever batchloom did not write.
    """
    from batchloom.cli import terminal
    from batchloom.core.wording import byte_size, counted
    from batchloom.storage.pipeline_file import load_pipeline, parse_override
    from batchloom.tasks import housekeeping

    freed = housekeeping.clean(load_pipeline(pipeline, dict(map(parse_override, settings))))
    if freed.entries:
        terminal.out.print(
            f"Freed {byte_size(freed.cache_bytes)} of the cache: {counted(freed.entries, 'entry', 'entries')}."
        )
    if freed.versions:
        terminal.out.print(
            f"Freed {byte_size(freed.store_bytes)} of the store: {counted(len(freed.versions), 'version')}."
        )
    if not freed.entries and not freed.versions:
        terminal.out.print("Nothing to free.")
