"""Checks of where each source row went. They go through the rows `size` at a time."""

from collections.abc import Iterator

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, steps
from batchloom.core.settings.derived import first_target, span_of
from batchloom.reading.version import Part, Version, tiles

NOWHERE = -1


def shared_rows(version: Version, size: int) -> Iterator[str]:
    parts = version.all_parts
    distinct = np.zeros(len(parts), np.int64)
    for low, high in passes(version, size, key := _key(version)):
        owners = np.full(high - low, NOWHERE, np.int32)
        for number, part in enumerate(parts):
            for _, rows in within(part, key, low, high):
                before = owners[rows]
                if (taken := (before != NOWHERE) & (before != number)).any():
                    place = taken.argmax()
                    yield f"{key.title()} {low + rows[place]:,} is in both {parts[before[place]].path} and {part.path}."
                    return
                owners[rows] = number
        distinct += np.bincount(owners[owners != NOWHERE], minlength=len(parts))

    by_path = dict(zip((part.path for part in parts), distinct.tolist(), strict=True))
    for name, subset in version.facts["subsets"].items():
        parts, wanted = version.parts(name), subset["examples"]
        found, stored = sum(by_path[part.path] for part in parts), sum(map(len, parts))
        if name == "train" and version.is_resampled:
            wanted = stored = wanted - version.facts["left_out"].get("examples not drawn", 0)
        if not found <= wanted <= found + _without_a_key(parts, key) or stored != wanted:
            yield f"The {name} set should hold {wanted:,} examples, and holds {found:,} distinct ones."


def leaks_into_windows(version: Version, size: int) -> Iterator[str]:
    """A held-out window may look back on train rows. Its targets are what no train window may reach."""
    window = version.window
    assert window is not None
    span = span_of(window)
    held_out = [part for part in version.all_parts if not part.path.startswith("train/")]
    for low, high in passes(version, size, "start"):
        is_held_out = np.zeros(high - low + 3 * span, bool)
        origin = low - span
        for part in held_out:
            for _, starts in within(part, "start", origin, high + span):
                for target in range(first_target(window), span, window.step):
                    is_held_out[starts + target] = True
        before = offsets_of(is_held_out[span:])
        for part in version.parts("train"):
            for places, starts in within(part, "start", low, high):
                if (leaks := before[starts + span] > before[starts]).any():
                    yield f"Window {places[leaks.argmax()]:,} of {part.path} reaches a held-out row."
                    return


def by_label(version: Version, size: int) -> Iterator[str]:
    split, counts = version.by_label, version.subset("train")["class_counts"]
    assert split is not None
    offsets = offsets_of(counts)
    if not np.array_equal(split.array("offsets").read(), offsets):
        yield "by_label/offsets does not agree with the class counts of the train set."
        return
    for start, labels in tiles(split.array("label")):
        if (labels != np.searchsorted(offsets, np.arange(start, start + len(labels)), side="right") - 1).any():
            yield "by_label/label is not sorted by class, as by_label/offsets has it."
            return

    distinct = 0
    for low, high in passes(version, size, key := _key(version)):
        label_of = np.full(high - low, NOWHERE, np.int32)
        for places, rows in within(split, key, low, high):
            label_of[rows] = _labels_at(split, places)
        distinct += int(np.count_nonzero(label_of != NOWHERE))
        for part in version.all_parts:
            for places, rows in within(part, key, low, high):
                wanted = _labels_at(part, places) if part.path.startswith("train/") else NOWHERE
                if (differs := label_of[rows] != wanted).any():
                    yield f"by_label and {part.path} disagree about row {low + rows[differs.argmax()]:,}."
                    return
    if distinct + _without_a_key([split], key) != len(split):
        yield "by_label holds an example twice."


def _key(version: Version) -> str:
    """What tells examples apart. The steps that [resample] adds all have the row -1."""
    return "start" if "resample" in version.facts["pipeline"] and version.window else "row"


def _without_a_key(parts: list[Part], key: str) -> int:
    """Without [window], nothing tells the steps that [resample] has added apart."""
    return sum(int(np.count_nonzero(rows < 0)) for part in parts for _, rows in tiles(part.array(key)))


def passes(version: Version, size: int, key: str = "row") -> list[tuple[int, int]]:
    return steps(len(version.group.array("timeline")) if key == "start" else source_rows(version), size)


def source_rows(version: Version) -> int:
    return int(sum(source["rows"] for source in version.facts["sources"]))


def within(part: Part, name: str, low: int, high: int) -> Iterator[tuple[Index, Index]]:
    """A chunk at a time: the places of the values in low:high, and those values, counted from `low`."""
    for start, values in tiles(part.array(name)):
        places = np.flatnonzero((values >= low) & (values < high))
        if len(places):
            yield start + places, values[places] - low


def _labels_at(part: Part, places: Index) -> Values:
    labels: Values = part.array("label").read(places[0], places[-1] + 1)[places - places[0]]
    return labels
