"""From the paths, folders and globs of a source to the files and Zarr stores that they stand for."""

import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, islice
from pathlib import PurePath

from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Source
from batchloom.core.urls import is_url, split_options, without_secrets
from batchloom.core.wording import nearest
from batchloom.storage.fs.remote import file_system, requests_to
from batchloom.storage.sources.files import DATABASE_FIX, open_raw
from batchloom.storage.sources.formats import IMAGES
from batchloom.storage.sources.reader import Match
from batchloom.storage.sources.table_folders import files_of_table, refuse_splits

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_JUDGED_OF_A_FOLDER = 3
_CACHE_MARK = "CACHEDIR.TAG"
_IN_TABLES = (".parquet", ".arrow", ".orc", ".avro", ".lance")
_WILDCARD = re.compile(r"[*?\[]")
_NOTES = re.compile(
    r"(readme|licen[cs]e|makefile)(\..*)?|_[^.]*|.*\.(toml|md|rst|py|ipynb|sh|ya?ml|ini|json|html|pdf|svg|log|names)",
    re.IGNORECASE | re.DOTALL,
)
_NEVER_DATA = re.compile(
    r"(\.|~\$).*|thumbs\.db(\..*)?|.*~|.*\.(pyc|crc|md5|sha256|bak)"
    # What a browser, a download manager or a copying tool is still writing.
    r"|.*\.(te?mp|unfinished|incomplete|inprogress(\..*)?|part(ial)?|filepart|(cr|op)?download(ing)?|!qb|!ut|aria2"
    r"|_copying_|\w+_?\.gstmp|lock|(cr)?swa?p)"
    r"|.*\.(csv|tsv|parquet|jsonl?|gz|zip)\.(te?mp[-_.]?[\da-f-]+|(?-i:(?=\d*[A-Fa-f])[0-9A-Fa-f]{8}))",
    re.IGNORECASE | re.DOTALL,
)
_OF_TOOLS = re.compile(r"\..*|__\w+|_(te?mp|staging|checkpoint|symlink|\w*(metadata|_log)|logs|change_data).*")


class _UnlistedError(InputError):
    pass


def find_matches(
    location: str, excluded: Sequence[str] = (), source: Source | None = None, passed_over: list[str] | None = None
) -> Iterator[Match]:
    """The matches in natural order. What is named outright is taken even from inside an excluded folder.

    `passed_over` gets the files that are left out by their names, but may hold data all the same.
    """
    if re.match(r"(sqlite|postgres(ql)?)(\+\w+)?://", location):
        raise InputError(f"A path names a database, not files.\n{DATABASE_FIX}")
    source, passed_over = source or Source(), [] if passed_over is None else passed_over
    search = _Search(frozenset(map(_identity, excluded)), source.format in ("json", "jsonl"), passed_over)
    kind = _kind(location)
    if kind == "file":
        matches = iter([Match(location)])
    else:
        root, pattern = (location.rstrip("/"), []) if kind == "directory" else _split_at_pattern(location)
        if kind == "directory":
            matches = search.below(root, root, named=True)
        else:
            matches = search.matching(root, pattern, root) if _WILDCARD.search("".join(pattern)) else iter(())
        matches = _images_or_others(search.current(matches, root), source, passed_over)
    if (first := next(matches, None)) is None:
        if kind == "directory" and _has_only_json(location):
            raise UnclearError(
                f'{without_secrets(location)} holds no data files but .json.\nSet source.format = "json" to read them.',
                {"source.format": "json"},
            )
        raise InputError(_no_match(location, kind))
    yield first
    yield from matches


def _images_or_others(matches: Iterator[Match], source: Source, passed_over: list[str]) -> Iterator[Match]:
    """Keep either the images or the other files, since plots often lie beside tables, and notes beside images."""
    is_asked = source.format == "images" or source.resize is not None or source.mode is not None
    images, others, count = [], [], 0
    for match in matches:
        if match.location.lower().endswith(IMAGES):
            images.append(match)
            continue
        count += 1
        if is_asked or source.label == "folder":
            others.append(match)
        else:
            yield match
    are_meant = is_asked or not count or (source.label == "folder" and len(images) > count)
    passed_over += [match.location for match in others if images and are_meant]
    yield from images if images and are_meant else others


