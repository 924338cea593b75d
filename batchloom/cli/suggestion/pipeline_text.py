"""The commented pipeline file that `init` prints."""

from collections.abc import Iterator, Mapping

from batchloom.cli.suggestion.past import history_for
from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.core.settings.columns import toml_key
from batchloom.core.wording import counted, printable, quoted

_MOST_COLUMNS = 60
_USUAL_LENGTH = 24
_NOTES = {
    "path": "or relative to this file",
    "unpivot": "a row for each cell of these columns",
    "label": "the class of a row",
    "target": "the number to predict",
    "time": "when a row was recorded",
    "series": "rows that belong together",
    "static": "one value a series",
    "categorical": "one-hot encoded",
    "carry": "in each batch, but not a feature",
    "ignore": "not features",
    "on_missing": 'a network needs finite inputs; for trees, "keep" is as good',
}
_RULE_NOTES = {
    "codes": "many repeated values: a code for each, for an embedding",
    "calendar": "the sine and cosine of each part",
    "multi-hot": "a column of 0 and 1 for each item",
    "log1p": "a few values are far above the others",
}


def pipeline_text(proposal: Proposal) -> str:
    return "\n".join([*_overview(proposal), *_source(proposal), *_columns(proposal), *_stages(proposal)])


def _toml(value: object) -> str:
    return _inline(value) if isinstance(value, Mapping) else quoted(value).replace("\x7f", r"\u007f")


def _key(name: str) -> str:
    return name if toml_key(name) == name else _toml(name)


def _inline(table: Mapping[str, object]) -> str:
    return "{ " + ", ".join(f"{_key(key)} = {_toml(value)}" for key, value in table.items()) + " }"


def _overview(proposal: Proposal) -> Iterator[str]:
    yield "# Check the guesses below. Saved as NAME.toml, `batchloom run NAME.toml` writes the store NAME.zarr."
    if not proposal.is_small:
        yield "# The data is too large for a trial run, so the guesses are from a part of it."
    yield "#"
    kind = "text table" if proposal.format == "csv" else proposal.format  # "csv" is any delimiter that is detected
    yield f"# Format: {kind}, {counted(proposal.files, 'file')}"
    for name, description in proposal.arrays.items():
        yield f"#   {_toml(name) + ': ' if name else ''}{description}"
    shown = proposal.columns[:_MOST_COLUMNS]
    width = max((len(_toml(column.name)) for column in shown), default=0)
    rows = max((column.rows for column in proposal.columns), default=0)
    for column in shown:
        yield f"#   {_toml(column.name):{width}}  {column.kind:12}  {_counts(column, rows)}".rstrip()
    if len(proposal.columns) > len(shown):
        yield f"#   and {counted(len(proposal.columns) - len(shown), 'more column')}"


def _counts(column: Profile, rows: int) -> str:
    """No value is shown: a pipeline file is shared more widely than its data."""
    if column.form or not column.rows:
        return printable(column.form)
    return f"{column.distinct:,} distinct" + f", {rows - column.rows:,} missing" * (column.rows < rows)


def _source(proposal: Proposal) -> Iterator[str]:
    yield "\nseed = 0"
    if proposal.doubts:
        yield _line(f"# accept = {_toml(proposal.doubts)}", "a run stops on these, and says why")
    yield "\n[source]"
    for key in dict.fromkeys([*(key for key in _NOTES if key in proposal.source), *proposal.source]):
        yield _line(f"{key} = {_toml(proposal.source[key])}", proposal.reasons.get(key) or _NOTES.get(key, ""))
    for key, value, reason in proposal.hints:
        yield _line(f"# Perhaps {key} = {_toml(value)}", reason)
    if proposal.columns:
        if not {"label", "target"} & proposal.source.keys():
            yield '# Nothing is predicted yet: add label = "COLUMN" for classes, or target = "COLUMN" for a number.'
        if "missing" not in proposal.source:
            yield _line("# missing = [-9999]", "markers besides empty, NA, NaN, null and ?")
        if "on_missing" not in proposal.source:
            yield _line('# on_missing = "mean"', "keep, drop, mean, forward or error")


def _columns(proposal: Proposal) -> Iterator[str]:
    if proposal.rules:
        yield "\n[columns]"
    for name, rule in proposal.rules.items():
        mark = "# " if "apply" in rule and not proposal.is_small else ""  # a later value may be negative
        yield _line(f"{mark}{_key(name)} = {_inline(rule)}", _RULE_NOTES[rule.get("encode") or rule["apply"]])


