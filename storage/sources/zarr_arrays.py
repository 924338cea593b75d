"""Zarr arrays and groups, of version 2 or 3, with AnnData's CSR matrices."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import zarr

from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_CHUNK_BYTES
from batchloom.core.rows import Rows
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import byte_size, quoted
from batchloom.storage.remote import requests_to
from batchloom.storage.sources.files import damaged, open_raw
from batchloom.storage.sources.matching import children
from batchloom.storage.sources.stored import SparseArray, Stored

_PICKLE = re.compile("pickle", re.IGNORECASE)


def arrays(location: str) -> dict[str, Stored]:
    return dict(_below(location, ""))


@dataclass(frozen=True)
class _ZarrArray:
    location: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stride: int

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    def read(self, bounds: Sequence[int]) -> Iterator[Rows]:
        array = _open(self.location)
        # Whole chunks are kept for the blocks that follow, so that each is unpacked once.
        held, first, stop_held = np.empty(0), 0, -1
        for start, stop in pairwise(bounds):
            if stop > stop_held:
                first, stop_held = start, min(bounds[-1], -(-stop // self.stride) * self.stride)
                if (stop_held - first) * math.prod(self.shape[1:]) * self.dtype.itemsize > MAX_CHUNK_BYTES:
                    stop_held = stop
                with _explained(self.name):
                    held = np.asarray(array[first:stop_held])
            yield held[start - first : stop - first]


def _below(location: str, path: str) -> Iterator[tuple[str, Stored]]:
    node = _open(location)
    if isinstance(node, zarr.Array):
        yield path, _described(node, location)
    elif node.attrs.get("encoding-type") == "csr_matrix":
        parts = (_described(_open(f"{location}/{key}"), f"{location}/{key}") for key in ("data", "indices", "indptr"))
        yield path, SparseArray(without_secrets(location), tuple(node.attrs["shape"]), *parts)
    else:
        for name, is_folder in children(location).items():
            if is_folder and children(f"{location}/{name}").keys() & {"zarr.json", ".zarray", ".zgroup"}:
                yield from _below(f"{location}/{name}", f"{path}/{name}".lstrip("/"))


def _described(array: Any, location: str) -> _ZarrArray:
    size = math.prod(array.chunks) * array.dtype.itemsize
    if size > MAX_CHUNK_BYTES:
        raise InputError(
            f"{without_secrets(location)} has chunks of {byte_size(size)}, and the limit is "
            f"{MAX_CHUNK_BYTES >> 30} GiB.\nSave it again with smaller chunks."
        )
    return _ZarrArray(location, array.shape, array.dtype, max(1, array.chunks[0]) if array.shape else 1)


def _open(location: str) -> Any:
    name = without_secrets(location)
    for metadata in children(location).keys() & {"zarr.json", ".zarray"}:
        with open_raw(f"{location}/{metadata}") as file, _explained(name):
            fields = json.load(file)
            codecs = [fields.get(key) for key in ("codecs", "filters", "compressor")]
        if _PICKLE.search(quoted(codecs)):
            raise InputError(
                f"{name} is stored as pickles, which could run any code and are never loaded.\n"
                "Save it again as numbers or as strings."
            )
    with _explained(name):
        return zarr.open(location, mode="r")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    with requests_to(name) if is_url(name) else nullcontext():
        try:
            yield
        except (ValueError, RuntimeError, KeyError, TypeError, AttributeError) as error:
            raise damaged(name, error) from None
