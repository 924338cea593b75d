"""One published version of a store, and its groups of examples."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.errors import BatchloomError, DamagedError, InputError
from batchloom.core.kernels.indexing import Index, Values, steps
from batchloom.core.settings import Window
from batchloom.core.settings.types import recorded
from batchloom.core.transforms.fields import Field, array_name, recorded_fields
from batchloom.core.wording import nearest, quoted
from batchloom.storage.arrays import Array
from batchloom.storage.folds import folds_of
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import CsrArray, Facts, Group
from batchloom.storage.texts import read_texts
from batchloom.storage.versions import Store
from batchloom.storage.versions.readers import ReadersHold, hold_for_reading
from batchloom.storage.versions.root import DamagedRootError

REWRITE = "`batchloom run PIPELINE --force write` writes the version again"


@dataclass(frozen=True)
class Part:
    """A group of examples, such as `train/0`."""

    group: Group
    path: str
    fields: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.array("row"))

    def __contains__(self, name: str) -> bool:
        return f"{self.path}/{array_name(name)}" in self.group

    def array(self, name: str) -> Array:
        return self.group.array(f"{self.path}/{array_name(name)}")

    @property
    def features(self) -> Array | CsrArray:
        """`x`, or where the windows are cut on reading, their `start`."""
        return self.group.rows(f"{self.path}/{'x' if 'x' in self else 'start'}")

    @property
    def companions(self) -> list[str]:
        """The fields besides `x` that have an array here, and are not cut from a timeline."""
        return [name for name in self.fields if name != "x" and name in self]

    def label_counts(self, classes: int) -> Index:
        """The stored examples of each class, repeats included."""
        counts = np.zeros(classes, np.int64)
        for _, labels in tiles(self.array("label")):
            counts += np.bincount(labels, minlength=classes)
        return counts


@dataclass(frozen=True)
class Version:
    store: Store
    name: str
    group: Group
    fold_number: int | None = None
    """The fold's number, where this is a fold of the version `name`."""
    hold: ReadersHold | None = None

    @classmethod
    def open(cls, location: str | os.PathLike[str], name: str | None = None) -> "Version":
        store = Store(open_folder(location))
        with explained(store):
            group = store.open(name)
        return cls(store, group.folder.location.rpartition("/")[2], group)

    def held(self) -> "Version":
        """This version with a lease, which keeps it from being pruned for as long as the result is referred to."""
        return replace(self, hold=hold_for_reading(self.store.folder / self.name))

    @property
    def facts(self) -> Facts:
        return self.group.facts

    @property
    def folds(self) -> list["Version"]:
        return [Version(self.store, self.name, fold, number) for number, fold in enumerate(folds_of(self.group))]

    def fold(self, number: int) -> "Version":
        if not (folds := self.folds):
            fix = (
                "Set holdout.folds and run the pipeline again." if self.fold_number is None else "It is a fold itself."
            )
            raise InputError(f"Version {self.name} of {self.store.folder} has no folds.\n{fix}")
        if not isinstance(number, int | np.integer) or number not in range(len(folds)):
            raise InputError(f"There is no fold {number!r}.\nThe folds count from 0 to {len(folds) - 1}.")
        return folds[number]

    @property
    def classes(self) -> list[str]:
        return list(self.facts["classes"] or [])

    @property
    def coded_label(self) -> str | None:
        """The label's column, where it has codes in place of classes."""
        label: str | None = self.facts["input"]["layout"]["label"]
        return None if self.classes else label

    @cached_property
    def fields(self) -> list[Field]:
        return recorded_fields(self.facts, self.facts["pipeline"]["output"]["dtype"])

    def vocabulary(self, column: str, most: int | None = None) -> Any:
        """A text column's values as Arrow strings: all of them, or the first `most`."""
        return read_texts(self.group, f"vocabularies/{self.facts['text_columns'][column]['number']}", most)

    @property
    def window(self) -> Window | None:
        table = self.facts["pipeline"].get("window")
        return recorded(Window, table) if table else None

    @property
    def is_resampled(self) -> bool:
        """Whether a train example may be stored several times, or not at all."""
        return self.facts["mix"] is not None

    @property
    def example_shape(self) -> tuple[int, ...]:
        if "timeline" in self.group and (window := self.window):
            return (window.length, *self.group.array("timeline").shape[1:])
        sparse = self.group.manifest["groups"].get("train/0/x")
        return tuple(sparse["example_shape"]) if sparse else self.group.array("train/0/x").shape[1:]

    def subset(self, name: str) -> Facts:
        subsets: dict[str, Facts] = self.facts["subsets"]
        if name not in subsets:
            held_out = name in ("validation", "test")
            fix = f"Set holdout.{name} and run the pipeline again." if held_out else nearest(str(name), subsets)
            if name == "validation" and self.folds:
                fix = "Each of its folds has one: read it from data.fold(i)."
            raise InputError(f"{self.store.folder} has no subset {quoted(name)}.\n{fix}")
        return subsets[name]

    def parts(self, subset: str) -> list[Part]:
        return [self._part(f"{subset}/{worker}") for worker in range(len(self.subset(subset)["workers"]))]

    @property
    def all_parts(self) -> list[Part]:
        """The parts of every subset. No two of them share a row."""
        return [part for subset in self.facts["subsets"] for part in self.parts(subset)]

    @property
    def by_label(self) -> Part | None:
        return self._part("by_label") if "by_label" in self.group else None

    def _part(self, path: str) -> Part:
        return Part(self.group, path, tuple(field.name for field in self.fields if field.kind != "id"))

    def with_ids(self, part: Part) -> Part:
        """The part with the fields `series` and `time`, which a batch has only on request."""
        ids = tuple(field.name for field in self.fields if field.kind == "id")
        if not ids:
            fix = "Rename the carried column of that name." if self.facts.get("timing") else "Run the pipeline again."
            fix = fix if self.window else "They are those of windows. For plain rows, name the columns in source.carry."
            raise InputError(f"{self.store.folder} has no `series` and `time` to give.\n{fix}")
        return replace(part, fields=(*part.fields, *ids))

    @property
    def latest(self) -> Part:
        """The last window of each series."""
        return self.with_ids(self._part("latest"))


@contextmanager
def explained(store: Store, version: str | None = None) -> Iterator[None]:
    """Give a failed read its cause and its fix."""
    try:
        yield
    except DamagedRootError:
        raise
    except DamagedError as error:
        if version is not None and _is_gone(store, version):
            raise BatchloomError(
                f"Version {version} of {store.folder} was pruned or removed while it was being read.\n"
                "Open the store again for its latest version. A tag keeps a version, as does a loader that may write."
            ) from None
        raise DamagedError(error.location, f"{error.fault}.\n{REWRITE}") from None
    except OSError as error:
        raise BatchloomError(
            f"{store.folder} cannot be read: {error}.\nCheck the access to it, and try again."
        ) from error


def tiles(array: Array) -> Iterator[tuple[int, Values]]:
    """Read an array a chunk at a time, each with the position at which it starts."""
    for start, stop in steps(len(array), array.chunk_rows):
        yield start, array.read(start, stop)


def _is_gone(store: Store, version: str) -> bool:
    with suppress(BatchloomError, OSError):
        return version not in [entry["version"] for entry in store.history()]
    return False
