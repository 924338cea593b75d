"""The formats: how each is recognized, which settings it takes, and where its reader is."""

import re
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import BinaryIO, cast

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.urls import without_secrets
from batchloom.core.wording import nearest, quoted
from batchloom.storage.sources import packing
from batchloom.storage.sources.files import open_raw, unpacked
from batchloom.storage.sources.matching import Match
from batchloom.storage.sources.reader import Reader

_ALWAYS = ("path", "format", "label", "classes", "target", "missing", "on_missing", "on_bad_row")
_ROLES = ("time", "series", "features", "ignore", "categorical", "carry", "weight")
_COLUMNS = (*_ROLES, "columns", "time_format", "century_start")
_TEXT = (*_COLUMNS, "header", "header_rows", "quoting", "escape", "skip_rows", "encoding", "decimal")
_HEAD_BYTES = 4096

_NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_LIBSVM_LINES = rb"(?:\xef\xbb\xbf)?(?:[ \t]*(?:%b[ \t]*)?(?:#[^\r\n]*)?[\r\n])*+" % _NUMBER
_LIBSVM = (
    _LIBSVM_LINES + rb"[ \t]*[-+]?[\d.][\d.,eE+-]*[ \t]+(?:qid:\d+[ \t]+)?\d+:%b(?:[ \t]+\d+:|[ \t]*[\r\n#]|\s*\Z)"
)


@dataclass(frozen=True)
class Format:
    module: str
    """In this package: a `Reader`, or for arrays a function `arrays(location)`. It is imported once it is needed."""
    keys: tuple[str, ...]
    suffixes: tuple[str, ...] = ()
    begins: bytes | None = None
    """A regular expression for the start of the content."""
    holds_arrays: bool = False
    """A label or a target that is given as text then names a file or an array, not a column."""

    def load(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module}")

    @property
    def reader(self) -> Reader:
        return cast(Reader, import_module(f"{__package__}.arrays.reader") if self.holds_arrays else self.load())


FORMATS = {
    "csv": Format("text.delimited", (*_TEXT, "delimiter"), (".csv", ".tsv")),
    "tsv": Format("text.delimited", _TEXT),
    "whitespace": Format("text.delimited", _TEXT),
    "parquet": Format("parquet", _COLUMNS, (".parquet", ".pq"), rb"PAR1"),
    "libsvm": Format(
        "text.libsvm",
        ("index_base", "n_features", "series", "carry"),
        (".libsvm", ".svm", ".svmlight"),
        _LIBSVM % _NUMBER,
    ),
    "npy": Format("arrays.npy", _COLUMNS, (".npy",), rb"\x93NUMPY", holds_arrays=True),
    "npz": Format("arrays.npz", _COLUMNS, (".npz",), rb"(?s)PK\x03\x04.{26}[^\0]{1,200}\.npy", holds_arrays=True),
    "idx": Format("arrays.idx", _COLUMNS, (".idx",), rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x20]", holds_arrays=True),
    "zarr": Format("arrays.zarr", _COLUMNS, holds_arrays=True),
}


def format_of(match: Match, given: str | None = None) -> str:
    if given is not None and given not in FORMATS:
        raise InputError(f"source.format = {quoted(given)} is not a format.\n{nearest(given, FORMATS)}")
    name = without_secrets(match.location)
    if given is not None and match.is_zarr != (given == "zarr"):
        kind = "a Zarr store" if match.is_zarr else "not a Zarr store"
        raise InputError(f"{name} is {kind}, but source.format is {quoted(given)}.\nRemove the setting.")
    if given is not None or match.is_zarr:
        return given or "zarr"
    for key, candidate in FORMATS.items():
        if packing.SUFFIX.sub("", name.lower()).endswith(candidate.suffixes):
            return key
    with open_raw(match.location) as file:
        # Some formats are ZIP archives themselves, so the stored bytes are asked first.
        stored = _by_content(file)
        file.seek(0)
        return stored or _by_content(unpacked(file, match.location)) or "csv"


def _by_content(file: BinaryIO) -> str | None:
    head = file.read(_HEAD_BYTES)
    return next((key for key, known in FORMATS.items() if known.begins and re.match(known.begins, head)), None)


def refuse_other_keys(source: Source, format_name: str, location: str) -> None:
    """No key is accepted and then ignored."""
    for key, value in source.model_dump(mode="json", exclude_defaults=True).items():
        if key not in (*_ALWAYS, *FORMATS[format_name].keys):
            raise InputError(
                f"source.{key} = {quoted(value)} has no effect on {without_secrets(location)}, "
                f"whose format is {quoted(format_name)}.\nRemove it, or set source.format if the file is another."
            )
