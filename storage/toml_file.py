"""A TOML file as people save it, with the fix for each of their usual slips."""

import re
import tomllib
from typing import Any

import webencodings

from batchloom.core.errors import InputError
from batchloom.core.wording import quoted

_MOST_BYTES = 16 << 20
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


def read_tables(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(_MOST_BYTES)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.\nCheck the path, or write one with: batchloom init DATA") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.\nGive the path of a pipeline file.") from None
    try:
        text = re.sub(r"\r\n?", "\n", webencodings.decode(content, "utf-8", errors="strict")[0])
        tables = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b" ").splitlines())
        fault = f"{path}, line {line} is not valid {error.encoding}.\nSave the pipeline file as UTF-8."
        raise InputError(fault if path.lower().endswith(".toml") else _not_a_pipeline(path)) from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(_syntax_error(path, text, str(error))) from None
    _refuse_escapes(tables, path)
    return tables


def _not_a_pipeline(path: str) -> str:
    return f"{path} is not a pipeline file.\nIf it is data, write a pipeline for it with: batchloom init {path}"


def _syntax_error(path: str, text: str, complaint: str) -> str:
    if not path.lower().endswith(".toml") and not re.search(r"^\s*\[", text, re.MULTILINE):
        return _not_a_pipeline(path)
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
