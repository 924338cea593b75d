"""Digests of all that some rows of a source are made of: the stored values, and the functions that derive the rest.

Rows that have the digest which they had in an earlier run have the same values, and need not be computed to show it.
"""

import json
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np
import xxhash
from pydantic import BaseModel

from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.kernels.randomness import Keys
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.scales import NormalScores
from batchloom.storage.arrays import Array, bytes_of
from batchloom.storage.cache.matrix import Matrix
from batchloom.storage.packs import PackedArray
from batchloom.tasks.mover.rows import Derived, Readable, bytes_per_row, stored_in, widest_row
from batchloom.tasks.runtime.executor import Executor

_TILES_PER_BLOCK = 4


@dataclass(frozen=True)
class Lineage:
    recipe: int
    """The digest of the functions, with all that they hold."""
    tile_rows: int
    tiles: Keys
    """The digest of the stored values in each tile of rows."""

    @classmethod
    def of(cls, source: Readable, executor: Executor, block_bytes: int, use: object = None) -> "Lineage | None":
        """`use` is what else the result depends on. None for sparse rows, windows, and whatever has no digest."""
        if not all(isinstance(stored, Array | Matrix) for stored in stored_in(source)):
            return None
        try:
            recipe = _digest([source, use])
        except TypeError:
            return None
        tile_rows = max(1, block_bytes // _TILES_PER_BLOCK // max(1, widest_row(source)))
        tiles = np.zeros(-(-source.shape[0] // tile_rows), np.uint64)
        for number, stored in enumerate(stored_in(source)):
            if isinstance(stored, Matrix) and all(isinstance(piece.array, PackedArray) for piece in stored.pieces):
                for start, array, stretches, _ in stored.pieces:  # their checksums are at hand, so nothing is read
                    assert isinstance(array, PackedArray)
                    found = _digest([number, start, stretches, array.shape, array.dtype, array.checksums])
                    tiles[start // tile_rows : -(-(start + len(array)) // tile_rows)] += np.uint64(found)
            else:
                size = tile_rows * max(1, block_bytes // (tile_rows * max(1, bytes_per_row(stored))))
                shared, tasks = (stored, number, tile_rows), steps(source.shape[0], size)
                tiles += np.concatenate(executor.map("recognizing", _read_tiles, shared, tasks, 2 * block_bytes))
        return cls(recipe, tile_rows, tiles)

    def of_rows(self, start: int, stop: int, chosen: Values) -> int:
        """Of some of the rows in this range, which are `chosen` by their ids or by a mask."""
        tiles = self.tiles[start // self.tile_rows : -(-stop // self.tile_rows)]
        return digest_of(np.append(tiles, np.array([start, stop], np.uint64)), digest_of(chosen, self.recipe))


def _read_tiles(shared: tuple[Any, int, int], rows: tuple[int, int]) -> Keys:
    stored, seed, tile_rows = shared
    values = stored.read(*rows)
    return np.array([digest_of(values[slice(*tile)], seed) for tile in steps(len(values), tile_rows)], np.uint64)


def digest_of(values: Values, seed: int = 0) -> int:
    return xxhash.xxh3_64_intdigest(bytes_of(np.ascontiguousarray(values)), seed)


def _digest(value: object) -> int:
    return xxhash.xxh3_64_intdigest(json.dumps(value, default=_parts_of).encode())


def _parts_of(value: Any) -> object:
    """All that decides what an object does, for JSON. Of stored rows that is only their form."""
    if type(value) is Derived:
        return value.function, value.inputs, value.dtype, value.shape[1:]
    if isinstance(value, Array | Matrix):
        return value.dtype, value.shape[1:]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, digest_of(value)
    if isinstance(value, np.dtype | np.generic | np.ufunc | slice):
        return repr(value)
    if isinstance(value, FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__module__, value.__qualname__, value.__code__.co_firstlineno, value.__defaults__, held
    if isinstance(value, MethodType | BuiltinMethodType):
        return value.__qualname__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, BaseModel | NormalScores):
        return vars(value)
    if isinstance(value, Encoding):
        value = replace(value, known=value.features)  # a first run knows none, and gives them the same places
    if is_dataclass(value):
        return type(value).__qualname__, [getattr(value, each.name) for each in fields(value)]
    raise TypeError(f"{type(value).__name__} has no digest.")
