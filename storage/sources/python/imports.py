"""What a user's code imports, for the cache key of its results."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import xxhash

_INSTALLED = {"site-packages", "dist-packages"}


def imported_by(file: str, text: str, package: str) -> tuple[dict[str, str], list[str]]:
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
        own = [each for place in places for each in (sorted(place.rglob("*.py")) if place.is_dir() else [place])]
        contents = [each.read_bytes() for each in own]
        found[name] = xxhash.xxh3_128_hexdigest(b"\0".join(contents))
        files += own
        waiting += [other for content in contents for other in _names_in(content)]
    return found, list(map(str, files))


def _names_in(code: str | bytes) -> Iterator[str]:
    """The top-level names. Code that does not parse is reported when it is loaded."""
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
