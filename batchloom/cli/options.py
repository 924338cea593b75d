"""The arguments and options that several commands take."""

import os
from collections.abc import Callable
from typing import Any

import click

from batchloom.core.errors import InputError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _parse_settings(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    if not texts:
        return {}
    from batchloom.storage.pipeline_file import parse_override

    return dict(map(parse_override, texts))


def _check_store(_context: click.Context, _argument: click.Parameter, location: str) -> str:
    if location.endswith(".toml") and os.path.isfile(location):
        raise InputError(
            f"{location} is a pipeline file, and this command takes the store that it writes.\n"
            f"Give its output.path, which by default is {location.removesuffix('.toml')}.zarr."
        )
    return location


def settings(help: str = "Change a setting, as for run.") -> Decorator:
    return click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, callback=_parse_settings, help=help)


def version(help: str = "Show this version or tag, not the latest.") -> Decorator:
    return click.option("--version", "name", metavar="VERSION", help=help)


store = click.argument("store", callback=_check_store)
as_json = click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
untracked = click.option("--untracked", is_flag=True, help="Run the same stages without Prefect.")
port = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="The server's port, on loopback; 0 takes a free one.  [default: 4200]",
)
