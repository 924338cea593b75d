"""Checks of the stored batches against what their strategy promises."""

from collections.abc import Iterator

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, rank_within_class, steps
from batchloom.core.settings import Balance
from batchloom.core.settings.types import recorded
from batchloom.core.wording import quoted
from batchloom.reading.version import Part, Version, tiles

_TILE_VALUES = 1 << 20
_WITHIN_ONE = 1 + 1e-6


def batches(version: Version) -> Iterator[str]:
    balance, parts = recorded(Balance, version.facts["pipeline"]["balance"]), version.parts("train")
    if version.is_resampled and len({len(part.array("offsets")) for part in parts}) > 1:
        yield "The workers do not all have the same number of batches."
    for part in parts:
        fault = _size_fault(part, balance, version.is_resampled)
        if not fault and balance.strategy == "round-robin":
            fault = _turn_fault(part, len(version.classes))
        elif not fault and (version.is_resampled or balance.strategy == "proportional"):
            faults = [_mix_fault(part, weights, version.classes) for weights in _mixes(version, part)]
            fault = faults[0] if all(faults) else None
        if fault:
            yield fault


def _mixes(version: Version, part: Part) -> list[Values]:
    """The mixes that the batches may have. A class that no batch holds was either absent or never drawn."""
    counts = part.label_counts(len(version.classes))
    if (mix := version.facts["mix"]) is None:
        return [counts]
    held = [counts > 0] if counts.all() else [counts > 0, np.array(version.subset("train")["class_counts"]) > 0]
    return [np.where(classes, mix, 0) for classes in held]


def _batch_tiles(part: Part, most: int) -> Iterator[tuple[int, Index]]:
    offsets = part.array("offsets")
    for first, stop in steps(len(offsets) - 1, max(1, most)):
        yield first, offsets.read(first, stop + 1)


def _size_fault(part: Part, balance: Balance, is_resampled: bool) -> str | None:
    size = balance.batch_size
    for first, offsets in _batch_tiles(part, _TILE_VALUES):
        sizes = np.diff(offsets)
        may_be_short = (offsets[1:] == len(part)) & (not is_resampled)
        wrong = (sizes < np.where(may_be_short, 1, size)) | (sizes > size) & (not balance.whole_rounds)
        if wrong.any():
            batch = int(wrong.argmax())
            return f"Batch {first + batch:,} of {part.path} has {sizes[batch]:,} examples, not {size:,}."
    return None


def _mix_fault(part: Part, weights: Values, classes: list[str]) -> str | None:
    usual_size = len(part) // max(1, len(part.array("offsets")) - 1)
    for first, offsets in _batch_tiles(part, _TILE_VALUES // max(usual_size, len(classes))):
        sizes = np.diff(offsets)
        cells = np.repeat(np.arange(len(sizes)) * len(classes), sizes)
        cells += part.array("label").read(offsets[0], offsets[-1])
        found = np.bincount(cells, minlength=len(sizes) * len(classes)).reshape(len(sizes), -1)
        wanted = np.outer(sizes, weights / weights.sum())
        if len(wrong := np.argwhere(np.abs(found - wanted) > _WITHIN_ONE)):
            batch, code = wrong[0]
            return (
                f"Batch {first + batch:,} of {part.path} has {found[batch, code]:,} of class {quoted(classes[code])}, "
                f"where its mix asks for {wanted[batch, code]:.4g}."
            )
    return None


def _turn_fault(part: Part, classes: int) -> str | None:
    """Round-robin order is by rank within the class, and then by class."""
    seen, last = np.zeros(classes, np.int64), -1
    for start, labels in tiles(part.array("label")):
        turns = (seen[labels] + rank_within_class(labels)) * classes + labels
        if (early := np.diff(turns, prepend=last) <= 0).any():
            return f"Example {start + int(early.argmax()):,} of {part.path} breaks the turns of the classes."
        seen += np.bincount(labels, minlength=classes)
        last = int(turns[-1])
    return None
