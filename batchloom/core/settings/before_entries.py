"""The `[source]` that files are parsed with under `[[preprocess]]`. Most edits of an entry leave it unchanged."""

import re
from collections.abc import Iterator
from typing import Any

from batchloom.core.settings import EntriesRead, Pipeline, Source, SourceToRead
from batchloom.core.settings.derived import source_to_read
from batchloom.core.settings.types import recorded

OF_READING = (
    *("format", "sheet", "encoding", "delimiter", "quoting", "escape"),
    *("header", "names", "header_rows", "skip_rows", "decimal", "missing", "on_bad_row"),
)
"""The keys of `[source]` that give no column a role."""

_ROLES = ("target", "time", "future", "static", "features", "ignore", "categorical", "carry")
_SINGLE_ROLES = ("label", "series", "weight")
# Text, a comment, a type and a function are passed over. What is left is a name in quotes, or a bare word.
_TOKEN = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|\$\$.*?\$\$|--[^\n]*|/\*.*?\*/|::\s*\w+|\w+\s*\(|"((?:[^"]|"")*)"|(\w+)""",
    re.DOTALL,
)
_RESERVED = re.compile(
    r"and|or|not|in|is|null|true|false|case|when|then|else|end|as|distinct|from|\d\w*", re.IGNORECASE
)


def source_before_entries(pipeline: Pipeline) -> SourceToRead:
    """The source without the columns that the entries derive, and with those that they read."""
    source, made, reads = source_to_read(pipeline), set[str](), set[str]()
    for entry in pipeline.preprocess:
        reads |= set(entry.on) - made
        for name, text in (entry.derive or {"": entry.where or ""}).items():
            reads |= set(names_in(text)) - made
            made.add(name)
    series = source.series if isinstance(source.series, tuple) else [source.series or ""]
    for history in pipeline.history:
        made |= set(history.makes)
        reads |= set(map(str, series if history.by is None else history.by)) - made
        for text in (*history.aggregate.values(), *history.derive.values()):
            reads |= set(names_in(text)) - made
    changes: dict[str, Any] = {
        role: getattr(source, role) and tuple(column for column in getattr(source, role) if column not in made)
        for role in _ROLES
    }
    changes |= {role: None for role in _SINGLE_ROLES if getattr(source, role) in made}
    changes["columns"] = {
        key: rule for key, rule in source.columns.items() if key not in made or (rule.type and key in reads)
    }
    calls = any(entry.call for entry in pipeline.preprocess)
    if calls:  # every column is parsed exactly, whatever its role
        changes |= {role: Source.model_fields[role].default for role in {*_ROLES, *_SINGLE_ROLES} - {"time"}}
        changes["columns"] = {key: rule for key, rule in changes["columns"].items() if rule.type}
    entries = EntriesRead(reads=() if calls else tuple(sorted(reads)), reads_all=calls)
    return recorded(SourceToRead, dict(source) | changes | {"classes": None, "on_missing": "keep", "entries": entries})


def joined_source(pipeline: Pipeline, position: int) -> SourceToRead:
    """The source of the table that an entry joins: all its columns, with keys, classes and categories read as names."""
    entry, source = pipeline.preprocess[position], source_to_read(pipeline)
    joined = Pipeline(source={"path": entry.join, "missing": source.missing, **entry.source}).source
    series = source.series if isinstance(source.series, tuple) else [source.series]
    named = [source.label, *series, *source.categorical, *(key for key, rule in source.columns.items() if rule.encode)]
    named += [key for later in pipeline.preprocess[position:] for key in later.on]
    entries = EntriesRead(names=tuple(sorted({name for name in named if isinstance(name, str)})), reads_all=True)
    types = {key: rule for key, rule in source.columns.items() if rule.type}
    return recorded(SourceToRead, dict(joined) | {"ignore": (), "columns": types, "entries": entries})


def names_in(expression: str) -> Iterator[str]:
    """The words that may name a column. DuckDB could tell exactly, but an unchanged run would wait for it to start."""
    for in_quotes, bare in _TOKEN.findall(expression):
        if in_quotes or (bare and not _RESERVED.fullmatch(bare)):
            yield in_quotes.replace('""', '"') or bare
