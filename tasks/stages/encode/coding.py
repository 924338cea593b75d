"""A piece of the rows at a time: the codes of all the text columns, side by side."""

from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.indexing import steps
from batchloom.core.transforms.column import Column
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, unpack
from batchloom.tasks.stages.encode.counting import Piece

_CHUNKS_AT_A_TIME = 4


@dataclass(frozen=True)
class Coding:
    columns: list[tuple[Column, slice, Piece, Parcel | None]]
    """Each one's rule, its place in a row, its cells, and unless it is hashed the codes that counting gave those."""
    codes: Array


def code(_: None, task: Coding) -> None:
    import pyarrow as pa

    from batchloom.core.columns import arrow, matrix
    from batchloom.core.transforms.codes import look_up

    array = task.codes
    by_column = np.empty(array.shape[::-1], array.dtype)
    for rule, place, piece, by_cell in task.columns:
        codes = unpack(by_cell)[0].take(piece.cells(), axis=0) if by_cell else look_up(piece.read(), rule, None)
        by_column[place] = codes.T
    table = pa.table({str(number): arrow.from_numpy(column) for number, column in enumerate(by_column)})
    for start, stop in steps(len(array), _CHUNKS_AT_A_TIME * array.chunk_rows):
        array.write(matrix.to_rows(table.slice(start, stop - start)), start)
