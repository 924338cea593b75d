"""batchloom init"""

import os
from typing import Any

import click

from batchloom.cli import options
from batchloom.core import urls


@click.command(short_help="Look at data and print a pipeline file for it.")
@click.argument("data", nargs=-1, required=True)
@click.option("--label", metavar="COL", help="The column of classes, or for arrays the file or array of them.")
@click.option("--target", metavar="COL", multiple=True, help="A column to predict.")
@click.option("--time", metavar="COL", multiple=True, help="The time column, or each of its parts.")
@click.option("--series", metavar="COL", multiple=True, help="A column that says which rows belong together.")
@options.settings("A setting of [source], such as header=true.")
def init(data: tuple[str, ...], settings: dict[str, Any], **roles: str | tuple[str, ...] | None) -> None:
    """Look at DATA (files, a folder, a glob or a URL) and print a commented pipeline file that runs.

    A column is a name, or a position from 0. What is not given is guessed.
    """
    from batchloom.cli.display.terminal import print_warning
    from batchloom.cli.suggestion import suggest

    given = {"path": _one_or_more([urls.absolute(location, os.getcwd()) for location in data])}
    for role, columns in roles.items():
        if columns:
            given[role] = _one_or_more(list(map(_column, [columns] if isinstance(columns, str) else columns)))
    given |= {key.removeprefix("source."): value for key, value in settings.items()}
    text, warnings = suggest(given)
    for warning in warnings:
        print_warning(warning)
    # TOML is UTF-8, whatever the terminal's encoding is.
    click.echo(text.encode())


def _column(text: str) -> str | int:
    if text.isascii() and text.isdigit():
        return int(text)
    return os.path.abspath(text) if "." in text and os.path.exists(text) else text


def _one_or_more(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
