"""An opened store."""

import os
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.columns.vocabulary import find_class
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, changes, ranges, stable_order
from batchloom.core.kernels.rows import Csr, Rows, concatenate, take
from batchloom.core.notebook import html_table
from batchloom.core.wording import counted, listed, nearest, quoted
from batchloom.reading.fields import describe_fields
from batchloom.reading.loader import Loader
from batchloom.reading.loader.blocks import blocks_of, row_bounds
from batchloom.reading.loader.cutting import Batch
from batchloom.reading.loader.epoch import Blocks
from batchloom.reading.serving import FittedTransform
from batchloom.reading.version import Part, Version, explained
from batchloom.reading.windows import windows_of
from batchloom.storage.recipe import Recipe, cardinalities
from batchloom.storage.recipe.preprocessing import Functions


def open(store: str | os.PathLike[str], version: str | None = None, *, functions: Functions | None = None) -> "Dataset":
    """Open a store at a path or URL. The result stays on its version, the latest by default, whatever is published.

    `functions` are those that `[[preprocess]]` calls, by name. Only `transform` needs them: a store never runs code.
    """
    return Dataset(Version.open(store, version), functions)


class Dataset:
    """One version of a store."""

    def __init__(self, version: Version, functions: Functions | None = None) -> None:
        self._version, self._functions = version, functions
        self._blocks: dict[str, Blocks] = {}

    def __repr__(self) -> str:
        subsets = self._version.facts["subsets"]
        sizes = ", ".join(f"{name} {counted(subset['examples'], 'example')}" for name, subset in subsets.items())
        fold = "" if self._version.fold_number is None else f", fold {self._version.fold_number}"
        folds = f", {self.folds} folds" * bool(self.folds)
        return f"<Dataset {self._version.store.folder}, version {self.version}{fold}: {sizes}{folds}>"

    def _repr_html_(self) -> str:
        """The subsets and the fields as tables, which a notebook shows."""
        version = self._version
        subsets = [(name, f"{subset['examples']:,}") for name, subset in version.facts["subsets"].items()]
        fields = []
        for name, field in describe_fields(version).items():
            names = field["names"] or version.classes * (name == "label")
            fields.append((name, " x ".join(map(str, field["shape"])), field["dtype"], listed(names)))
        sizes = html_table(f"{version.store.folder}, version {self.version}", ("subset", "examples"), subsets)
        return sizes + html_table("A batch", ("field", "shape", "type", "names"), fields)

    @property
    def version(self) -> str:
        return self._version.name

    @property
    def folds(self) -> int:
        """The number of folds, which is 0 without `holdout.folds`."""
        return int(self._version.facts.get("folds", 0))

    def fold(self, number: int) -> "Dataset":
        """One fold, as a data set like any other: it has a validation set, and is fitted on its own train rows."""
        return Dataset(self._version.fold(number), self._functions)

    @property
    def classes(self) -> list[str] | None:
        """The classes that a batch's `label` indexes, or None without a label."""
        return self.transform.classes if self._version.coded_label else self._version.classes or None

    @property
    def features(self) -> list[str] | None:
        """The names along the last axis of `x`. None where the source's features have none."""
        names = self._version.facts["features"]
        return names and list(names)

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self._version.example_shape

    @property
    def cardinalities(self) -> dict[str, int]:
        """For each column of `codes`, in order, the size of its embedding table."""
        return cardinalities(self._version.fields, self._version.facts)

    def vocabulary(self, column: str) -> list[str]:
        """A column's values from code 2 on, or for a one-hot or multi-hot column in the order of their features."""
        return self.transform.vocabulary(column)

    @cached_property
    def transform(self) -> FittedTransform:
        """Call it on new raw rows for model input, made exactly as the stored examples were."""
        with explained(self._version.store, self.version):
            return FittedTransform(Recipe.of(self._version.group, self._functions))

    def loader(
        self,
        subset: str = "train",
        *,
        batch_size: int | None = None,
        rank: int | None = None,
        world_size: int = 1,
        epoch: int = 0,
        shuffle: bool | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        dense: bool = False,
        memory: str = "1GB",
        worker: int | None = None,
        ids: bool = False,
    ) -> Loader:
        """A loader that gives one epoch a pass. Each batch is a dict of the store's fields, such as `x` and `label`.

        Args:
            subset: "train", "validation" or "test".
            batch_size: Each rank's. It is needed unless the store has one; a balanced train set refuses another.
            rank: This process among `world_size`. Validation and test are divided only when it is given.
            world_size: In training, all of these ranks take the same number of steps.
            epoch: The epoch of the first pass. With the seed, it fixes the order.
            shuffle: By default the train set is shuffled, and the others come in their stored order.
            drop_last: Leave out a short last batch.
            seed: By default the pipeline's. Ranks that divide a subset must share it.
            dense: Give sparse rows as NumPy arrays in the examples' own shape, not as SciPy CSR.
            memory: The most that is held beyond two pools and a few batches. It never changes a batch.
            worker: Read only this stored worker, and all of it, whatever the others hold.
            ids: Under [window], add `series`, an index into `Dataset.series`, and `time`, that of the first target.
        """
        self._version.subset(subset)
        if subset not in self._blocks:
            with explained(self._version.store, self.version):
                self._blocks[subset] = blocks_of(self._version, subset)
        return Loader(
            self._version.held(),
            subset,
            self._blocks[subset],
            batch_size=batch_size,
            rank=rank,
            world_size=world_size,
            epoch=epoch,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            dense=dense,
            memory=memory,
            worker=worker,
            ids=ids,
        )

    def table(self, subset: str = "train", limit: int | None = None) -> Any:
        """A `pyarrow.Table` of the examples as they are stored, or of the first `limit` of them."""
        from batchloom.reading.as_table import table_of

        return table_of(self, subset, limit)

    @property
    def series(self) -> list[Any] | None:
        """The series that a batch's `series` indexes: each one's name, or a tuple of names for several columns."""
        return self.transform.series

    def latest(self) -> Batch:
        """One batch to predict the future from: for each series, the window that ends at its last row with a target."""
        version, part = self._version, self._version.latest
        for warning in version.facts["timing"]["latest_warnings"]:
            warnings.warn(warning, stacklevel=2)
        with explained(version.store, version.name):
            batch = {name: part.array(name).read() for name in part.fields if name in part}
            inputs = [field for field in version.fields if field.is_input or field.kind == "mask"]
            computes_future = version.facts["timing"].get("computes_future")
            names = [field.name for field in inputs if not (computes_future and field.alignment == "future")]
            if uncut := windows_of(version, names):  # materialized windows have no starts
                starts = part.array("start").read()
                batch = {name: windows.cut(starts) for name, windows in uncut.items()} | batch
            if not computes_future:
                return batch
            # Imported here since it brings in Arrow, which a training job does without.
            from batchloom.reading.serving.latest import with_future

            recipe = self.transform._recipe
            return with_future(batch, recipe.series_names, recipe)

    @property
    def left_out_of_latest(self) -> list[Any]:
        """The series that `latest` has no window for, named as in `series`."""
        with warnings.catch_warnings(action="ignore"):
            found = set(self.latest()["series"].tolist())
        return [name for number, name in enumerate(self.series or ()) if number not in found]

    def to_frame(self, batch: Mapping[str, Any], predictions: Any) -> Any:
        """A `pyarrow.Table` of predictions beside the carried columns, or for a forecast by series and time."""
        return self.transform.to_frame(batch, predictions)

    def class_counts(self, subset: str = "train") -> dict[str, int]:
        """The distinct examples of each class, as before balancing, in the order of `classes`."""
        return dict(zip(self._labelled(), self._version.subset(subset)["class_counts"], strict=True))

    def by_label(self, label: object) -> Batch:
        """Every train example of one class, once and in source order, as one batch in memory."""
        version, code = self._version, find_class(label, self._labelled())
        if code is None:
            raise InputError(f"The store has no class {quoted(label)}.\n{nearest(str(label), version.classes)}")
        with explained(version.store, version.name):
            if (split := version.by_label) is None:
                arrays = self._search_train_set(code)
            else:
                arrays = _read(split, *split.array("offsets").read(code, code + 2))
            starts, fields = arrays["x"], version.parts("train")[0].fields
            arrays |= {name: windows.cut(np.asarray(starts)) for name, windows in windows_of(version, fields).items()}
        return {name: rows.to_scipy() if isinstance(rows, Csr) else rows for name, rows in arrays.items()}

    def _labelled(self) -> list[str]:
        if self._version.coded_label:
            raise InputError("The label has codes, and no classes.\nCount or pick them in a loader's batches.")
        if not self._version.classes:
            raise InputError("The store has no classes.\nSet source.label and run the pipeline again.")
        return self._version.classes

    def _search_train_set(self, code: int) -> dict[str, Rows]:
        """Pick a class from the workers, a block at a time, where [split_by_label] has not stored it apart."""
        parts = self._version.parts("train")
        found = [_read(parts[0], 0, 0)]
        for part in parts:
            for low, high in ranges(row_bounds(self._version, part)):
                if len(places := np.flatnonzero(part.array("label").read(low, high) == code)):
                    found.append({name: take(rows, places) for name, rows in _read(part, low, high).items()})
        arrays = {name: concatenate([block[name] for block in found]) for name in found[0]}
        rows: Values = np.asarray(arrays["x" if "start" in parts[0] else "row"])
        order = stable_order(rows)
        order = order[changes(rows[order])]
        if len(order) < (wanted := self._version.subset("train")["class_counts"][code]):
            raise InputError(
                f"Balancing kept only {len(order):,} of the {wanted:,} examples of "
                f"{quoted(self._version.classes[code])}.\nAdd [split_by_label] to the pipeline, which stores them all."
            )
        return {name: take(values, order) for name, values in arrays.items()}


def _read(part: Part, low: int, high: int) -> dict[str, Rows]:
    """Read a range of a part's examples. For windows that are not materialized, `x` holds their starts."""
    return {"x": part.features.read(low, high), **{name: part.array(name).read(low, high) for name in part.companions}}
