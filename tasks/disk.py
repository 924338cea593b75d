"""Refuse work that cannot fit the free disk before it starts. What is only estimated gets the benefit of the doubt."""

import os
import shutil
from collections.abc import Sequence

from batchloom.core.errors import BatchloomError
from batchloom.core.settings import Source
from batchloom.core.wording import byte_size
from batchloom.storage.folders import Folder, LocalFolder
from batchloom.storage.sources.reader import Input
from batchloom.tasks.chunks import Chunk
from batchloom.tasks.sampling import Sample
from batchloom.tasks.volume import estimated_volume, file_bytes

_DOUBT = 2  # a sample may overstate the whole by this much
_AMPLE = 8
_MOST_GROWTH = 100  # of a packed file when it is parsed; with this much room, no estimate is worth its time


def free_bytes(folder: Folder) -> int | None:
    """None for object storage, which does not say."""
    return shutil.disk_usage(_nearest(folder)).free if isinstance(folder, LocalFolder) else None


def on_one_disk(first: Folder, second: Folder) -> bool:
    both_local = isinstance(first, LocalFolder) and isinstance(second, LocalFolder)
    return both_local and os.stat(_nearest(first)).st_dev == os.stat(_nearest(second)).st_dev


def check_parsing(cache: Folder, entries: Sequence[Folder], inputs: Sequence[tuple[Input, Source]]) -> None:
    free = free_bytes(cache) if inputs else None
    if free is not None and free < _MOST_GROWTH * sum(file_bytes(input) for input, _ in inputs):
        # With ample room, one file is sample enough.
        if estimated_volume(inputs, sampled=1).parsed_bytes * _AMPLE < free:
            return
        volume = estimated_volume(inputs)
        needed = volume.parsed_bytes - _written(entries)
        _refuse_past(free, needed, volume.guessed, "Parsing the source", "run.cache")


def check_writing(chunks: Sequence[Chunk], samples: Sequence[Sample]) -> None:
    """`samples`: one for each array that a chunk is written to."""
    needed: float = sum(chunk.size for chunk in chunks)
    free = free_bytes(chunks[0].place.arrays[0].folder) if chunks else None
    if free is not None and free < needed:
        arrays, folders = chunks[0].place.arrays, {array.folder for chunk in chunks for array in chunk.place.arrays}
        stored = [
            array.row_bytes * (sample.share if array.compressed else 1)
            for array, sample in zip(arrays, samples, strict=True)
        ]
        needed *= sum(stored) / sum(array.row_bytes for array in arrays)
        guessed = any(array.compressed for array in arrays)
        _refuse_past(free, needed - _written(list(folders)), guessed, "Writing", "output.path")


def check_scratch(scratch: Folder, needed: int) -> None:
    if (free := free_bytes(scratch)) is not None:
        _refuse_past(free, needed, False, "Scratch for putting the rows in order", "run.cache")


def _refuse_past(free: int, needed: float, guessed: bool, work: str, setting: str) -> None:
    if needed / (_DOUBT if guessed else 1) > free:
        raise BatchloomError(
            f"{work} needs {'about ' * guessed}{byte_size(needed)} of disk, and {byte_size(free)} is free "
            f"where {setting} is.\nFree some, as with `batchloom clean` and a lower output.keep, or move {setting}."
        )


def _written(folders: Sequence[Folder]) -> int:
    """By an earlier attempt."""
    return sum(sum(folder.sizes().values()) for folder in folders)


def _nearest(folder: Folder) -> str:
    path = folder.location
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path
