"""batchloom rollback"""

import shlex

import click

from batchloom.cli import options
from batchloom.core.urls import without_secrets


@click.command(short_help="Make an earlier version the latest.")
@options.store
@click.option("--to", metavar="VERSION", help="A version or a tag.  [default: the one before the latest]")
@click.option("--release", is_flag=True, help="End the hold: the newest version becomes the latest.")
def rollback(store: str, to: str | None, release: bool) -> None:
    """Make an earlier version of STORE the latest, and hold it there. Runs go on publishing beside it."""
    from batchloom import versioning
    from batchloom.cli.display.terminal import say
    from batchloom.storage.fs import open_folder
    from batchloom.storage.versions import Store

    opened = Store(open_folder(store))
    was_held = opened.held()
    version = versioning.rollback(store, to, release=release)
    if release:
        say(f"{'The hold has ended' if was_held else 'There was no hold'}. Version {version} is the latest.")
    else:
        say(f"Version {version} is the latest, and is held there. Runs publish beside it.")
        say(f"`batchloom rollback {shlex.quote(without_secrets(store))} --release` ends the hold.")
