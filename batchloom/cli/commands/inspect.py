"""batchloom inspect"""

import click

from batchloom.cli import options


@click.command(short_help="Show what a store holds.")
@options.store
@options.version()
@click.option("--fold", type=int, metavar="N", help="Show this fold of it, counted from 0.")
@options.as_json
def inspect(store: str, name: str | None, fold: int | None, as_json: bool) -> None:
    """Show the versions, shapes, class counts, statistics and sizes of STORE."""
    from batchloom.cli.display.store_tables import print_store
    from batchloom.cli.display.terminal import print_json
    from batchloom.reading.summary import summarize
    from batchloom.reading.version import Version

    version = Version.open(store, name)
    summary = summarize(version if fold is None else version.fold(fold))
    if as_json:
        print_json(summary)
    else:
        print_store(summary)
