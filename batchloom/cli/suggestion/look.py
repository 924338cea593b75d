"""A first proposal, from a look at the data in the way that its format allows."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.cli.suggestion import leaks, markers
from batchloom.cli.suggestion.identifiers import is_named_as_an_id, looks_like_an_id
from batchloom.cli.suggestion.profiles import Profile, profiles
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.cli.suggestion.roles import counts_sales, guess_answer, guess_uses, is_named_as_an_answer
from batchloom.cli.suggestion.series_key import TimedRows, constant_within, differ_at_one_time, rest_of_key
from batchloom.cli.suggestion.steps import Steps
from batchloom.cli.suggestion.time_columns import (
    guess_time,
    is_named_as_a_key,
    may_name_series,
    with_usual_names,
    year_and_month,
)
from batchloom.cli.suggestion.trial import spread
from batchloom.cli.suggestion.wide import guess_unpivot
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.roles import ROLES, columns_in
from batchloom.core.columns.unpivoting import unpivoted
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline, Source
from batchloom.core.unclear import UnclearError
from batchloom.core.urls import is_url
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage import sources
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.arrays.reader import arrays_in
from batchloom.storage.sources.formats import FORMATS, IMAGES
from batchloom.storage.sources.matching import children, find_matches
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.text.libsvm import first_lines

_MOST_BYTES_TO_RUN = 100_000_000
_CELLS = 2_000_000
_CELLS_FOR_SERIES = 10_000_000  # the first rows of a table that is sorted by series show only a few of them
_FILES = 20
_IMAGES_FOR_EACH_TABLE = 20
_SMALL_LOCAL_FILES = 200
_COMPARED = 8  # columns
_FEWEST_ROWS_TO_HOLD_OUT = 20
_FEWEST_SERIES_TO_HOLD_OUT = 10
_FEWEST_IDS = 4
_MOST_KINDS = 50  # text with more values names things
_NEED_A_ROLE = ("time_format", "century_start", "classes")
_LABEL_ARRAY = re.compile(r"(train_)?(y|labels?|targets?)(_train)?", re.IGNORECASE)
_LABEL_FILES = (
    (r"images(.)idx3", r"labels\1idx1"),
    (r"images|features", "labels"),
    (r"(?<![A-Za-z])[xX](?![A-Za-z])", "y"),
)


def without_roles(given: Mapping[str, Any]) -> Source:
    return _source({key: value for key, value in given.items() if key not in (*ROLES, *_NEED_A_ROLE)})


def at(given: Mapping[str, Any], has_other_files: bool) -> Proposal:
    source = without_roles(given)
    inputs = sources.find_inputs(source)
    if given.keys() == {"path"} and inputs[0].format != "images":
        _look_for_images(given, len(inputs))
    first = next((input for input in inputs if input.format == "zarr" or input.files[0].size), inputs[0])
    size = sum(file.size for input in inputs for file in input.files)
    proposal = Proposal(first.format, len(inputs), size <= _MOST_BYTES_TO_RUN, dict(given))
    if FORMATS[first.format].holds_arrays:
        return _of_arrays(proposal, first)
    if first.format == "images":
        guessed = FORMATS[first.format].load().suggested(inputs, source)
        files = sum(len(input.single_files) for input in inputs)
        return replace(proposal, files=files, source=guessed | proposal.source, holds_images=True)
    return (
        _of_libsvm(proposal, first)
        if first.format == "libsvm"
        else _of_tables(proposal, inputs, source, has_other_files)
    )


def _look_for_images(given: Mapping[str, Any], others: int) -> None:
    """Folders of images often come with a table that lists them."""
    source = _source({**given, "label": "folder"})
    found = (match.location for path in source.path for match in find_matches(path, (), source))
    folders = [location.rpartition("/")[0] for location in found if location.lower().endswith(IMAGES)]
    if len(set(folders)) > 1 and len(folders) >= _IMAGES_FOR_EACH_TABLE * others:
        cause = f"The folder has {counted(len(folders), 'image')} and {counted(others, 'other file')}"
        raise UnclearError(f"{cause}.\nSet source.format.", {"source.format": "images"})


def _source(settings: Mapping[str, Any]) -> Source:
    return load_pipeline({"source": settings}).source


def _of_tables(proposal: Proposal, inputs: list[Input], source: Source, has_other_files: bool) -> Proposal:
    chosen = spread(inputs, _SMALL_LOCAL_FILES if proposal.is_small and not is_url(inputs[0].location) else _FILES)

    def sampled(cells: int) -> list[ArrowTable]:
        found = (FORMATS[input.format].reader.sample(input, source, cells // len(chosen)) for input in chosen)
        return [sample for sample in found if sample is not None and sample.num_rows]

    if not (samples := sampled(_CELLS)):
        raise InputError(f"{inputs[0].name} has no rows.\nGive a file that holds data.")
    if not proposal.source.keys() & {*ROLES, "unpivot"} and (wide := guess_unpivot(samples[0], source)):
        return _of_wide(proposal, samples[0], source, *wide)
    proposal.columns = with_usual_names(profiles(samples, source))
    is_cut = any(2 * sample.num_rows * sample.num_columns > _CELLS // len(chosen) for sample in samples)
    is_all = not (is_cut or has_other_files or len(chosen) < len(inputs))
    _add_roles(proposal, samples, lambda: sampled(_CELLS_FOR_SERIES) if is_cut else samples, is_all)

    rows = sum(sample.num_rows for sample in samples)
    series = [column for column in proposal.columns if column.name == str(proposal.source.get("series"))]
    has_few_series = ("time" not in proposal.source or proposal.holds_out_series) and any(
        c.distinct < _FEWEST_SERIES_TO_HOLD_OUT for c in series
    )
    proposal.holds_out = rows >= _FEWEST_ROWS_TO_HOLD_OUT and not has_few_series
    return proposal


def _of_wide(
    proposal: Proposal, sample: ArrowTable, source: Source, unpivot: dict[str, Any], others: list[str]
) -> Proposal:
    """Each row is a series, named by its `id` or else by its other columns. The rest of those are static."""
    settings, described = proposal.source, profiles([sample.select(others)], source) if others else []
    key = [each.name for each in described if each.rows == len(sample)]
    key = key[:1] if key and key[0].lower() == "id" else key
    settings |= {"unpivot": unpivot, "time": unpivot["name"], "target": unpivot["value"], "on_missing": "mean"}
    settings |= {"series": key[0] if len(key) == 1 else key} if key else {}
    if static := [each for each in described if each.name not in key]:
        settings["static"] = [each.name for each in static]
        proposal.rules = {each.name: {"encode": "codes"} for each in static if not each.holds_numbers}
    long = [unpivoted(sample, _source(settings), "the data")]
    proposal.columns, proposal.has_windows = profiles(long, source), True
    if rows := _timed_rows(proposal, proposal.columns[-2:-1], lambda: long):
        proposal.steps = Steps.of(rows.time, rows.groups(key), rows.zone)
        if rows.time.dtype.kind != "M":  # the series may differ in length
            last = {"rows": max(1, proposal.steps.usual_length // 10)}
            proposal.steps = replace(proposal.steps, holdout={"validation": last, "test": last, "by": "time"})
    return proposal


def _add_roles(
    proposal: Proposal, samples: list[ArrowTable], more_rows: Callable[[], list[ArrowTable]], is_all: bool
) -> None:
    """Those that are given stay, and their columns get no other. `is_all` says whether the samples have every row."""
    columns, settings = proposal.columns, proposal.source
    names = [column.name for column in columns]

    def named_in(*roles: str) -> list[Profile]:
        checked = Pipeline(source={role: settings[role] for role in roles if role in settings}).source
        written = [column for role in roles for column in columns_in(checked, role)]
        keys = [names[each] if isinstance(each, int) and each < len(names) else str(each) for each in written]
        found = keys_for(names, [key for key in keys if key != "*"])  # that takes what the guesses leave
        return sorted((each for each in columns if each.name in found), key=lambda each: keys.index(found[each.name]))

    def free() -> list[Profile]:
        taken = set(named_in(*(role for role in ROLES if role != "features")))
        return [column for column in columns if column not in taken]

    def as_written(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(as_written, value))
        return int(value) if value.isdigit() and names[int(value) : int(value) + 1] == [value] else value

    def add(guessed: Mapping[str, Any]) -> None:
        for key, value in guessed.items():
            if isinstance(value, list):
                proposal.add(key, as_written(value))
            else:
                settings.setdefault(key, as_written(value))

    has_series = "series" in settings
    add(guess_time(free(), "time" in settings))
    if rows := _timed_rows(proposal, named_in("time"), more_rows):
        key = [column.name for column in named_in("series")]
        others = [each.name for each in (*named_in("target", "label"), *free()) if each.holds_numbers][:_COMPARED]
        candidates = may_name_series([each for each in free() if not is_named_as_an_answer(each)])
        if added := rest_of_key(rows, key, candidates, others):
            whole = as_written([name for name in names if name in (*key, *added)])
            cause = f"times repeat within {listed(list(map(quoted, key)))}" if key else "times repeat"
            if has_series:
                proposal.hints.append(("series", whole, cause))
                proposal.warnings.append(f"The {cause}. With source.series = {quoted(whole)} they do not.")
            else:
                settings["series"], key = whole[0] if len(whole) == 1 else whole, key + added
                proposal.reasons["series"] = cause
        proposal.steps = Steps.of(rows.time, rows.groups(key), rows.zone)
        if key and (static := constant_within(rows, key, [name for name in candidates if name not in key][:_COMPARED])):
            proposal.hints.append(("static", as_written(static), "with [window]: one value a series"))
    if "time" not in settings and (parts := year_and_month(free())):
        proposal.hints.append(("time", parts, "if the rows are months"))
    if not settings.keys() & {"label", "target"}:
        add(guess_answer([column for column in free() if column.kind != "empty"], "time" in settings))
    features = set(named_in("features") or columns)
    for answer in named_in("label", "target")[:1]:
        unchosen = [
            column
            for column in free()
            if "features" not in settings and column not in named_in("categorical", "future", "static")
        ]
        add(_against_leaks(proposal, samples, unchosen, named_in("series"), answer))
    uses, proposal.rules = guess_uses([column for column in free() if column in features], columns[:1])
    add(uses)
    rest = [each for each in free() if each in features and not (settings.get("target") == "*" and each.holds_numbers)]
    proposal.has_windows = not rest and "target" in settings and proposal.steps is not None
    if rows and "target" in settings:
        targets = named_in("target") or [each for each in free() if each.holds_numbers]
        _settle_targets(proposal, rows, [column.name for column in named_in("series")], targets)
    is_measured = {
        column.name: column.kind == "date" or "encode" not in proposal.rules.get(column.name, {}) for column in columns
    }
    measured = [column for column in (*free(), *named_in("target", "time")) if is_measured[column.name]]
    markers.propose(proposal, measured, named_in("label", "series", "carry"))
    inputs = [column for column in free() if column in features and column.kind != "empty"]
    count = sum(map(len, samples))
    if not is_all or any(_may_be_nan(column, count, proposal.rules.get(column.name, {})) for column in inputs):
        settings.setdefault("on_missing", "mean")


def _settle_targets(proposal: Proposal, rows: TimedRows, key: list[str], targets: list[Profile]) -> None:
    """For `[resample]`. No sale is dropped, and a copied value is never a target."""
    steps, names = proposal.steps, [target.name for target in targets]
    assert steps is not None
    are_sales, guesses = all(map(counts_sales, targets)), []
    if steps.repeated and differ_at_one_time(rows, key, names[:_COMPARED]):
        proposal.aggregate = ({} if proposal.has_windows else proposal.aggregate) | dict.fromkeys(
            names, "sum" if are_sales else "mean"
        )
        guesses.append(f"the rows of one time are {'added up' if are_sales else 'averaged'}")
    proposal.fill = ({} if proposal.has_windows else proposal.fill) | dict.fromkeys(names, 0) if are_sales else {}
    if steps.missing and are_sales:
        guesses.append("a step without a row is 0")
    if proposal.has_windows and steps.every is not None and guesses:
        proposal.warnings.append(f"Check [resample]: {' and '.join(guesses)}, which is a guess.")
    # The past of a target is an input too.
    if proposal.has_windows and (
        (steps.missing and not are_sales) or any(each.rows < len(rows.time) for each in targets)
    ):
        proposal.source.setdefault("on_missing", "forward")


def _may_be_nan(column: Profile, rows: int, rule: Mapping[str, Any]) -> bool:
    return (column.rows < rows or bool(markers.sentinels(column))) and rule.get("encode") not in ("codes", "multi-hot")


def _against_leaks(
    proposal: Proposal, samples: list[ArrowTable], columns: list[Profile], series: list[Profile], answer: Profile
) -> dict[str, Any]:
    """The roles that keep columns from giving the answer away."""
    roles: dict[str, Any] = {}
    if not answer.is_plain:
        return roles
    is_label = "label" in proposal.source
    if (
        copies := leaks.copies_of_label(samples, columns, answer)
        if is_label
        else leaks.parts_of_target(columns, answer)
    ):
        roles["ignore"] = copies
        proposal.reasons["ignore"] = f"{quoted(answer.name)} follows from {listed(list(map(quoted, copies)))}"
    ids = series[:1] or [
        column
        for column in columns
        if column.name not in copies
        and column.is_plain
        and column.distinct < column.rows
        and (
            is_named_as_an_id(column)
            or looks_like_an_id(column)
            or is_named_as_a_key(column)
            or (column.kind == "text" and column.distinct > _MOST_KINDS)
        )
    ]
    for column in sorted(ids, key=lambda each: each.distinct):
        if column.distinct >= _FEWEST_IDS and leaks.has_one_answer_each(samples, column, answer):
            proposal.holds_out_series = True
            if not series:
                roles["series"] = column.name
                proposal.reasons["series"] = f"each has one {quoted(answer.name)}, which a split by row would give away"
            break
    return roles


def _timed_rows(proposal: Proposal, time: list[Profile], samples: Callable[[], list[ArrowTable]]) -> TimedRows | None:
    """None for times that cannot be read, which the trial then says."""
    if not time or not all(column.is_plain for column in time):
        return None
    keys = ("time", "time_format", "century_start", "missing", "decimal")
    with suppress(InputError):
        source = Pipeline(source={key: proposal.source[key] for key in keys if key in proposal.source}).source
        return TimedRows.of(samples(), [column.name for column in time], source)
    return None


def _of_libsvm(proposal: Proposal, input: Input) -> Proposal:
    lines, guessed = first_lines(input), dict[str, Any]()
    if "label" not in proposal.source and any(re.fullmatch(rb"[-+]?\d*\.\d*[1-9]\d*", words[0]) for words in lines):
        guessed["target"] = 0
    if lines and all(words[1:] and words[1].startswith(b"qid:") for words in lines):
        guessed |= {"series": "qid", "carry": ["qid"]}
    return replace(proposal, source=guessed | proposal.source)


def _of_arrays(proposal: Proposal, input: Input) -> Proposal:
    arrays = arrays_in(input.location, input.format)
    settings = proposal.source
    if not settings.keys() & {"label", "target"}:
        inside = next(filter(_LABEL_ARRAY.fullmatch, arrays), None) if len(arrays) > 1 else None
        beside = _label_file(input.location) if proposal.files == 1 and len(arrays) == 1 else None
        if inside or beside:
            [answers] = [arrays[inside]] if inside else arrays_in(str(beside), input.format).values()
            first = np.asarray(next(answers.read([0, min(1000, answers.shape[0])])))
            has_fractions = first.dtype.kind == "f" and bool((first % 1 > 0).any())
            settings = {**settings, "target" if has_fractions else "label": inside or beside}
    return replace(
        proposal,
        source=settings,
        arrays={name: f"{array.dtype.name}, shape {array.shape}" for name, array in arrays.items()},
        holds_images=any(array.dtype == np.uint8 and len(array.shape) in (3, 4) for array in arrays.values()),
    )


def _label_file(location: str) -> str | None:
    folder, _, name = location.rpartition("/")
    guesses = (re.sub(pattern, replacement, name) for pattern, replacement in _LABEL_FILES)
    return next((f"{folder}/{guess}" for guess in guesses if guess != name and guess in children(folder)), None)
