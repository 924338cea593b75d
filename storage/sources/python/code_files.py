"""The text of the file that a `call` names."""

import os
from importlib.util import decode_source, find_spec

from batchloom.core.errors import InputError
from batchloom.core.expressions.code import Code
from batchloom.core.settings.preprocess import split_call
from batchloom.core.urls import is_url
from batchloom.core.wording import quoted
from batchloom.storage.sources.python.imports import imported_by


def read_code(call: str, place: str) -> Code:
    home, function = split_call(call)
    if is_url(home):
        raise InputError(f"{place}: call names a URL, and code is only run from this machine.\nCopy the file here.")
    file, package = (home, "") if home.endswith(".py") else _file_of(home, place)
    try:
        with open(file, "rb") as opened:
            text = decode_source(opened.read())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(
            f"{place}: {file} cannot be read: {error.strerror}.\nIts path is relative to the pipeline file."
        ) from None
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"{place}: {file} is not Python's text: {error}.\nSave it as UTF-8.") from None
    return Code(file, text, package, function, place, *imported_by(file, text, package))


def _file_of(module: str, place: str) -> tuple[str, str]:
    try:
        # The running script would start its run again, wherever it was loaded.
        spec = None if module == "__main__" else find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not str(spec.origin).endswith(".py") or not os.path.isfile(str(spec.origin)):
        raise InputError(
            f"{place}: there is no module {quoted(module)} with a Python file of its own.\n"
            'Install it, or put the function in a file beside the pipeline and write call = "file.py:function".'
        )
    return str(spec.origin), spec.parent or ""
