"""Try `[[preprocess]]` on the first rows of the first file, so that a mistake is told before any file is parsed."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import common_kind
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.roles import assign_roles
from batchloom.core.columns.tallying import tally
from batchloom.core.columns.values import without_given_markers
from batchloom.core.errors import EntryError, InputError
from batchloom.core.expressions.joining import Lookup, lookup_of
from batchloom.core.expressions.replay import Replay, steps_of
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.entries import HistoryEntry
from batchloom.core.settings import Pipeline, SourceToRead
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.storage import sources
from batchloom.storage.sources.code import read_code
from batchloom.storage.sources.tables import is_typed
from batchloom.tasks.source.survey import Found, find_joined
from batchloom.tasks.table.lookups import without_ignored


def try_entries(pipeline: Pipeline, first: Found) -> None:
    entries = dict(enumerate(pipeline.preprocess))
    steps = steps_of(pipeline.preprocess, pipeline.source.time)
    for position, history in enumerate(pipeline.history):
        HistoryEntry.of(position, history)
    expressions = [step for step in steps if step.expression]
    functions = {at: read_code(entry.call, entry_name(at)).load() for at, entry in entries.items() if entry.call}
    joins = {at: entry for at, entry in entries.items() if entry.join}
    lookups = {at: lookup for at, entry in joins.items() if (lookup := _empty_lookup(pipeline, at, entry))}
    rows = _first_rows(first)
    if rows is None or len(lookups) < len(joins):
        return
    # A function is called only where that can show a mistake further on.
    last = max((step.position for step in steps if step in expressions or step.entry.join), default=-1)
    tried = [step for step in steps if step.position <= last]
    try:
        is_complete = Replay(lookups, functions, is_trial=True)(tried, rows) and tried == steps
    except EntryError:
        raise
    except InputError:
        return  # it is told in the run, with its line, unless it came of the few rows
    if is_complete:
        made = [name for entry in pipeline.history for name in entry.makes]
        assign_roles([*rows.columns, *made], first.roles or first.source, f"{first.input.name}, once preprocessed,")


def _empty_lookup(pipeline: Pipeline, position: int, entry: Entry) -> Lookup | None:
    first = find_joined(pipeline, position)[0]
    sources.peek(first.input, first.source)
    if (rows := _first_rows(first)) is None:
        return None
    columns = without_ignored({name: _emptied(rows, name) for name in rows.columns}, position, entry, first.input.name)
    if "0" in columns and rows.kind("0") == "empty" and "0" not in entry.on:
        del columns["0"]  # the names of the rows, which a sample has blanked
    source = rows.source.model_copy(update={"time": pipeline.source.time})
    return Lookup(lookup_of(EntryRows(columns, {}, source, rows.faults, rows.kept[:0]), position, entry))


def _emptied(rows: EntryRows, name: str) -> ArrowArray:
    """The column without its values. It has a type only where the first rows tell it."""
    return pa.nulls(0) if rows.kind(name) == "mixed" else rows.values(name)[:0]


def _first_rows(found: Found) -> EntryRows | None:
    sample = None
    # What a reader doubts of its sample, the run only warns of.
    with suppress(InputError):
        sample = sources.sample(found.input, found.source)
    if sample is None or not len(sample):
        return None
    source, faults = found.source, Faults.of_rows(found.input.name, 0, len(sample))
    columns = {name: without_given_markers(arrow.whole(sample[name]), source) for name in sample.column_names}
    untyped = set(() if is_typed(found.input) else columns)
    rules = source.columns if isinstance(source, SourceToRead) else {}
    if is_typed(found.input) and found.input.settings.get("hive"):
        return None  # a sample does not tell the columns in folders' names from the file's own
    kinds = {name: common_kind([tally(column, source, name in untyped)[0]]) for name, column in columns.items()}
    # The decimal mark is not known here, so text with digits in it may yet be numbers.
    kinds |= {name: "mixed" for name in untyped & set(kinds) if kinds[name] == "text" and _has_digits(columns[name])}
    kinds |= {name: str(rules[key].type) for name, key in keys_for(list(kinds), rules).items() if rules[key].type}
    return EntryRows(columns, kinds, source, faults, np.ones(len(sample), bool))


def _has_digits(text: ArrowArray) -> bool:
    return bool(pc.match_substring_regex(text, r"^[-+\d\s.,']+$").true_count)
