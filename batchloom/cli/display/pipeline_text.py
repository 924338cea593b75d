"""The commented pipeline file that `init` prints."""

from collections.abc import Iterator

from batchloom.core.wording import counted, quoted
from batchloom.storage.sources.suggestion import Suggestion

_MOST_COLUMNS = 60
_FEWEST_ROWS_TO_HOLD_OUT = 20
_NOTES = {
    "path": "or relative to this file",
    "label": "the class of a row",
    "target": "the number to predict",
    "time": "when a row was recorded",
    "series": "rows that belong together",
    "categorical": "one-hot encoded",
    "ignore": "not features",
    "time_format": "a guess: the dates fit more than one order",
}


def pipeline_text(suggestion: Suggestion) -> str:
    return "\n".join([*_overview(suggestion), *_source(suggestion), *_stages(suggestion)])


def _toml(value: object) -> str:
    return quoted(value).replace("\x7f", r"\u007f")


def _overview(suggestion: Suggestion) -> Iterator[str]:
    yield "# Check the guesses below. Saved as NAME.toml, `batchloom run NAME.toml` writes the store NAME.zarr."
    yield "#"
    kind = "text table" if suggestion.format == "csv" else suggestion.format  # "csv" is any delimiter that is detected
    yield f"# Format: {kind}, {counted(suggestion.files, 'file')}"
    for name, description in suggestion.arrays.items():
        yield f"#   {_toml(name) + ': ' if name else ''}{description}"
    shown = suggestion.columns[:_MOST_COLUMNS]
    width = max((len(_toml(column.name)) for column in shown), default=0)
    for column in shown:
        yield f"#   {_toml(column.name):{width}}  {column.kind:12}  {_toml(column.example[:40])[1:-1]}".rstrip()
    if len(suggestion.columns) > len(shown):
        yield f"#   and {counted(len(suggestion.columns) - len(shown), 'more column')}"


def _source(suggestion: Suggestion) -> Iterator[str]:
    yield "\nseed = 0\n\n[source]"
    for key in dict.fromkeys([*(key for key in _NOTES if key in suggestion.settings), *suggestion.settings]):
        yield _line(f"{key} = {_toml(suggestion.settings[key])}", _NOTES.get(key, ""))
    if suggestion.columns:
        if not {"label", "target"} & suggestion.settings.keys():
            yield '# Nothing is predicted yet: add label = "COLUMN" for classes, or target = "COLUMN" for a number.'
        yield _line("# missing = [-9999]", "markers besides empty, NA, NaN, null and ?")
        yield _line('# on_missing = "mean"', "keep, drop, mean, forward or error")


def _stages(suggestion: Suggestion) -> Iterator[str]:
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
    yield ""
    yield _line("# [schedule]", "for `batchloom serve`")
    yield '# cron = "0 2 * * *"'


def _line(setting: str, note: str) -> str:
    return f"{setting:30}  # {note}" if note else setting
