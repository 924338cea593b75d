"""batchloom tag"""

import click

from batchloom.cli import options


@click.command(short_help="Name a version, and keep it from being pruned.")
@options.store
@click.argument("label", metavar="NAME")
@options.version("Tag this version, not the latest.")
@click.option("--delete", is_flag=True, help="Remove the tag.")
def tag(store: str, label: str, name: str | None, delete: bool) -> None:
    """Give the NAME to a version of STORE. It is then never pruned, and NAME works wherever a version does.

    A tag that exists is moved.
    """
    from batchloom import versioning
    from batchloom.cli.display.terminal import say
    from batchloom.storage.fs import open_folder
    from batchloom.storage.versions import Store

    before = Store(open_folder(store)).tags().get(label)
    version = versioning.tag(store, label, name, delete=delete)
    if delete:
        say(f"Removed the tag {label} from version {version}.")
    elif before in (None, version):
        say(f"Tagged version {version} as {label}.")
    else:
        say(f"Moved the tag {label} from version {before} to {version}.")
