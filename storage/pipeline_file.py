"""The pipeline file: read as people save it, changed by `--set`, and with every location made absolute."""

import codecs
import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from batchloom.core import urls
from batchloom.core.errors import InputError
from batchloom.core.settings import HELD_OUT, Pipeline
from batchloom.core.wording import quoted
from batchloom.storage.folders import open_folder
from batchloom.storage.sources.formats import FORMATS, format_of
from batchloom.storage.sources.matching import Match, children, find_matches

AnyPipeline: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Pipeline

_MOST_BYTES = 16 << 20
_ARRAY_FILE = re.compile(r".*(\.(npy|zarr|idx|gz|csv|txt)|-ubyte)", re.IGNORECASE)
_HINTS = (
    (r"[\u201c\u201d\u201e\u2018\u2019]", 'Replace the curly quotes with straight ones: ".'),
    (r"[\u00a0\u202f\u200b]", "Replace the no-break or invisible space on that line with an ordinary one."),
    (r'"[^"]*\\', "In a path, write / for each backslash. Other text with backslashes goes in single quotes."),
    (r"^\s*```", "Remove the ``` lines around the settings."),
    (r"=\s*(True|False)\b", "Write true and false in lower case."),
    (r"=\s*(#.*)?$", "Give the key a value, or remove the line."),
    (r"=\s*(?!true|false)[^\s\d\"'\[{+-]|=\s*\d+[A-Za-z]", 'Text goes in quotes, as in label = "species".'),
    (r"^\s*\w+\s*:", "Write key = value."),
)


def load_pipeline(pipeline: AnyPipeline, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """A pipeline from its file, or from its tables, which are then relative to the working directory.

    `overrides` has dotted keys, such as "balance.batch_size". Loading the result again changes nothing.
    """
    asked = _asked(pipeline, overrides)
    return _completed(asked.pipeline.located(asked.folder, asked.name), asked.folder)


def with_data(pipeline: AnyPipeline, data: Any, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """As `load_pipeline`, for a pipeline whose source is data from Python: see `spool`, which writes it to the cache.

    For an iterable of batches, `balance.batch_size` defaults to the size of the first.
    """
    from batchloom.storage.sources.spool import spool

    asked = _asked(pipeline, overrides)
    loaded = asked.pipeline.located(asked.folder, asked.name)
    spooled = spool(data, loaded.source, open_folder(loaded.run.cache))
    tables = {**loaded.tables(), "source": spooled.source}
    balance = asked.pipeline.balance
    if balance and spooled.first_batch_size and "batch_size" not in balance.model_fields_set:
        tables["balance"]["batch_size"] = spooled.first_batch_size
    return _completed(Pipeline(**tables), asked.folder)


def parse_override(text: str) -> tuple[str, Any]:
    """The key and the value of `--set KEY=VALUE`. A value that is not TOML is plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {quoted(text)} is not KEY=VALUE.\nWrite it as in --set balance.batch_size=64.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


class _Asked(NamedTuple):
    pipeline: Pipeline
    folder: str
    name: str


def _asked(pipeline: AnyPipeline, overrides: Mapping[str, Any] | None) -> _Asked:
    folder, name = os.getcwd(), "pipeline"
    if isinstance(pipeline, Pipeline):
        tables = pipeline.model_dump(mode="json", exclude_unset=True)
    elif isinstance(pipeline, Mapping):
        tables = {str(key): value for key, value in pipeline.items()}
    elif isinstance(pipeline, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(pipeline))
        tables = _read(path)
        folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    else:
        raise InputError(
            f"A pipeline cannot be of type {type(pipeline).__name__}.\nGive a file's path, or a dict of tables."
        )
    for key, value in (overrides or {}).items():
        tables = _with_setting(tables, key.split("."), value, key)
    return _Asked(Pipeline(**tables), folder, name)


def _read(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.\nCheck the path, or write one with: batchloom init DATA") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.\nGive the path of a pipeline file.") from None
    text = re.sub(r"\r\n?", "\n", _decoded(content))
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(_syntax_error(path, text, str(error))) from None
    _refuse_escapes(tables, path)
    return tables


def _decoded(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _syntax_error(path: str, text: str, complaint: str) -> str:
    if not path.lower().endswith(".toml") and not re.search(r"^\s*\[", text, re.MULTILINE):
        return f"{path} is not a pipeline file.\nIf it is data, write a pipeline for it with: batchloom init {path}"
    cause, _, place = complaint.partition(" (at ")
    lines = text.rstrip().split("\n")
    number = int(found[1]) if (found := re.match(r"line (\d+)", place)) else len(lines)
    line = lines[min(number, len(lines)) - 1]
    fix = next((hint for pattern, hint in _HINTS if re.search(pattern, line)), "Correct the line.")
    return (
        f"{path}, line {number}: {quoted(line.strip()[:80])} is not valid TOML ({cause[0].lower()}{cause[1:]}).\n{fix}"
    )


def _refuse_escapes(tables: dict[str, Any], path: str) -> None:
    r"""In double quotes "data\train.csv" is valid TOML, but holds a tab."""
    for key, value in tables.items():
        if isinstance(value, dict):
            _refuse_escapes(value, path)
        elif key in ("path", "cache"):
            for location in value if isinstance(value, list) else [value]:
                if isinstance(location, str) and re.search(r"[\0-\x1f]", location):
                    raise InputError(
                        f"{path}: the backslash in {key} = {quoted(location)} stands for a control character.\n"
                        "Write / for each backslash."
                    )


def _with_setting(tables: Any, steps: list[str], value: Any, key: str) -> dict[str, Any]:
    if hasattr(tables, "model_dump"):
        tables = tables.model_dump(mode="json", exclude_defaults=True)
    if not isinstance(tables, Mapping):
        raise InputError(f"{key} cannot be set: {quoted(tables)} is a value, not a table.\nCheck the key.")
    step, *rest = steps
    return {**tables, step: _with_setting(tables.get(step, {}), rest, value, key) if rest else value}


def _completed(pipeline: Pipeline, folder: str) -> Pipeline:
    """Fill in what depends on the source's format."""
    source = pipeline.source
    try:
        first = next(find_matches(source.path[0], [str(pipeline.output.path), pipeline.run.cache]))
        format_name = format_of(first, source.format)
    except (IndexError, InputError, OSError):
        return pipeline  # the run reports it, or tries again

    tables = pipeline.tables()
    if format_name == "libsvm" and source.label is None and not source.target:
        tables["source"]["label"] = 0
    if FORMATS[format_name].holds_arrays:
        holds_several = format_name == "npz" or (first.is_zarr and _is_group(first))

        def located(column: str | int) -> str | int:
            is_file = isinstance(column, str) and (not holds_several or _ARRAY_FILE.fullmatch(column))
            return urls.absolute(str(column), folder) if is_file else column

        for table in (tables["source"], *(tables.get("holdout", {}).get(subset) for subset in HELD_OUT)):
            if isinstance(table, dict) and "label" in table:
                table["label"] = located(table["label"])
            if isinstance(table, dict) and "target" in table:
                table["target"] = list(map(located, table["target"]))
    return Pipeline(**tables)


def _is_group(store: Match) -> bool:
    entries = children(store.location)
    folders = (name for name, is_folder in entries.items() if is_folder)
    return ".zgroup" in entries or any("zarr.json" in children(f"{store.location}/{name}") for name in folders)