def _windows(proposal: Proposal) -> Iterator[str]:
    steps, mark = proposal.steps, "" if proposal.has_windows else "# "
    resamples = steps and steps.every is not None and (steps.missing or steps.repeated)
    if steps and resamples:
        found = [counted(steps.missing, "missing step")] * bool(steps.missing)
        found += [counted(steps.repeated, "repeated time")] * bool(steps.repeated)
        yield ""
        yield _line(f"{mark}[resample]", f"without it, windows stop at {' and '.join(found)}")
        yield f"{mark}every = {_toml(steps.every)}"
        if steps.repeated:
            yield _line(f"{mark}aggregate = {_inline(proposal.aggregate)}", "mean, sum, min, max, first or last")
        if steps.missing and proposal.fill:
            yield _line(f"{mark}fill = {_inline(proposal.fill)}", 'by column: "forward", or 0 where no row means none')
        if steps.max_fill is not None:
            yield _line(f"{mark}max_fill = {_toml(steps.max_fill)}", "a longer hole stays a gap")
    yield ""
    yield _line(f"{mark}[window]", "examples are windows of consecutive rows")
    yield f"{mark}length = {max(1, min(_USUAL_LENGTH, steps.usual_length // 2)) if steps else _USUAL_LENGTH}"
    yield _line(f"{mark}horizon = 1", "rows from a window's end to its target")
    if steps and not steps.are_in_order and not resamples:
        yield _line(f"{mark}sort = true", "the rows are not in the order of their times")


def _holdout(proposal: Proposal) -> Iterator[str]:
    if proposal.held_out_paths:
        yield "\n[holdout]"
        yield from (f"{name} = {{ path = {_toml(path)} }}" for name, path in proposal.held_out_paths.items())
        return
    mark, settings = "" if proposal.holds_out else "# ", proposal.source
    table: dict[str, object] = {"validation": 0.1, "test": 0.1} | ({"by": "time"} if "time" in settings else {})
    note = "the last rows" + (" of each series" if "series" in settings else "")
    if proposal.holds_out_series:
        table["by"], note = "series", "whole series, since each has one answer"
    elif proposal.steps and proposal.steps.holdout:
        table = proposal.steps.holdout
        if not isinstance(table["test"], Mapping):
            note = (
                "one cut for all series" if table["by"] == "time" else "whole series, since each counts from the start"
            )
    yield f"\n{mark}[holdout]"
    for key, value in table.items():
        yield _line(f"{mark}{key} = {_toml(value)}", note * (key == "by"))


def _stages(proposal: Proposal) -> Iterator[str]:
    settings = proposal.source
    if history := history_for(proposal):
        yield ""
        yield _line("# [[history]]", "features from the earlier rows of the same key")
        yield from (
            f"# {key} = {_inline(own) if isinstance(own, dict) else _toml(own)}" for key, own in history.items()
        )
    if "time" in settings:
        yield from _windows(proposal)
    yield from _holdout(proposal)
    yield "\n[shuffle]"
    yield ""
    yield _line("# [partition]", "a disjoint share for each training process")
    yield "# workers = 4"
    if "label" in settings or (proposal.format == "libsvm" and "target" not in settings):
        yield ""
        yield _line("# [balance]", "batches with equal shares of the classes")
        yield "# batch_size = 32"
    yield "\n[normalize]"
    method = "image" if proposal.holds_images else "maxabs" if proposal.format == "libsvm" else "standard"
    yield _line(f'method = "{method}"', "standard, minmax, maxabs, robust, quantile or image")
    yield ""
    yield _line("# [fit]", "on new data, keep the scales and the width that a model knows")
    yield '# from = "previous"\n'
    yield _line("[check]", "publish no new data that looks broken; tighter bounds follow")
    yield _line("# min_rows = 0.9", "of the last version's rows")
    yield _line("# max_shift = 3", "of a column in the new rows, in deviations")
    yield _line("# max_missing = 0.05", "of a column in the new rows")
    yield ""
    yield _line("# [schedule]", "for `batchloom serve`")
    yield '# cron = "0 2 * * *"'


def _line(setting: str, note: str) -> str:
    return f"{setting:30}  # {printable(note)}" if note else setting