def files_below(folder: str) -> Iterator[str]:
    for name, is_folder in children(folder).items():
        yield from files_below(f"{folder}/{name}") if is_folder else [f"{folder}/{name}"]


def children(folder: str) -> dict[str, bool]:
    """The names in natural order, and whether each is a folder."""
    found: dict[str, bool] = {}
    try:
        if is_url(folder):
            with requests_to(folder):
                files, path = file_system(folder)
                entries = {entry["name"].rstrip("/"): entry["type"] for entry in files.ls(path, detail=True)}
            entries.pop(path.rstrip("/"), None)
            found = {name.rpartition("/")[2]: kind == "directory" for name, kind in entries.items()}
        else:
            found = {entry.name: entry.is_dir() for entry in os.scandir(folder or "/") if not _leads_back(entry)}
    except (FileNotFoundError, NotADirectoryError):
        pass
    except PermissionError:
        raise _UnlistedError(f"{without_secrets(folder)} may not be listed.\nCheck its permissions.") from None
    return {name: found[name] for name in sorted(found, key=_natural)}


@dataclass(frozen=True)
class _Search:
    excluded: frozenset[str]
    takes_json: bool
    passed_over: list[str] = field(default_factory=list)
    listing: Callable[[str], dict[str, bool]] = field(default_factory=lambda: cache(children))
    tables: dict[str, list[Match] | None] = field(default_factory=dict)

    def below(self, folder: str, root: str, named: bool = False) -> Iterator[Match]:
        entries = self._entries(folder, named)
        if any(name in entries for name in ZARR_METADATA):
            yield Match(folder, is_zarr=True)
            return
        if entries and (files := self._table(folder)) is not None:
            yield from files
            return
        refuse_splits(folder, entries)
        for name, is_folder in entries.items():
            if is_folder and self._is_searched(folder, name):
                yield from self.below(f"{folder}/{name}", root)
            elif not is_folder and self._is_data(folder, name):
                yield Match(f"{folder}/{name}", root=root)

    def current(self, matches: Iterator[Match], root: str) -> Iterator[Match]:
        """Keep only a table's current files, since a pattern or a partition's folder may lead past the table's log."""

        @cache
        def table_around(folder: str) -> str | None:
            if self._table(folder) is not None:
                return folder
            parent, _, name = folder.rpartition("/")
            # Above the search, only through the folders that tables have inside them.
            may_be_inside = len(folder) > len(root) or "=" in name or name == "data"
            with suppress(_UnlistedError):
                return table_around(parent) if may_be_inside and not parent.endswith(":/") else None
            return None

        def table_of(match: Match) -> str | None:
            is_open = match.declared is None and match.location.endswith(_IN_TABLES)
            return table_around(match.location.rpartition("/")[0]) if is_open else None

        for table, run in groupby(matches, table_of):
            if table is None:
                yield from run
            else:
                found = {match.location for match in run}
                yield from (match for match in self._table(table) or () if match.location in found)

    def matching(self, folder: str, pattern: Sequence[str], root: str) -> Iterator[Match]:
        entries = self._entries(folder, named=folder == root)
        if folder != root and any(name in entries for name in ZARR_METADATA) and pattern[0] == "**":
            return
        for name, is_folder in entries.items():
            location = f"{folder}/{name}"
            step, *rest = pattern[1:] if pattern[0] == "**" and len(pattern) > 1 else pattern
            wanted = name == step or (fnmatch.fnmatchcase(name, step) and not name.startswith((".", "~$")))
            if wanted and not is_folder:
                # An ending that is spelled out, as in *.log, is meant.
                if not rest and self._is_data(folder, name, by_any_name=not step.endswith("*")):
                    yield Match(location, root=root)
            elif wanted and (name == step or self._is_searched(folder, name)):
                yield from self.matching(location, rest, root) if rest else self.below(location, root)
            if is_folder and pattern[0] == "**" and (rest or not wanted) and self._is_searched(folder, name):
                yield from self.matching(location, pattern, root)

    def _is_data(self, folder: str, name: str, by_any_name: bool = False) -> bool:
        # aria2 writes under the final name, and keeps a control file beside it until it is done.
        if f"{name}.aria2" in self.listing(folder) or (_NEVER_DATA.fullmatch(name) and not by_any_name):
            return False
        is_asked = by_any_name or (self.takes_json and name.lower().endswith(".json") and name[0] != "_")
        if is_asked or not _NOTES.fullmatch(name):
            return True
        self.passed_over.append(f"{folder}/{name}")
        return False

    def _is_searched(self, folder: str, name: str) -> bool:
        if "=" in name[1:] or not name.startswith((".", "_")):
            return True
        if not _OF_TOOLS.fullmatch(name) and self._entries(f"{folder}/{name}", named=False):
            self.passed_over.extend(islice(files_below(f"{folder}/{name}"), _JUDGED_OF_A_FOLDER))
        return False

    def _table(self, folder: str) -> list[Match] | None:
        if folder not in self.tables:
            self.tables[folder] = files_of_table(folder, self.listing)
        return self.tables[folder]

    def _entries(self, folder: str, named: bool) -> dict[str, bool]:
        """List a folder, unless batchloom writes to it."""
        if not named and _identity(folder) in self.excluded:
            return {}
        entries = self.listing(folder)
        return {} if (_CACHE_MARK in entries and not named) or _is_store(folder, entries) else entries


