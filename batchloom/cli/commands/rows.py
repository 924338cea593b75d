"""batchloom rows"""

import click

from batchloom.cli import options


@click.command(short_help="Show the first examples, or where a row went.")
@options.store
@click.option("--subset", default="train", metavar="S", show_default=True, help="train, validation or test.")
@click.option("--row", type=click.IntRange(0), metavar="N", help="Say where this row of the source went, from 0.")
@options.version()
def rows(store: str, subset: str, row: int | None, name: str | None) -> None:
    """Show the first examples of STORE as a model gets them, or where a source row went, and if nowhere, why."""
    from batchloom.cli.display.rows import SHOWN, print_examples
    from batchloom.cli.display.terminal import say
    from batchloom.reading.dataset import Dataset
    from batchloom.reading.version import Version
    from batchloom.reading.whereabouts import whereabouts

    version = Version.open(store, name)
    if row is None:
        print_examples(Dataset(version).table(subset, SHOWN), sum(map(len, version.parts(subset))))
    for line in () if row is None else whereabouts(version, row):
        say(line)
