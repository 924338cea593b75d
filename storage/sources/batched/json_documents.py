"""The records of a file that is one JSON value: an answer of a web service, or one of pandas' layouts."""

from collections.abc import Iterable
from typing import Any

from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.wording import listed, quoted
from batchloom.storage.sources.text.header import is_figure


def records_in(document: Any, file: str) -> Iterable[Any]:
    if isinstance(document, list):
        return _of_rows(document)
    values = list(document.values())
    if not any(isinstance(value, dict | list) for value in values):
        return [document]
    if _is_list_of(list, document.get("data")) and _is_list_of(str | int, document.get("columns")):
        return _of_rows(document["data"], document["columns"])
    if len(lists := _lists_of_records(document)) == 1:
        return next(iter(lists.values()))
    if _is_list_of(list, document.get("data")) and not lists and len(document) == 1:
        return _of_rows(document["data"])
    if _is_list_of(list, values) and not lists and len(set(map(len, values))) == 1:
        return _of_rows(list(map(list, zip(*values, strict=True))), list(document))
    if _is_list_of(dict, values):
        # The rows are numbered or dated, and the columns have names.
        inner = dict.fromkeys(key for value in values for key in value)
        if all(map(is_figure, document)) != (are_columns := all(map(is_figure, inner))):
            return ({name: own.get(row) for name, own in document.items()} for row in inner) if are_columns else values
    found = f"has records under {listed(list(map(quoted, lists)))}" if lists else "is not a list of records"
    raise InputError(
        f"{file} is one JSON object, which {found}.\nSave one table as [{{...}}, {{...}}] (in pandas, "
        'orient="records"). For a single record, set source.format = "jsonl".'
    )


def _of_rows(rows: list[Any], names: list[Any] | None = None) -> Iterable[Any]:
    """A row of another length stays a list, and so becomes a bad row."""
    first, below = (row if isinstance(row, list) else [] for row in [*rows[:2], None, None][:2])
    if names is None and all(map(_is_word, first)) and not all(map(_is_word, below)):
        names, rows = first, rows[1:]
    keys = distinct_names(list(map(str, range(len(first)) if names is None else names)))
    return (
        dict(zip(keys, row, strict=True)) if isinstance(row, list) and len(row) == len(keys) else row for row in rows
    )


def _lists_of_records(document: dict[str, Any]) -> dict[str, list[Any]]:
    """By their keys. Those further down count only where the top has none."""
    return {key: value for key, value in document.items() if _is_list_of(dict, value)} or {
        f"{key}.{below}": records
        for key, value in document.items()
        if isinstance(value, dict)
        for below, records in _lists_of_records(value).items()
    }


def _is_list_of(kind: Any, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not is_figure(value)
