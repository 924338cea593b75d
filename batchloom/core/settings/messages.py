"""Pydantic's complaints, reworded to name the key, the value and the nearest valid one."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from batchloom.core.wording import nearest, quoted


def explain(error: ValidationError, model: type[BaseModel], tables: dict[str, Any]) -> str:
    # A misspelt key is the usual cause of a missing one, so it is told first.
    complaints = sorted(error.errors(), key=lambda complaint: complaint["type"] != "extra_forbidden")
    first = complaints[0]
    keys, owner = _follow(first, model)
    key = ".".join(keys)

    if first["type"] == "extra_forbidden":
        return f"{key} is not a setting. {_offer(keys[-1], owner, model)}"
    if first["type"] == "missing" and isinstance(first["loc"][-1], str):
        return f"{key} is required."
    if first["type"] == "value_error" and isinstance(first["input"], dict) and (len(keys) == 1 or owner is model):
        return f"{key}.{first['ctx']['error']}."

    value = tables
    for name in keys:
        value = value[name]
    if first["type"] == "literal_error":
        value = first["input"] if isinstance(value, list) else value
        choices = re.findall(r"'([^']*)'", first["ctx"]["expected"])
        offer = nearest(str(value), choices)
        if key == "source.on_missing" and re.fullmatch(r"zeros?|median|constant|[-\d.]+", str(value)):
            offer += ' A number or "median" is set in [columns], as in "*" = { on_missing = 0 }.'
        return f"{key} = {quoted(value)} is not a choice. {offer}"
    # A setting that takes several types fails once for each: the one that got past its type says the most.
    same_key = [complaint for complaint in complaints if _follow(complaint, model)[0][: len(keys)] == keys]
    telling = [complaint for complaint in same_key if not complaint["type"].endswith("_type")] or same_key
    rules = dict.fromkeys(_rule(complaint) for complaint in telling)
    return f"{key} = {quoted(value)} is not valid: it {', or '.join(rules)}."


def _rule(complaint: ErrorDetails) -> str:
    if complaint["type"] == "value_error":
        return str(complaint["ctx"]["error"])
    if complaint["type"] in ("model_type", "dict_type"):
        return "must be a table"
    if complaint["type"] in ("too_short", "string_too_short"):
        return "must not be empty"
    if complaint["type"] in ("missing", "too_long", "tuple_type"):
        return "must be a table with a path" if complaint["loc"][-1] == "path" else "must be a list of two numbers"
    return re.sub(r"^Input should be", "must be", complaint["msg"]).replace("a valid ", "a ").replace("a int", "an int")


def _follow(complaint: ErrorDetails, model: type[BaseModel]) -> tuple[list[str], type[BaseModel]]:
    """The keys that lead to a complaint, without pydantic's marks of unions, and the table that holds the last."""
    keys: list[str] = []
    owner = model
    inner: type[BaseModel] | None = model
    takes_any_key = False  # as [columns] does, before the keys of a rule
    for step in complaint["loc"]:
        if takes_any_key:
            keys.append(str(step))
            takes_any_key = False
        elif inner and step in inner.model_fields:
            keys.append(str(step))
            annotation = inner.model_fields[str(step)].annotation
            owner, inner = inner, next(_models(annotation), None)
            takes_any_key = inner is not None and get_origin(annotation) is dict
    if complaint["type"] == "extra_forbidden":
        return [*keys, str(complaint["loc"][-1])], inner or owner
    return keys, owner


def _models(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models(argument)


def _offer(key: str, owner: type[BaseModel], root: type[BaseModel]) -> str:
    for name, field in root.model_fields.items():
        if key == name and not any(_models(field.annotation)):
            return "It belongs at the top of the file, before the first table."
        if any(key in table.model_fields for table in _models(field.annotation)):
            return f"It belongs in [{name}]."
    return nearest(key, owner.model_fields) if owner.model_fields else "This table takes none."
