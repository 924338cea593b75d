"""A source as a list of inputs, each with the files and the settings that its blocks depend on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import counted, quoted
from batchloom.storage.sources.files import stat_file
from batchloom.storage.sources.formats import FORMATS, IMAGES, format_of
from batchloom.storage.sources.image_files import image_inputs
from batchloom.storage.sources.matching import files_below, find_matches
from batchloom.storage.sources.reader import Companion, File, Input, Match
from batchloom.storage.sources.search_doubts import some_of_each_kind

_APPLIED_LATER = {"path", "format", "index_base", "n_features", "on_missing"}
_OF_TEXT_TABLES = {"skip_rows", "header", "delimiter"}  # with these, the rows of an ARFF file read as CSV


def find_inputs(source: Source, excluded: Sequence[str] = ()) -> list[Input]:
    """Expand `source.path`, whose locations are absolute. No search enters the `excluded` folders."""
    left: list[str] = []
    matches = {match.location: match for path in source.path for match in find_matches(path, excluded, source, left)}
    inputs = _inputs(matches, source, excluded)
    passed_over = some_of_each_kind(location for location in left if location not in matches)
    return [replace(first, passed_over=passed_over) for first in inputs[:1]] + inputs[1:]


def _inputs(matches: dict[str, Match], source: Source, excluded: Sequence[str]) -> list[Input]:
    if matches and _are_images(list(matches.values()), source):
        return image_inputs(list(matches.values()), _settings(source))
    beside = [(role, path, list(find_matches(path, excluded))) for role, path in _companion_paths(source, matches)]
    for _, _, found in beside:
        matches = {location: match for location, match in matches.items() if all(m.location != location for m in found)}
    for role, path, found in beside:
        if len(found) != len(matches):
            raise InputError(
                f"source.{role} = {quoted(without_secrets(path))} matches {counted(len(found), 'file')}, "
                f"and source.path {counted(len(matches), 'other')}.\nGive one {role} file for each file of features."
            )
    return [
        _input(match, [(role, found[number]) for role, _, found in beside], source)
        for number, match in enumerate(matches.values())
    ]


def names_a_file(column: str | int | None) -> bool:
    """Whether a loaded pipeline's label or target is a file. Any other text names an array inside the input."""
    return isinstance(column, str) and (column.startswith("/") or is_url(column))


def _companion_paths(source: Source, matches: dict[str, Match]) -> list[tuple[str, str]]:
    named = [("label", source.label), *(("target", column) for column in source.target)]
    paths = [(role, str(column)) for role, column in named if names_a_file(column)]
    first = next(iter(matches.values()), None)
    return paths if paths and first and FORMATS[format_of(first, source.format)].holds_arrays else []


def _are_images(matches: list[Match], source: Source) -> bool:
    if format_of(matches[0], source.format) != "images":
        return False
    others = (match for match in matches if not match.location.lower().endswith(IMAGES))
    return all(format_of(match, source.format) == "images" for match in others)


def _settings(source: Source) -> dict[str, Any]:
    settings: dict[str, Any] = source.model_dump(mode="json", exclude_defaults=True, exclude=_APPLIED_LATER)
    return settings | {"on_missing": "error"} if source.on_missing == "error" else settings


def _input(match: Match, beside: list[tuple[str, Match]], source: Source) -> Input:
    format_name, settings = format_of(match, source.format), _settings(source)
    if format_name == "images":
        raise InputError(f"{without_secrets(match.location)} is an image among other data.\nNarrow source.path.")
    if format_name == "arff" and source.format is None and settings.keys() & _OF_TEXT_TABLES:
        format_name = "csv"
    if FORMATS[format_name].holds_arrays or format_name == "libsvm":
        if names_a_file(source.label):
            settings["label"] = {"file": True}
        if source.target:
            settings["target"] = [{"file": True} if names_a_file(column) else column for column in source.target]
    elif match.declared:
        settings["declared"] = match.declared
    elif match.hive_values:
        settings["hive"] = match.hive_values

    files = [file for each in (match, *(found for _, found in beside)) for file in _files(each)]
    if match.is_zarr or any(found.is_zarr for _, found in beside):
        # A chunk's name says where in the array its content belongs.
        roots = [each.location for each in (match, *(found for _, found in beside))]
        settings["names"] = [
            next(file.location[len(root) :] for root in roots if f"{file.location}/".startswith(f"{root}/"))
            for file in files
        ]
    companions = tuple(Companion(role, found.location, format_of(found)) for role, found in beside)
    return Input(match.location, format_name, tuple(files), settings, companions, match.root)


def _files(match: Match) -> list[File]:
    return [stat_file(location) for location in (files_below(match.location) if match.is_zarr else [match.location])]
