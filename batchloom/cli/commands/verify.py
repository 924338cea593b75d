"""batchloom verify"""

import click

from batchloom.cli import options

_MOST_FAULTS = 20


@click.command(short_help="Read all of a store, and check it.")
@options.store
@options.version("Check only this version, not all of them.")
def verify(store: str, name: str | None) -> None:
    """Read every chunk of STORE, and check what the stages promise."""
    from batchloom.cli.display.terminal import say, text
    from batchloom.core.errors import BatchloomError
    from batchloom.core.wording import byte_size, counted
    from batchloom.reading.verify import verify_store
    from batchloom.storage.fs import open_folder
    from batchloom.storage.versions import Store

    errors, opened = [], Store(open_folder(store))
    for version, verdict in verify_store(store, name):
        size = "" if verdict.bytes is None else f" ({byte_size(verdict.bytes)})"
        say(text(f"version {version}{size}", "bold"))
        for promise in verdict.passed:
            say(text("  ok     ", "green"), promise)
        for fault in verdict.faults[:_MOST_FAULTS]:
            say(text("  FAULT  ", "bold red"), fault)
        if len(verdict.faults) > _MOST_FAULTS:
            say(f"  and {len(verdict.faults) - _MOST_FAULTS:,} more")
        if verdict.faults:
            errors.append(f"Version {version} has {counted(len(verdict.faults), 'fault')}: {verdict.faults[0]}")
    if errors:
        errors.append(
            "`batchloom run PIPELINE --force write`, with a version's own data and settings, writes it again. "
            "`batchloom clean`, with a lower output.keep and output.keep_for, prunes old ones. "
            "`batchloom repair` takes a version that lacks objects off the list."
        )
    if edited := opened.edited_latest():
        fault = f"latest was edited by hand: plain Zarr readers get {edited}, and batchloom {opened.latest()}."
        say(text("root", "bold"))
        say(text("  FAULT  ", "bold red"), fault)
        errors += [
            f"The root's {fault}",
            f"`batchloom rollback STORE --to {edited}` makes it the latest for all. `batchloom repair` undoes it.",
        ]
    if errors:
        raise BatchloomError("\n".join(errors))
