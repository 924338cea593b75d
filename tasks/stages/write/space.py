"""The disk that writing a version takes: foreseen from the settings, and checked before each field is moved."""

from collections.abc import Sequence

import numpy as np

from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import cuts_targets, holdout_by
from batchloom.core.urls import is_url
from batchloom.storage.fs.space import bytes_written, free_bytes, refuse_past
from batchloom.tasks.estimate import INDEX_BYTES, Estimate
from batchloom.tasks.mover.chunks import Chunk
from batchloom.tasks.mover.gathering import KEPT_SHARE
from batchloom.tasks.runtime.resources import mappable_bytes
from batchloom.tasks.stages.write.chunking import Sample


def needs(estimate: Estimate, pipeline: Pipeline) -> None:
    window, examples, rows = pipeline.window, estimate.examples, estimate.rows
    item_bytes = np.dtype(pipeline.output.dtype).itemsize
    row_bytes = estimate.values * (item_bytes + 4) + INDEX_BYTES if estimate.sparse else estimate.values * item_bytes
    if window and not window.materialize:
        x_bytes = rows * row_bytes + examples * INDEX_BYTES
    else:
        x_bytes = examples * row_bytes * (window.length if window else 1)
    targets = len(pipeline.source.target) * (window.target_length if window and not cuts_targets(pipeline) else 1)
    source = pipeline.source
    narrow = 1 + 1.5 * bool(window) + (source.label is not None) + (source.weight is not None) + len(source.carry)
    narrow += len(source.id)
    beside_bytes = examples * (targets * item_bytes + INDEX_BYTES * narrow)
    estimate.store_bytes += x_bytes + beside_bytes + rows * _known_bytes(pipeline)
    estimate.moved_bytes = max(estimate.moved_bytes, estimate.parsed_bytes, x_bytes)

    room = max(KEPT_SHARE * estimate.budget, 0 if is_url(pipeline.run.cache) else mappable_bytes())
    is_in_memory = estimate.parsed_bytes <= room
    is_copied = estimate.reorders and (pipeline.run.scheduler is not None or not is_in_memory)
    copies = is_copied + bool(window and window.materialize)
    estimate.scratch_bytes = max(estimate.scratch_bytes, rows * (row_bytes + INDEX_BYTES) * copies)


def _known_bytes(pipeline: Pipeline) -> int:
    """For each source row: its hash, and where rows are dealt by chance its part and any other key."""
    is_dealt = pipeline.holdout is not None and holdout_by(pipeline) in ("label", "random")
    return INDEX_BYTES + is_dealt * (1 + INDEX_BYTES * bool(pipeline.source.id or pipeline.preprocess))


def check_writing(chunks: Sequence[Chunk], samples: Sequence[Sample], only_grows: bool) -> None:
    """`samples`: one for each array that a chunk is written to."""
    needed: float = sum(chunk.size for chunk in chunks)
    free = free_bytes(chunks[0].place.arrays[0].folder) if chunks else None
    if free is None or free >= needed:
        return
    arrays, folders = chunks[0].place.arrays, {array.folder for chunk in chunks for array in chunk.place.arrays}
    twins = {array.twin for chunk in chunks for array in chunk.place.arrays if array.twin and only_grows}
    widths = [array.row_bytes for array in arrays]
    shares = [sample.share if array.codec == "zstd" else 1 for array, sample in zip(arrays, samples, strict=True)]
    needed = needed * np.average(shares, weights=widths) - max(bytes_written(list(each)) for each in (folders, twins))
    refuse_past(free, needed, any(array.codec == "zstd" for array in arrays), "Writing", "output.path")
