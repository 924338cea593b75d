"""A pipeline for unknown data while it is being guessed, and the commented file that `init` prints of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from batchloom.cli.suggestion.profiles import Profile
from batchloom.core.settings.columns import toml_key
from batchloom.core.wording import counted, printable, quoted

USUAL_LENGTH = 24
_MOST_COLUMNS = 60
_SOURCE_NOTES = {
    "path": "or relative to this file",
    "database": 'a URL, or { env = "NAME" }',
    "query": "every run fetches its whole result",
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
_STAGE_NOTES = {
    "resample.aggregate": "mean, sum, min, max, first or last",
    "resample.fill": 'by column: "forward", or 0 where no row means none',
    "resample.max_fill": "a longer hole stays a gap",
    "window.horizon": "rows from a window's end to its target",
    "window.sort": "the rows are not in the order of their times",
    "normalize.method": "standard, minmax, maxabs, robust, quantile or image",
}
_FOR_NIGHTS = """
# [fit]                         # on new data, keep the scales and the width that a model knows
# from = "previous"

[check]                         # publish no new data that looks broken; tighter bounds follow
# min_rows = 0.9                # of the last version's rows
# max_shift = 3                 # of a column in the new rows, in deviations
# max_missing = 0.05            # of a column in the new rows

# [schedule]                    # for `batchloom serve`
# cron = "0 2 * * *\""""


class Section(NamedTuple):
    """A table of the pipeline file. Unless it is set, it is only offered, as a comment."""

    name: str
    settings: Mapping[str, Any]
    note: str = ""
    is_set: bool = False


def holdout_by(by: str | None, note: str, validation: Any = 0.1, test: Any = 0.1) -> Section:
    return Section("holdout", {"validation": validation, "test": test} | ({"by": by} if by else {}), note, True)


def window_of(length: int, is_set: bool = False, **more: Any) -> Section:
    settings = {"length": length, "horizon": 1, **more}
    return Section("window", settings, "examples are windows of consecutive rows", is_set)


@dataclass
class Proposal:
    format: str
    files: int
    is_small: bool
    """Whether all the data is there, and little enough for a trial run."""
    source: dict[str, Any]
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The table `[columns]`."""
    in_time: list[Section] = field(default_factory=list)
    """`[[history]]`, `[resample]` and `[window]`, where the rows have a time."""
    holdout: Section = field(default=holdout_by(None, ""))
    held_out_paths: dict[str, str | list[str]] = field(default_factory=dict)
    """The files of validation and test, which come in place of `holdout`."""
    doubts: list[str] = field(default_factory=list)
    """The names of the doubts that stop a run."""
    reasons: dict[str, str] = field(default_factory=dict)
    """Why a key of `[source]` is set, where the data could mean something else."""
    hints: list[tuple[str, Any, str]] = field(default_factory=list)
    """Keys of `[source]` that are only offered, each with its value and its reason."""
    columns: list[Profile] = field(default_factory=list)
    arrays: dict[str, str] = field(default_factory=dict)
    """The shape and the type of each array, in words."""
    holds_images: bool = False
    warnings: list[str] = field(default_factory=list)

    def add(self, key: str, values: list[Any]) -> None:
        """Append to a list of `[source]`, after what was given."""
        given = self.source.get(key, [])
        self.source[key] = [*(given if isinstance(given, list) else [given]), *values]

    def text(self) -> str:
        return "\n".join([*self._overview(), *self._source(), *self._stages(), _FOR_NIGHTS])

    def _overview(self) -> Iterator[str]:
        yield "# Check the guesses below. Saved as NAME.toml, `batchloom run NAME.toml` writes the store NAME.zarr."
        if not self.is_small:
            yield "# The data is too large for a trial run, so the guesses are from a part of it."
        kind = "text table" if self.format == "csv" else self.format  # "csv" is any delimiter that is detected
        files = f"{kind}, {counted(self.files, 'file')}"
        rows = max((column.rows for column in self.columns), default=0)
        looked_at = f". The counts are of {counted(rows, 'row')}." * bool(rows)
        yield f"#\n# Format: {'a query' if 'query' in self.source else files}{looked_at}"
        for name, description in self.arrays.items():
            yield f"#   {_toml(name) + ': ' if name else ''}{description}"
        shown = self.columns[:_MOST_COLUMNS]
        width = max((len(_toml(column.name)) for column in shown), default=0)
        for column in shown:
            # No value is shown: a pipeline file is shared more widely than its data.
            counts = f"{column.distinct:,} distinct" + f", {rows - column.rows:,} missing" * (column.rows < rows)
            about = printable(column.form) or counts * bool(column.rows)
            yield f"#   {_toml(column.name):{width}}  {column.kind:12}  {about}".rstrip()
        if len(self.columns) > len(shown):
            yield f"#   and {counted(len(self.columns) - len(shown), 'more column')}"

    def _source(self) -> Iterator[str]:
        yield "\nseed = 0"
        if self.doubts:
            yield _line("# accept", self.doubts, "a run stops on these, and says why")
        yield "\n[source]"
        for key in dict.fromkeys([*(key for key in _SOURCE_NOTES if key in self.source), *self.source]):
            yield _line(key, self.source[key], self.reasons.get(key) or _SOURCE_NOTES.get(key, ""))
        for key, value, reason in self.hints:
            yield _line(f"# Perhaps {key}", value, reason)
        if self.columns and not {"label", "target"} & self.source.keys():
            yield '# Nothing is predicted yet: add label = "COLUMN" for classes, or target = "COLUMN" for a number.'
        if self.columns and "missing" not in self.source:
            yield _line("# missing", [-9999], "markers besides empty, NA, NaN, null and ?")
        if self.columns and "on_missing" not in self.source:
            yield _line("# on_missing", "mean", "keep, drop, mean, forward or error")
        if self.rules:
            yield "\n[columns]"
        for name, rule in self.rules.items():
            mark = "# " if "apply" in rule and not self.is_small else ""  # a later value may be negative
            yield _line(mark + _key(name), rule, _RULE_NOTES[rule.get("encode") or rule["apply"]])

    def _stages(self) -> Iterator[str]:
        files = {subset: {"path": path} for subset, path in self.held_out_paths.items()}
        has_classes = "label" in self.source or (self.format == "libsvm" and "target" not in self.source)
        method = "image" if self.holds_images else "maxabs" if self.format == "libsvm" else "standard"
        for name, settings, note, is_set in (
            *self.in_time,
            Section("holdout", files, is_set=True) if files else self.holdout,
            Section("shuffle", {}, is_set=True),
            Section("partition", {"workers": 4}, "a disjoint share for each training process"),
            *[Section("balance", {"batch_size": 32}, "batches with equal shares of the classes")] * has_classes,
            Section("normalize", {"method": method}, is_set=True),
        ):
            mark = "" if is_set else "# "
            yield "\n" + _noted(f"{mark}[{name}]", note)
            for key, value in settings.items():
                yield _line(mark + key, value, _STAGE_NOTES.get(f"{name}.{key}", ""))


def _line(key: str, value: object, note: str) -> str:
    return _noted(f"{key} = {_toml(value)}", note)


def _noted(line: str, note: str) -> str:
    return f"{line:30}  # {printable(note)}" if note else line


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return quoted(value).replace("\x7f", r"\u007f")


def _key(name: str) -> str:
    return name if toml_key(name) == name else _toml(name)
