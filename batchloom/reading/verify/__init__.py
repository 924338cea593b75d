"""Check a version against all that the format promises, in bounded memory.

A check yields a sentence for each fault. It may rely on the checks of earlier rounds.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, steps
from batchloom.core.settings.derived import span_of
from batchloom.core.wording import quoted
from batchloom.reading.verify import batches, folds, rows
from batchloom.reading.version import Part, Version, explained, tiles
from batchloom.reading.windows import windows_of
from batchloom.storage.arrays import Array
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import METADATA, CsrArray, group_metadata
from batchloom.storage.recipe import cardinalities
from batchloom.storage.versions import Store

ROWS_PER_PASS = 1 << 24

_READERS = 4
_CHUNKS_PER_ROUND = 256


@dataclass
class Verdict:
    bytes: int | None = None
    passed: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def verify_store(location: str, only: str | None = None) -> Iterator[tuple[str, Verdict]]:
    """Each version, the latest first."""
    store = Store(open_folder(location))
    published = [entry["version"] for entry in reversed(store.history())]
    # With none published, opening the latest says so.
    for name in published if only is None and published else [only]:
        try:
            version = Version.open(location, name)
        except DamagedError as error:
            yield str(name), Verdict(faults=[str(error).partition("\n")[0]])
        else:
            yield version.name, verify(version)


def verify(version: Version, rows_per_pass: int = ROWS_PER_PASS) -> Verdict:
    """`rows_per_pass` bounds the memory: a store of more source rows has its row numbers read several times."""
    verdict = Verdict(version.group.manifest["bytes"])
    with explained(version.store, version.name):
        for checks in _rounds(version, rows_per_pass):
            for promise, check, applies in checks:
                verdict.faults += (faults := list(check) if applies else [])
                verdict.passed += [promise] if applies and not faults else []
            if verdict.faults:
                break
    return verdict


def _rounds(version: Version, size: int) -> Iterator[list[tuple[str, Iterator[str], bool]]]:
    """Each check's promise, its faults, which are found as they are read, and whether it applies."""
    train, subsets, by = version.parts("train")[0], version.facts["subsets"], version.facts.get("folds_by")
    # A fold's chunks and metadata have been checked with the version's.
    yield [
        ("every chunk is there and passes its checksum", _chunks(version), version.fold_number is None),
        ("the Zarr metadata agrees with the manifest", _metadata(version), version.fold_number is None),
    ]
    yield [("the arrays agree in length, and their indices are in range", _arrays(version), True)]
    has_codes, has_split = any(each.kind == "codes" for each in version.fields), version.by_label is not None
    holds_windows_out = "start" in train and len(subsets) > 1
    yield [
        ("the sparse rows are well-formed CSR", _csr(version), isinstance(train.features, CsrArray)),
        ("every code lies in its embedding table", _codes(version), has_codes),
        ("subsets and workers share no row", rows.shared_rows(version, size), True),
        ("no held-out row lies in a train window", rows.leaks_into_windows(version, size), holds_windows_out),
        ("every batch has its size and its mix", batches.batches(version), "offsets" in train),
        ("by_label holds each train example under its class", rows.by_label(version, size), has_split),
    ]
    in_folds = (f"Fold {fold.fold_number}: {fault}" for fold in version.folds for fault in verify(fold, size).faults)
    yield [("all of that holds in every fold", in_folds, bool(version.folds))]
    # A backtest never validates on the first rows, nor a fold on a label that its codes lack.
    covers_all = by != "time" and not version.coded_label
    once = "the folds validate on each example once" if covers_all else "no example is validated on in two folds"
    has_one_test = by is not None and "test" in subsets and not version.coded_label
    yield [
        (once, folds.shared_rows(version, size, covers_all), by is not None),
        ("every fold has the same test set", folds.same_test(version), has_one_test),
        ("no series is in two subsets of a fold", folds.shared_series(version, size), by == "series"),
        ("every fold trains on the past of what it holds out", folds.out_of_order(version, size), by == "time"),
    ]


def _chunks(version: Version) -> Iterator[str]:
    with ThreadPoolExecutor(_READERS) as readers:
        for path in version.group.manifest["arrays"]:
            array = version.group.array(path)
            for first, stop in steps(array.chunk_count, _CHUNKS_PER_ROUND):
                for number, fault in enumerate(readers.map(partial(_chunk_fault, array), range(first, stop)), first):
                    if fault:
                        yield f"{path}/{array.chunk_name(number)} {fault}."


def _chunk_fault(array: Array, number: int) -> str | None:
    try:
        array.read(number * array.chunk_rows, min(len(array), (number + 1) * array.chunk_rows))
    except DamagedError as error:
        return error.fault
    return None


