"""A look at unknown data, and the `[source]` that would read it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.tables.guessing import Profile, guess_roles, profiles
from batchloom.core.tables.roles import ROLES
from batchloom.core.wording import quoted
from batchloom.storage import sources
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.arrays.reader import arrays_in
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.matching import children
from batchloom.storage.sources.reader import Input

_LABEL_ARRAY = re.compile(r"(train_)?(y|labels?|targets?)(_train)?", re.IGNORECASE)
_LABEL_FILES = (
    (r"images(.)idx3", r"labels\1idx1"),
    (r"images|features", "labels"),
    (r"(?<![A-Za-z])[xX](?![A-Za-z])", "y"),
)


@dataclass(frozen=True)
class Suggestion:
    format: str
    files: int
    settings: dict[str, Any]
    columns: list[Profile] = field(default_factory=list)
    arrays: dict[str, str] = field(default_factory=dict)
    """The shape and type of each, in words."""
    holds_images: bool = False
    doubt: str | None = None
    """A guess that the data cannot confirm."""


def suggest(given: Mapping[str, Any]) -> Suggestion:
    """`given` has `path`, and any other settings of `[source]` that are known."""
    source = _source({key: value for key, value in given.items() if key not in ROLES})
    inputs = sources.find_inputs(source)
    first = next((input for input in inputs if input.format == "zarr" or input.files[0].size), inputs[0])
    suggestion = Suggestion(first.format, len(inputs), dict(given))
    if FORMATS[first.format].holds_arrays:
        suggestion = _of_arrays(suggestion, first)
    elif first.format != "libsvm":
        suggestion = _of_table(suggestion, first, source)

    source = _source(suggestion.settings)
    inputs = sources.find_inputs(source)
    for input in inputs[:20]:
        sources.peek(input, source)
    return _with_date_order(suggestion, inputs, source) if source.time else suggestion


def _source(settings: Mapping[str, Any]) -> Source:
    return load_pipeline({"source": settings}).source


def _of_table(suggestion: Suggestion, input: Input, source: Source) -> Suggestion:
    sample = FORMATS[input.format].reader.sample(input, source)
    if sample is None or not sample.num_rows:
        raise InputError(f"{input.name} has no rows.\nGive a file that holds data.")
    columns = profiles(sample)
    names = [column.name for column in columns]

    def by_name(column: str | int) -> str:
        return names[column] if isinstance(column, int) and column < len(names) else str(column)

    def as_written(name: str) -> str | int:
        is_position = name.isdigit() and names[int(name) : int(name) + 1] == [name]
        return int(name) if is_position else name

    given = {role: _each(by_name, value) for role, value in suggestion.settings.items() if role in ROLES}
    roles = {role: _each(as_written, value) for role, value in guess_roles(columns, given).items()}
    return replace(suggestion, columns=columns, settings=roles | suggestion.settings)


def _each(change: Any, value: Any) -> Any:
    return list(map(change, value)) if isinstance(value, list) else change(value)


def _of_arrays(suggestion: Suggestion, input: Input) -> Suggestion:
    arrays = arrays_in(input.location, input.format)
    settings = suggestion.settings
    if not settings.keys() & {"label", "target"}:
        inside = next(filter(_LABEL_ARRAY.fullmatch, arrays), None) if len(arrays) > 1 else None
        beside = _label_file(input.location) if suggestion.files == 1 and len(arrays) == 1 else None
        if inside or beside:
            [answers] = [arrays[inside]] if inside else arrays_in(str(beside), input.format).values()
            first = np.asarray(next(answers.read([0, min(1000, answers.shape[0])])))
            has_fractions = first.dtype.kind == "f" and bool((first % 1 > 0).any())
            settings = {**settings, "target" if has_fractions else "label": inside or beside}
    return replace(
        suggestion,
        settings=settings,
        arrays={name: f"{array.dtype.name}, shape {array.shape}" for name, array in arrays.items()},
        holds_images=any(array.dtype == np.uint8 and len(array.shape) in (3, 4) for array in arrays.values()),
    )


def _label_file(location: str) -> str | None:
    folder, _, name = location.rpartition("/")
    guesses = (re.sub(pattern, replacement, name) for pattern, replacement in _LABEL_FILES)
    return next((f"{folder}/{guess}" for guess in guesses if guess != name and guess in children(folder)), None)


def _with_date_order(suggestion: Suggestion, inputs: list[Input], source: Source) -> Suggestion:
    """Read on until a date settles the order of day and month. If none does, the shortest steps are a guess."""
    steps: dict[str, float] = {}
    for block in (block for input in inputs for part in sources.scan(input, source).parts for block in part()):
        if len(block.times) == 1:
            return suggestion
        for reading, times in block.times.items():
            days = np.diff(times[~np.isnat(times)]) / np.timedelta64(1, "D")
            steps[reading] = steps.get(reading, 0) + float(np.abs(days).sum())
    if not steps:
        return suggestion
    order = min(steps, key=steps.__getitem__)
    doubt = (
        f"The dates fit {' and '.join(map(quoted, steps))} alike. Check source.time_format: {quoted(order)} is a guess."
    )
    return replace(suggestion, settings={**suggestion.settings, "time_format": order}, doubt=doubt)
