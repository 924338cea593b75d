"""batchloom inspect"""

import click

from batchloom.cli import options


@click.command(short_help="Show what a store holds.")
@options.store
@options.version()
@options.as_json
def inspect(store: str, name: str | None, as_json: bool) -> None:
    """Show the versions, shapes, class counts, statistics and sizes of STORE."""
    from batchloom.cli.display.store_tables import print_store
    from batchloom.cli.display.terminal import print_json
    from batchloom.reading.summary import summarize
    from batchloom.reading.version import Version

    summary = summarize(Version.open(store, name))
    if as_json:
        print_json(summary)
    else:
        print_store(summary)
