"""The entries of `[[preprocess]]`."""

import json
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictStr, ValidationError

from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_EXPRESSION_CHARACTERS
from batchloom.core.settings.messages import explain
from batchloom.core.settings.types import Duration, Location, OneOrMore, Positive, SettingsTable, TableT
from batchloom.core.wording import quoted

Text = Annotated[StrictStr, Field(min_length=1)]

_ACTIONS = ("join", "derive", "where", "call")
_BELONGS_TO = {"on": "join", "source": "join", "as_of": "join", "on_repeat": "join", "within": "as_of", "args": "call"}


class Entry(SettingsTable):
    """One entry, which has exactly one of `join`, `derive`, `where` and `call`."""

    join: Location | None = None
    on: OneOrMore[Text] = ()
    as_of: Text | None = None
    """The joined table's column of times. A row gets the latest of its key's rows that is not later than itself."""
    within: Positive | Duration | None = None
    on_repeat: Literal["error", "first", "last"] = "error"
    source: dict[str, Any] = Field(default={})
    """Keys of `[source]`, for reading the joined table."""
    derive: Annotated[dict[Text, Text], Field(min_length=1)] | None = None
    where: Text | None = None
    call: Text | None = None
    args: dict[str, Any] = Field(default={})


def entry_name(position: int) -> str:
    return f"[[preprocess]] entry {position + 1}"


def split_call(call: str) -> tuple[str, str]:
    """Split a `call` into its file or module, and its function."""
    home, _, function = call.rpartition(":")
    return home, function


def entries_of(
    key: str, model: type[TableT], fault_of: Callable[[TableT], str | None]
) -> Callable[[object], list[TableT]]:
    """A validator for a list of entries, whose errors say which entry is wrong."""

    def checked(tables: object) -> list[TableT]:
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise InputError(f"{key} must be a list of tables.\nBegin each entry with [[{key}]], in two brackets.")
        entries = []
        for number, table in enumerate(tables, 1):
            try:
                entries.append(model.model_validate(table))
            except ValidationError as error:
                raise InputError(f"[[{key}]] entry {number}: {explain(error, model, table)}") from None
            if fault := fault_of(entries[-1]):
                raise InputError(f"[[{key}]] entry {number}: {fault}")
        return entries

    return checked


def too_long(expressions: Iterable[str]) -> str | None:
    if (longest := max(map(len, expressions))) <= MAX_EXPRESSION_CHARACTERS:
        return None
    return (
        f"an expression may have at most {MAX_EXPRESSION_CHARACTERS:,} characters, and one has {longest:,}.\n"
        "Derive its parts one by one, or join a table of its values."
    )


def _fault_of(entry: Entry) -> str | None:
    actions = [action for action in _ACTIONS if getattr(entry, action)]
    if len(actions) != 1:
        found = " and ".join(actions) or "none"
        return f"it needs one of join, derive, where and call, and has {found}.\nGive each an entry of its own."
    for key, action in _BELONGS_TO.items():
        if getattr(entry, key) != Entry.model_fields[key].default and not getattr(entry, action):
            return f"{key} has no effect without {action}."
    if fault := too_long([entry.where or "", *(entry.derive or {}).values()]):
        return fault
    if entry.join and not (entry.on or entry.as_of):
        return "on is required.\nName the column, or the columns, that both tables have."
    if entry.call:
        home, function = split_call(entry.call)
        if not function.isidentifier() or not (home.endswith(".py") or all(map(str.isidentifier, home.split(".")))):
            return (
                f'call = {quoted(entry.call)} names no function.\nWrite it as "file.py:function" or "module:function".'
            )
    try:
        json.dumps([entry.args, entry.source], allow_nan=False)
    except (TypeError, ValueError):
        return f"{'args' if entry.call else 'source'} may hold only text, finite numbers, flags, lists and tables."
    return None


Entries = Annotated[tuple[Entry, ...], BeforeValidator(entries_of("preprocess", Entry, _fault_of))]
