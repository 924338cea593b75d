"""batchloom init"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from batchloom.core import urls
from batchloom.core.wording import counted, quoted

if TYPE_CHECKING:
    from batchloom.storage.sources.suggestion import Suggestion

_MOST_COLUMNS = 60
_FEWEST_ROWS_TO_HOLD_OUT = 20
_NOTES = {
    "path": "",
    "label": "the class of a row",
    "target": "the number to predict",
    "time": "when a row was recorded",
    "series": "rows that belong together",
    "categorical": "one-hot encoded",
    "ignore": "not features",
    "time_format": "a guess: the dates fit more than one order",
}


@click.command(short_help="Look at data and print a pipeline file for it.")
@click.argument("data", nargs=-1, required=True)
@click.option("--label", metavar="COL", help="The column of classes, or for arrays the file or array of them.")
@click.option("--target", metavar="COL", multiple=True, help="A column to predict.")
@click.option("--time", metavar="COL", multiple=True, help="The time column, or each of its parts.")
@click.option("--series", metavar="COL", help="The column that says which rows belong together.")
@click.option(
    "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A setting of [source], such as header=true."
)
def init(data: tuple[str, ...], settings: tuple[str, ...], **roles: str | tuple[str, ...] | None) -> None:
    """Look at DATA (files, a folder, a glob or a URL) and print a commented pipeline file that runs.

    A column is a name, or a position from 0. What is not given is guessed.
    """
    from batchloom.cli.terminal import print_warning
    from batchloom.storage.pipeline_file import parse_override
    from batchloom.storage.sources.suggestion import suggest

    given = {"path": _one_or_more([urls.absolute(location, os.getcwd()) for location in data])}
    for role, columns in roles.items():
        if columns:
            given[role] = _one_or_more(list(map(_column, [columns] if isinstance(columns, str) else columns)))
    given |= {key.removeprefix("source."): value for key, value in map(parse_override, settings)}
    suggestion = suggest(given)
    if suggestion.doubt:
        print_warning(suggestion.doubt)
    # TOML is UTF-8, whatever the terminal's encoding is.
    click.echo("\n".join([*_overview(suggestion), *_source(suggestion), *_stages(suggestion)]).encode())


def _column(text: str) -> str | int:
    if text.isascii() and text.isdigit():
        return int(text)
    return os.path.abspath(text) if "." in text and os.path.exists(text) else text


def _one_or_more(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _toml(value: object) -> str:
    return quoted(value).replace("\x7f", r"\u007f")


def _overview(suggestion: "Suggestion") -> Iterator[str]:
    yield "# Save this as pipeline.toml, check the guesses, and run: batchloom run pipeline.toml"
    yield "#"
    yield f"# Format: {suggestion.format}, {counted(suggestion.files, 'file')}"
    for name, description in suggestion.arrays.items():
        yield f"#   {_toml(name) + ': ' if name else ''}{description}"
    shown = suggestion.columns[:_MOST_COLUMNS]
    width = max((len(_toml(column.name)) for column in shown), default=0)
    for column in shown:
        yield f"#   {_toml(column.name):{width}}  {column.kind:12}  {_toml(column.example[:40])[1:-1]}".rstrip()
    if len(suggestion.columns) > len(shown):
        yield f"#   and {counted(len(suggestion.columns) - len(shown), 'more column')}"


def _source(suggestion: "Suggestion") -> Iterator[str]:
    yield "\nseed = 0\n\n[source]"
    for key in dict.fromkeys([*(key for key in _NOTES if key in suggestion.settings), *suggestion.settings]):
        yield _line(f"{key} = {_toml(suggestion.settings[key])}", _NOTES.get(key, ""))
    if suggestion.columns:
        yield _line("# missing = [-9999]", "markers besides empty, NA, NaN, null and ?")
        yield _line('# on_missing = "mean"', "keep, drop, mean, forward or error")


def _stages(suggestion: "Suggestion") -> Iterator[str]:
    settings = suggestion.settings
    if "time" in settings:
        yield ""
        yield _line("# [window]", "examples are windows of consecutive rows")
        yield "# length = 24"
        yield _line("# horizon = 1", "rows from a window's end to its target")

    rows = max((column.rows for column in suggestion.columns), default=_FEWEST_ROWS_TO_HOLD_OUT)
    # The first rows do not show whether there are series enough to spare some.
    mark = "" if rows >= _FEWEST_ROWS_TO_HOLD_OUT and ("time" in settings or "series" not in settings) else "# "
    yield f"\n{mark}[holdout]\n{mark}validation = 0.1\n{mark}test = 0.1"
    if "time" in settings:
        yield _line(f'{mark}by = "time"', "the last rows" + (" of each series" if "series" in settings else ""))

    yield "\n[shuffle]"
    yield ""
    yield _line("# [partition]", "a disjoint share for each training process")
    yield "# workers = 4"
    if "label" in settings or (suggestion.format == "libsvm" and "target" not in settings):
        yield ""
        yield _line("# [balance]", "batches with equal shares of the classes")
        yield "# batch_size = 32"
    yield "\n[normalize]"
    method = "image" if suggestion.holds_images else "maxabs" if suggestion.format == "libsvm" else "standard"
    yield _line(f'method = "{method}"', "standard, minmax, maxabs or image")


def _line(setting: str, note: str) -> str:
    return f"{setting:30}  # {note}" if note else setting
