"""The formats: how each is recognized, which settings it takes, and where its reader is."""

import re
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.urls import without_secrets
from batchloom.core.wording import nearest, quoted
from batchloom.storage.sources.files import COMPRESSED_SUFFIX, decompressed, open_raw
from batchloom.storage.sources.reader import Match, Reader

IMAGES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm")

_OF_ANY_FORMAT = ("path", "format", "label", "classes", "target", "missing", "on_missing", "on_bad_row")
_INTERNAL = ("spelt", "entries", "as_written")
_ROLES = ("time", "series", "features", "ignore", "categorical", "carry", "weight")
_COLUMNS = (*_ROLES, "future", "static", "columns", "time_format", "century_start", "timezone")
_TABLE = (*_COLUMNS, "unpivot")
_ENCODED = (*_TABLE, "encoding")
_LAID_OUT = (*_TABLE, "header", "names", "header_rows", "skip_rows", "decimal")
_TEXT = (*_LAID_OUT, "quoting", "escape", "encoding")
_HEAD_BYTES = 4096

_ARROW = rb"(?s)ARROW1\0\0|\xff{4}...\0.\0\0\0"
_JSON = rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"[^"]*"\s*:'
_ARFF = rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s"
# An .xls is known by its content alone, since many programs give that ending to text.
_WORKBOOK = (
    rb"(?s)\xd0\xcf\x11\xe0|PK\x03\x04.{26}(?:\[Content_Types]\.xml|_rels/|docProps/|xl/|mimetype.{0,99}spreadsheet)"
)
_IMAGE = rb"\x89PNG\r\n|\xff\xd8\xff"
_NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_LIBSVM_LINES = rb"(?:\xef\xbb\xbf)?(?:[ \t]*(?:%b[ \t]*)?(?:#[^\r\n]*)?[\r\n])*+" % _NUMBER
_LIBSVM = (
    _LIBSVM_LINES + rb"[ \t]*[-+]?[\d.][\d.,eE+-]*[ \t]+(?:qid:\d+[ \t]+)?\d+:%b(?:[ \t]+\d+:|[ \t]*[\r\n#]|\s*\Z)"
)


@dataclass(frozen=True)
class Format:
    module: str
    """A module of this package, imported once it is needed. It is a `Reader`, unless the format holds arrays."""
    keys: tuple[str, ...]
    suffixes: tuple[str, ...] = ()
    begins: bytes | None = None
    """A regular expression for the start of the content."""
    holds_arrays: bool = False
    """Whether the module has a function `arrays(location)`. A label or a target may then name a file or an array."""

    def load(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module}")

    @property
    def reader(self) -> Reader:
        return import_module(f"{__package__}.arrays.reader") if self.holds_arrays else self.load()

    @property
    def is_table(self) -> bool:
        return "unpivot" in self.keys


FORMATS = {
    "csv": Format("text.delimited", (*_TEXT, "delimiter"), (".csv", ".tsv")),
    "tsv": Format("text.delimited", _TEXT),
    "whitespace": Format("text.delimited", _TEXT),
    "parquet": Format("parquet", _TABLE, (".parquet", ".pq"), rb"PAR1"),
    "arrow": Format("ipc", _TABLE, (".arrow", ".arrows", ".feather", ".ipc"), _ARROW),
    "jsonl": Format("text.json_lines", _ENCODED, (".jsonl", ".ndjson")),
    "json": Format("text.json_lines", _ENCODED, (".json",), _JSON),
    "arff": Format("text.arff", _ENCODED, (".arff",), _ARFF),
    "excel": Format("workbooks", (*_LAID_OUT, "sheet"), (".xlsx", ".xlsm", ".xlsb", ".ods"), _WORKBOOK),
    "images": Format("images", ("series", "carry", "weight", "resize", "mode"), IMAGES, _IMAGE),
    "libsvm": Format(
        "text.libsvm",
        ("index_base", "n_features", "series", "carry", "encoding"),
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
        if COMPRESSED_SUFFIX.sub("", name.lower()).endswith(candidate.suffixes):
            return key
    with open_raw(match.location) as file:
        # Some formats are ZIP archives themselves, so the stored bytes are asked first.
        stored = _by_content(file)
        file.seek(0)
        return stored or _by_content(decompressed(file, match.location)) or "csv"


def _by_content(file: BinaryIO) -> str | None:
    head = file.read(_HEAD_BYTES)
    return next((key for key, known in FORMATS.items() if known.begins and re.match(known.begins, head)), None)


def refuse_other_keys(source: Source, format_name: str, location: str) -> None:
    """Refuse the keys of `[source]` that would have no effect on this format."""
    for key, value in source.model_dump(mode="json", exclude_defaults=True).items():
        if key not in (*_OF_ANY_FORMAT, *_INTERNAL, *FORMATS[format_name].keys):
            raise InputError(
                f"source.{key} = {quoted(value)} has no effect on {without_secrets(location)}, "
                f"whose format is {quoted(format_name)}.\nRemove it, or set source.format if the file is another."
            )