def _metadata(version: Version) -> Iterator[str]:
    """batchloom reads by the manifest, and other Zarr readers by these files, which have no checksum."""
    group = version.group
    wanted = {path: json.loads(group_metadata(facts)) for path, facts in group.manifest["groups"].items()}
    wanted |= {path: group.array(path).zarr_metadata() for path in group.manifest["arrays"]}
    for path, metadata in wanted.items():
        name = f"{path}/{METADATA}"
        try:
            if json.loads(group.folder.read(name)) != metadata:
                yield f"{name} does not agree with the manifest."
        except FileNotFoundError:
            yield f"{name} is missing."
        except ValueError:
            yield f"{name} is damaged: it is not JSON."


def _arrays(version: Version) -> Iterator[str]:
    limits, pipeline = {"row": rows.source_rows(version), "label": len(version.classes)}, version.facts["pipeline"]
    if version.coded_label:
        limits["label"] = cardinalities(version.fields, version.facts)[version.coded_label]
    if "timeline" in version.group and (window := version.window):
        limits["start"] = len(version.group.array("timeline")) - span_of(window) + 1
    if len({len(windows.timeline) for windows in windows_of(version).values()}) > 1:
        yield "The timelines of the fields differ in length."
    for part in _every_part(version):
        lengths = {"x": len(part.features)} | {name: len(part.array(name)) for name in part.companions}
        if len(set(lengths.values())) > 1:
            yield f"The arrays of {part.path} differ in length: {lengths}."
        for name, limit in limits.items():
            lowest = -1 if name == "row" and "resample" in pipeline else 0
            if name in part and not _all_within(part.array(name), lowest, limit - 1):
                yield f"{part.path}/{name} has a value outside 0 to {limit - 1:,}."
        if "weight" in pipeline["source"] and not _all_within(part.array("weight"), 0, np.inf):
            yield f"{part.path}/weight has a value that is negative or missing."
        if "offsets" in part and not _divides(part.array("offsets"), len(part)):
            yield f"{part.path}/offsets does not rise from 0 to the number of examples."
        x = part.features
        if isinstance(x, CsrArray) and not (_divides(x.indptr, len(x.data)) and len(x.data) == len(x.indices)):
            yield f"{part.path}/x/indptr does not rise from 0 to the number of entries."


def _codes(version: Version) -> Iterator[str]:
    sizes = cardinalities(version.fields, version.facts)
    for name, column in version.facts["text_columns"].items():
        path = f"vocabularies/{column['number']}"
        if path in version.group and len(version.group.array(f"{path}/offsets")) != column["size"] + 1:
            yield f"The vocabulary of {quoted(name)} does not have its {column['size']:,} values."
    for codes in (each for each in version.fields if each.kind == "codes"):
        largest = np.array([sizes[name] - 1 for name in codes.columns])
        for path in (codes.timeline, *(f"{part.path}/{codes.name}" for part in _every_part(version))):
            if path in version.group and not _all_within(version.group.array(path), 0, largest):
                yield f"{path} has a code outside its column's embedding table."


def _all_within(array: Array, lowest: int, highest: float | Index) -> bool:
    return all(((tile >= lowest) & (tile <= highest)).all() for _, tile in tiles(array))


def _divides(offsets: Array, total: int) -> bool:
    """Whether they rise from 0 to the total."""
    last = 0
    for start, tile in tiles(offsets):
        if (start == 0 and tile[0] != 0) or (np.diff(tile, prepend=last) < 0).any():
            return False
        last = int(tile[-1])
    return last == total


def _csr(version: Version) -> Iterator[str]:
    for part in _every_part(version):
        if isinstance(part.features, CsrArray) and (fault := _csr_fault(part.features)):
            yield f"{part.path}/x/indices {fault}."


def _csr_fault(x: CsrArray) -> str | None:
    for first_row, stop_row in steps(len(x), x.indptr.chunk_rows):
        indptr: Index = x.indptr.read(first_row, stop_row + 1)
        for start in range(indptr[0], indptr[-1], x.indices.chunk_rows):
            # One entry more than the stride, so that every pair of neighbours is seen.
            indices = x.indices.read(start, min(indptr[-1], start + x.indices.chunk_rows + 1))
            if indices.min() < 0 or int(indices.max()) >= x.width:
                return f"has a column outside 0 to {x.width - 1:,}"
            falls = start + 1 + np.flatnonzero(indices[1:] <= indices[:-1])
            examples = np.searchsorted(indptr, falls, side="right") - 1
            if (inside := indptr[examples] != falls).any():
                return f"does not rise within example {first_row + int(examples[inside.argmax()]):,}"
    return None


def _every_part(version: Version) -> list[Part]:
    return version.all_parts if version.by_label is None else [*version.all_parts, version.by_label]
