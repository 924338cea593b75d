"""Samples of a version, from a bounded number of chunks that are spread over it."""

from collections.abc import Collection, Iterator

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Rows, concatenate
from batchloom.reading.report.drawing import spaced
from batchloom.reading.version import Part, Version
from batchloom.reading.windows import windows_of
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray

_MOST_CHUNKS = 16
_MOST_ROWS = 32_768  # of one chunk
_MOST_VALUES = 1 << 18


def sample_subsets(version: Version) -> dict[str, Rows]:
    """Sample the features of each subset that has examples. A window is represented by its first row."""
    samples = {}
    for subset in version.facts["subsets"] if 0 not in version.example_shape else ():
        if parts := [part for part in version.parts(subset) if len(part)]:
            samples[subset] = _first_rows(version, parts) if version.window else _features(parts)
    return samples


def sample_classes(version: Version, names: list[str]) -> dict[str, Values]:
    """Sample the dense train features of each named class. A rare one is not thinned with the rest."""
    stored = [(part.features, part.array("label")) for part in version.parts("train")]
    places = [(x, labels, number) for x, labels in stored if isinstance(x, Array) for number in range(x.chunk_count)]
    by_class: dict[str, list[Values]] = {name: [] for name in names}
    for x, labels, number in (places[position] for position in spaced(len(places), _MOST_CHUNKS)):
        chunk, start = _chunk(x, number), number * x.chunk_rows
        codes = labels.read(start, start + len(chunk))
        for name in names:
            by_class[name].append(_thinned(chunk, np.flatnonzero(codes == version.classes.index(name))))
    return {name: np.concatenate(rows) for name, rows in by_class.items() if sum(map(len, rows))}


def sample_examples(version: Version, part: Part, fields: Collection[str], count: int) -> dict[str, Values]:
    """Sample the `fields` of `count` examples, which are spread over the part."""

    def stored(name: str) -> Values:
        return np.concatenate([part.array(name).read(at, at + 1) for at in spaced(len(part), count)])

    windows = windows_of(version, fields)
    return {name: windows[name].cut(stored("start")) if name in windows else stored(name) for name in fields}


def sample_array(arrays: list[Array], most_chunks: int = _MOST_CHUNKS) -> Values:
    return np.concatenate(list(_chunks(arrays, most_chunks)))


def sample_field(version: Version, name: str, parts: list[Part]) -> Values:
    """Sample a field's values or, where it is cut from a timeline, those of each window's first row."""
    if windows := windows_of(version, [name]).get(name):
        return _at(windows.timeline, sample_array([part.array("start") for part in parts]) + windows.first)
    return sample_array([part.array(name) for part in parts])


def _features(parts: list[Part]) -> Rows:
    stored = [part.features for part in parts]
    if dense := [x for x in stored if isinstance(x, Array)]:
        return sample_array(dense)
    sparse = [x for x in stored if isinstance(x, CsrArray)]
    pieces = []
    for x in (sparse[number] for number in spaced(len(sparse), _MOST_CHUNKS)):
        rows = int(np.clip(_MOST_VALUES * len(x) // max(1, len(x.data)), 1, _MOST_ROWS))
        starts = spaced(-(-len(x) // rows), max(1, _MOST_CHUNKS // len(sparse)))
        pieces += [x.read(start * rows, min(len(x), (start + 1) * rows)) for start in starts]
    return concatenate(pieces)


def _first_rows(version: Version, parts: list[Part]) -> Values:
    if "timeline" not in version.group:
        return np.concatenate([chunk[:, 0].copy() for chunk in _chunks([part.array("x") for part in parts])])
    window = version.window
    is_padded = window and window.min_length is not None
    reach = (window.length - 1) * window.step if window and is_padded else 0  # a first row may be padding
    return _at(version.group.array("timeline"), sample_array([part.array("start") for part in parts]) + reach)


def _at(timeline: Array, starts: Values) -> Values:
    chunks, offsets = np.divmod(starts, timeline.chunk_rows)
    touched = np.unique(chunks)
    read = touched[spaced(len(touched), _MOST_CHUNKS)]
    return np.concatenate([_thinned(_chunk(timeline, number), offsets[chunks == number]) for number in read])


def _chunks(arrays: list[Array], most: int = _MOST_CHUNKS) -> Iterator[Values]:
    places = [(array, number) for array in arrays for number in range(array.chunk_count)]
    for position in spaced(len(places), most):
        chunk = _chunk(*places[position])
        yield _thinned(chunk, np.arange(len(chunk)))


def _chunk(array: Array, number: int) -> Values:
    return array.read(number * array.chunk_rows, min(len(array), (number + 1) * array.chunk_rows))


def _thinned(chunk: Values, rows: Values) -> Values:
    """Some of the rows, drawn at random, since a fixed step could keep time with the classes of a batch."""
    most = int(np.clip(_MOST_VALUES // max(1, chunk[0].size), 1, _MOST_ROWS))
    return chunk[rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, replace=False)]
