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

    errors = []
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
        fix = (
            "`batchloom run PIPELINE --force write`, with a version's own data and settings, writes it again. "
            "`batchloom clean`, with a lower output.keep and output.keep_for, prunes old ones."
        )
        raise BatchloomError("\n".join([*errors, fix]))
