"""batchloom repair"""

import click

from batchloom.cli import options


@click.command(short_help="Rebuild a store's damaged root.")
@options.store
def repair(store: str) -> None:
    """Rebuild the root of STORE from its whole versions. Nothing is removed.

    Tags, a hold and your own attributes are kept as far as the old root can be read.
    """
    from batchloom import versioning
    from batchloom.cli.display.terminal import print_warning, say
    from batchloom.core.wording import counted

    done = versioning.repair(store)
    for warning in done.warnings:
        print_warning(warning)
    opening = "Rebuilt the root with" if done.changed else "Nothing to repair: the root is sound, and lists"
    say(f"{opening} {counted(len(done.versions), 'version')}.")
    if done.latest:
        say(f"  latest  {done.latest}{', held' * done.held}")
    for tag, version in done.tags.items():
        say(f"  tag     {version}, {tag}")
