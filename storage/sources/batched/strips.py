"""The numbers of a very wide Parquet file, read a strip of columns at a time.

Arrow holds pages of every column that it is reading, and spends microseconds on each column of each batch. For 50,000
columns that is gigabytes and minutes. So each strip is decoded by itself, and waits in a temporary file for the others.
"""

import errno
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns import matrix
from batchloom.core.errors import BatchloomError
from batchloom.core.kernels.indexing import Values, grouped, steps

STRIP_COLUMNS = 512


def rows_by_strips(file: Any, groups: Sequence[int], columns: Sequence[str], block_rows: int) -> Iterator[Values]:
    """Blocks of `block_rows`, and a last one of what is left. The columns are integers, floats or booleans."""
    strips = grouped(columns, STRIP_COLUMNS)
    with _waiting_room() as waiting:
        blocks = 0
        for number, strip in enumerate(strips):
            stop_if_cancelled()
            # A batch of one strip is about as large as a block of all of them.
            batches = file.iter_batches(block_rows * len(strips), list(groups), list(strip))
            for blocks, rows in enumerate(_cut(batches, strip, block_rows), 1):
                with waiting.open(f"{blocks}.{number}", "w") as member:
                    np.save(member, rows)
        for block in range(1, blocks + 1):
            yield np.hstack([np.load(waiting.open(f"{block}.{number}")) for number in range(len(strips))])


@contextmanager
def _waiting_room() -> Iterator[zipfile.ZipFile]:
    """A ZIP file has names and checksums, and this one is gone with its process."""
    try:
        with tempfile.TemporaryFile() as temporary, zipfile.ZipFile(temporary, "w") as archive:
            yield archive
    except zipfile.BadZipFile:
        raise OSError(errno.EIO, "A temporary file was damaged", tempfile.gettempdir()) from None
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise BatchloomError(
            f"{tempfile.gettempdir()} has no room for a row group of a wide Parquet file.\n"
            "Set TMPDIR to a folder on a larger disk."
        ) from None


def _cut(batches: Iterator[Any], columns: Sequence[str], block_rows: int) -> Iterator[Values]:
    rest: list[Values] = []
    for batch in batches:
        table = pa.Table.from_batches([batch]).select(list(columns))
        rows = np.concatenate([*rest, matrix.to_rows(table)]) if rest else matrix.to_rows(table)
        whole = len(rows) - len(rows) % block_rows
        yield from (rows[start:stop] for start, stop in steps(whole, block_rows))
        rest = [rows[whole:]] if whole < len(rows) else []
    yield from rest
