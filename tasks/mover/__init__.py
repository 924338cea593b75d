"""The one mover: it brings rows into their planned order, within the budget, using a disk only in sequence.

It gathers each chunk straight from the stored rows where those can all be at hand. Otherwise, and on a cluster, the
output is cut into buckets, and the rows are scattered to the buckets that need them.
"""

from itertools import zip_longest

from batchloom.tasks.mover.chunks import Chunk, Means, Place
from batchloom.tasks.mover.gathering import Gathering
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.mover.scatter import scatter_and_write


def move(means: Means, source: Readable, chunks: list[Chunk], resume: bool = False, are_few: bool = False) -> int:
    """Gives how many chunks were not written: the last version had them, or with `resume` an earlier attempt.

    Chunks that `are_few` read only the ranges that they need.
    """
    kept = means.executor.map("checking", _is_written, None, [chunk.place for chunk in chunks]) if resume else []
    if not (wanted := [chunk for chunk, done in zip_longest(chunks, kept) if not done]):
        return sum(kept)
    if not are_few and means.executor is means.executor.here and (gathering := Gathering.of(means, source)):
        return sum(kept) + gathering.write(means, wanted)
    return sum(kept) + scatter_and_write(means, source, wanted)


def _is_written(_: None, place: Place) -> bool:
    return place.is_written()
