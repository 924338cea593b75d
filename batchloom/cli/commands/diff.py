"""batchloom diff"""

import click

from batchloom.cli import options


@click.command(short_help="Show what differs between two versions.")
@options.store
@click.argument("a", required=False)
@click.argument("b", required=False)
@options.as_json
def diff(store: str, a: str | None, b: str | None, as_json: bool) -> None:
    """Show what differs between the versions or tags A and B of STORE.

    B is by default the newest version, and A the one before it.
    """
    from batchloom.cli.display.terminal import print_json, say, text
    from batchloom.reading import difference

    found = difference.diff(store, a, b)
    if as_json:
        print_json(found.to_json())
        return
    say("From version ", text(found.a, "bold"), " to ", text(found.b, "bold"))
    above = ""
    for heading, line in found.lines():
        say(f"  {heading if heading != above else '':10}{line}")
        above = heading
    if not above:
        say("  Their settings, sources, rows, classes, columns and codes are the same.")
