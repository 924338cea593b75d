"""Zarr arrays and groups, of version 2 or 3, with AnnData's CSR matrices and xarray's packed numbers."""

import base64
import gzip
import json
import lzma
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

import numcodecs.errors
import numpy as np
import zarr
import zarr.errors
from zarr.abc.store import ByteRequest, RangeByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Rows
from batchloom.core.limits import MAX_CHUNK_BYTES
from batchloom.core.urls import is_url, split_options, without_secrets
from batchloom.core.wording import byte_size, quoted
from batchloom.storage.fs.remote import requests_to
from batchloom.storage.sources.files import damaged, open_raw
from batchloom.storage.sources.matching import ZARR_METADATA, children
from batchloom.storage.sources.stored import SparseArray, Stored

_OF_CODECS = (RuntimeError, EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_OF_METADATA = (ValueError, KeyError, TypeError, AttributeError)


def arrays(location: str) -> dict[str, Stored]:
    return dict(_below(location, ""))


@dataclass(frozen=True)
class Packing:
    """Numbers that are scaled into integers, or marked as missing, by the CF conventions that xarray follows."""

    stored: np.dtype[Any]
    scale: float
    offset: float
    missing: tuple[float, ...]

    @classmethod
    def of(cls, array: Any) -> "Packing | None":
        if array.dtype.kind not in "iuf":
            return None
        attributes = array.attrs
        scale, offset = float(attributes.get("scale_factor", 1)), float(attributes.get("add_offset", 0))
        is_packed = (scale, offset) != (1, 0)
        fill = attributes.get("_FillValue")
        if isinstance(fill, str):
            (fill,) = struct.unpack("<d", base64.b64decode(fill).ljust(8)[:8])
        # In version 2 xarray keeps it as Zarr's fill value, but there a 0 is only Zarr's default.
        if "_ARRAY_DIMENSIONS" in attributes and (array.metadata.fill_value or is_packed):
            fill = array.metadata.fill_value
        marks = (fill, *np.ravel(attributes.get("missing_value")))
        missing = tuple(float(mark) for mark in marks if mark is not None and not np.isnan(float(mark)))
        is_unsigned = array.dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
        stored = np.dtype(f"u{array.dtype.itemsize}") if is_unsigned else array.dtype
        return cls(stored, scale, offset, missing) if is_packed or missing or is_unsigned else None

    @property
    def dtype(self) -> np.dtype[Any]:
        is_packed = (self.scale, self.offset) != (1, 0)
        return np.result_type(self.stored, np.float64 if is_packed else np.float32)

    def unpacked(self, rows: Values) -> Values:
        values: Values = rows.astype(self.stored).astype(self.dtype) * self.scale + self.offset
        for mark in self.missing:
            values[rows == mark] = np.nan
        return values


@dataclass(frozen=True)
class _ZarrArray:
    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stride: int
    packing: Packing | None

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    def read(self, bounds: Sequence[int]) -> Iterator[Rows]:
        array = _open(self.location)
        # Whole chunks are kept for the blocks that follow, so that each is decompressed once.
        held, first, stop_held = np.empty(0), 0, -1
        for start, stop in pairwise(bounds):
            if stop > stop_held:
                first, stop_held = start, min(bounds[-1], -(-stop // self.stride) * self.stride)
                if (stop_held - first) * math.prod(self.shape[1:]) * self.dtype.itemsize > MAX_CHUNK_BYTES:
                    stop_held = stop
                with _explained(self.name):
                    held = np.asarray(array[first:stop_held])
            rows = held[start - first : stop - first]
            yield self.packing.unpacked(rows) if self.packing else rows


@dataclass(frozen=True)
class _Refused:
    """A member of a group that cannot be read, which matters only if the pipeline wants it."""

    name: str
    refusal: str
    dtype = np.dtype(float)
    stride = 1

    @property
    def shape(self) -> NoReturn:
        raise InputError(self.refusal)

    def read(self, bounds: Sequence[int]) -> NoReturn:
        raise InputError(self.refusal)


class _WholeObjects(WrapperStore[Any]):
    """A store that refuses a short shard. Zarr would take its chunks for absent, and give the fill value."""

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        content = await super().get(key, prototype, byte_range)
        least = byte_range.end - byte_range.start if isinstance(byte_range, RangeByteRequest) else 1
        if content is not None and len(content) < least:
            raise EOFError(f"{quoted(key)} ends early")
        return content


def _below(location: str, path: str) -> Iterator[tuple[str, Stored]]:
    node, name = _open(location), without_secrets(location)
    if isinstance(node, zarr.Array):
        yield path, _described(node, location)
    elif (encoding := node.attrs.get("encoding-type")) == "csr_matrix":
        parts = (_described(_open(f"{location}/{key}"), f"{location}/{key}") for key in ("data", "indices", "indptr"))
        with _explained(name):
            rows, width = node.attrs["shape"]
        yield path, SparseArray(name, (rows, width), *parts)
    elif encoding == "csc_matrix":
        raise InputError(f'{name} holds a sparse matrix as "csc".\nSave it again after .tocsr().')
    else:
        for child, is_folder in children(location).items():
            if is_folder and children(f"{location}/{child}").keys() & ZARR_METADATA:
                member = f"{path}/{child}".lstrip("/")
                try:
                    yield from _below(f"{location}/{child}", member)
                except InputError as error:
                    yield member, _Refused(f"{name}/{child}", str(error))


def _described(array: Any, location: str) -> _ZarrArray:
    size = math.prod(array.chunks) * array.dtype.itemsize
    if size > MAX_CHUNK_BYTES:
        raise InputError(
            f"{without_secrets(location)} has chunks of {byte_size(size)}, and the limit is "
            f"{MAX_CHUNK_BYTES >> 30} GiB.\nSave it again with smaller chunks."
        )
    with _explained(without_secrets(location)):
        packing = Packing.of(array)
    stride = max(1, array.chunks[0]) if array.shape else 1
    return _ZarrArray(location, array.shape, packing.dtype if packing else array.dtype, stride, packing)


def _open(location: str) -> Any:
    name = without_secrets(location)
    for metadata in children(location).keys() & {"zarr.json", ".zarray"}:
        with open_raw(f"{location}/{metadata}") as file, _explained(name):
            fields = json.load(file)
            codecs = [fields.get(key) for key in ("codecs", "filters", "compressor")]
        if "pickle" in quoted(codecs).lower():
            raise InputError(
                f"{name} is stored as pickles, which could run any code and are never loaded.\n"
                "Save it again as numbers or as strings."
            )
    with _explained(name):
        url, options = split_options(location)
        store = FsspecStore.from_url(url, options, read_only=True) if is_url(url) else LocalStore(url)
        # Consolidated metadata is a copy that may be out of date, and holds that of members which nobody wants.
        return zarr.open(_WholeObjects(store), mode="r", use_consolidated=False)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    with requests_to(name) if is_url(name) else nullcontext():
        try:
            yield
        except (zarr.errors.UnknownCodecError, numcodecs.errors.UnknownCodecError) as error:
            raise InputError(
                f"{name} cannot be decompressed: {error}.\nInstall the codec's package, or save the array with zstd."
            ) from None
        except (*_OF_CODECS, *_OF_METADATA) as error:
            raise damaged(name, error) from None
