"""The user's code that a `call` names: its text, and what it imports, for the cache key of its results."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path

import xxhash

from batchloom.core.errors import InputError
from batchloom.core.expressions.code import Code
from batchloom.core.settings.preprocess import split_call
from batchloom.core.urls import is_url
from batchloom.core.wording import quoted

_INSTALLED = {"site-packages", "dist-packages"}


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
    return Code(file, text, package, function, place, *_imported_by(file, text, package))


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


def _imported_by(file: str, text: str, package: str) -> tuple[dict[str, str], list[str]]:
    """A hash of each local module and the version of each installed one, by name. Also the local files.

    A local package counts with all its files, and so does what they import in turn. Nothing is imported to tell.
    """
    found: dict[str, str] = {}
    files: list[Path] = []
    waiting = [*_names_in(text), *filter(None, package.split(".")[:1])]
    while waiting:
        if (name := waiting.pop()) in found or name in sys.stdlib_module_names or name == "batchloom":
            continue
        places = _places_of(name, str(Path(file).parent))
        if any(_INSTALLED & set(place.parts) for place in places):
            found[name] = _version_of(name)
            continue
        modules = [each for place in places for each in (sorted(place.rglob("*.py")) if place.is_dir() else [place])]
        contents = [each.read_bytes() for each in modules]
        found[name] = xxhash.xxh3_128_hexdigest(b"\0".join(contents))
        files += modules
        waiting += [other for content in contents for other in _names_in(content)]
    return found, list(map(str, files))


def _names_in(code: str | bytes) -> Iterator[str]:
    """The top-level names that code imports. Code that does not parse is reported when it is loaded."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _places_of(name: str, beside: str) -> list[Path]:
    """The module's file, or the package's folders."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(name) or PathFinder.find_spec(name, [beside]):
            return [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""] if each]
    return []


def _version_of(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:  # as for sklearn, which scikit-learn installs
        return " ".join(sorted(map(metadata.version, metadata.packages_distributions().get(name, ()))))


def logic_hash(code: Code) -> str:
    """A hash of the function and the local definitions that it uses, without comments, docstrings and layout."""
    statements: list[ast.stmt] = []
    for text in (code.text.encode(), *(Path(file).read_bytes() for file in code.local_files)):
        with suppress(SyntaxError, ValueError):
            statements += ast.parse(text).body
    definitions: dict[str, list[ast.AST]] = {}
    for statement in statements:
        names = [statement.name] if hasattr(statement, "name") else []
        is_definition = bool(names)
        for node in ast.walk(statement):
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                del node.body[0]
            elif isinstance(node, ast.alias) and node.asname:
                definitions.setdefault(node.asname, []).append(ast.Name(node.name))
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and not is_definition:
                names.append(node.id)
        for name in names:
            definitions.setdefault(name, []).append(statement)
    used, waiting = set[str](), [code.function]
    while waiting:
        for definition in definitions.pop(waiting.pop(), ()):
            used.add(ast.unparse(definition))
            waiting += [getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(definition)]
    return xxhash.xxh3_64_hexdigest("\n".join(sorted(used)).encode())