def _leads_back(entry: os.DirEntry[str]) -> bool:
    """Whether an entry links to a folder that it is in, and so would be followed round and round."""
    if not entry.is_symlink():
        return False
    target = os.path.realpath(entry.path)
    return any(os.path.realpath(parent) == target for parent in PurePath(entry.path).parents)


def _is_store(folder: str, entries: dict[str, bool]) -> bool:
    if "zarr.json" not in entries:
        return False
    with open_raw(f"{folder}/zarr.json") as file, suppress(ValueError, AttributeError):
        return "batchloom_format" in json.load(file).get("attributes", {})
    return False


def _identity(location: str) -> str:
    return without_secrets(location).rstrip("/") if is_url(location) else os.path.realpath(location)


def _kind(location: str) -> str | None:
    if not is_url(location):
        return "directory" if os.path.isdir(location or "/") else "file" if os.path.exists(location) else None
    try:
        with requests_to(location):
            files, path = file_system(location)
            return "directory" if files.info(path)["type"] == "directory" else "file"
    except FileNotFoundError:
        return None
    except PermissionError:
        raise InputError(f"{without_secrets(location)} may not be read.\nCheck the credentials.") from None


def _split_at_pattern(location: str) -> tuple[str, list[str]]:
    """The folder to search and the steps from there. A folder that exists is itself, whatever its name holds."""
    steps = location.rstrip("/").split("/")
    fixed = min(3, len(steps) - 1) if is_url(location) else 1
    while fixed < len(steps) - 1:
        if _WILDCARD.search(steps[fixed]) and _kind("/".join(steps[: fixed + 1])) != "directory":
            break
        fixed += 1
    return "/".join(steps[:fixed]), steps[fixed:]


def _natural(name: str) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def _has_only_json(folder: str) -> bool:
    return next(_Search(frozenset(), takes_json=True).below(folder, folder, named=True), None) is not None


def _no_match(location: str, kind: str | None) -> str:
    name = without_secrets(location)
    if kind == "directory" and _is_store(location, children(location)):
        return (
            f"{name} is a batchloom store, not raw data.\nRead it with batchloom.open, or give the files it came from."
        )
    if kind == "directory":
        return f"{name} holds no data files.\nCheck the path."
    root, pattern = _split_at_pattern(location)
    if _WILDCARD.search("".join(pattern)) and name == split_options(location)[0]:
        return f"No file matches {name}.\nCheck the pattern. A path is relative to the pipeline file."
    offer = nearest(pattern[-1], children(root)) if not is_url(location) else ""
    fix = offer if offer.startswith("Did") else "Check the path. It is relative to the pipeline file."
    return f"{name} does not exist.\n{fix}"
