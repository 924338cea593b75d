"""From new raw rows to model input, by the code that wrote the store."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import Csr
from batchloom.core.wording import nearest, quoted
from batchloom.reading.serving.one import RecordReader
from batchloom.reading.version import Version
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import digest
from batchloom.storage.recipe import Recipe, cardinalities, load_recipe
from batchloom.storage.recipe.preprocessing import Functions


def transform_of(version: Version, functions: Functions | None = None) -> "FittedTransform":
    return FittedTransform(Recipe.of(version.group, functions))


def load_transform(path: str | os.PathLike[str], *, functions: Functions | None = None) -> "FittedTransform":
    """Read what `Dataset.transform.save` wrote. The store is not needed. `functions`: as for `batchloom.open`."""
    return FittedTransform(load_recipe(path, functions))


@dataclass(frozen=True, repr=False)
class FittedTransform:
    """A version's column order, encoding, filling, scaling and windowing."""

    _recipe: Recipe

    def __repr__(self) -> str:
        return f"<FittedTransform of version {self.version}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._recipe,)

    @property
    def version(self) -> str:
        return str(self._recipe.saved["version"])

    @property
    def classes(self) -> list[str] | None:
        return self._recipe.saved["classes"] and list(self._recipe.saved["classes"])

    @property
    def features(self) -> list[str] | None:
        return self._recipe.saved["features"] and list(self._recipe.saved["features"])

    @property
    def cardinalities(self) -> dict[str, int]:
        """For each column of `codes`, in order, the size of its embedding table."""
        return cardinalities(self._recipe.fields, self._recipe.saved)

    def vocabulary(self, column: str) -> list[str]:
        """A column's values from code 2 on, or for a one-hot or multi-hot column in the order of their features."""
        vocabularies = self._recipe.vocabularies
        if column not in vocabularies:
            fix = nearest(str(column), vocabularies) if vocabularies else 'Give it encode = "codes" in [columns].'
            fix = "It is hashed, which keeps no values." if column in self.cardinalities else fix
            raise InputError(f"Column {quoted(column)} has no vocabulary.\n{fix}")
        return list(vocabularies[column].to_pylist())

    def __call__(self, data: Any, *, dense: bool = False, with_rows: bool = False) -> Any:
        """`x`: an example for each row, or under [window], every complete window.

        Args:
            data: A frame, a dict of columns, a list of dicts, an array or a SciPy sparse matrix. No label or target is
                needed.
            dense: Give sparse rows as a NumPy array in the examples' own shape, not as SciPy CSR.
            with_rows: Return `(x, rows)`: for each example its row of `data`, or for a window its last row.
        """
        fields, rows = self._examples(data, dense)
        return (fields["x"], rows) if with_rows else fields["x"]

    def fields(self, data: Any, *, dense: bool = False, with_rows: bool = False) -> Any:
        """As calling the transform, with a dict of every input field, such as `x` and `codes`, in place of `x`."""
        fields, rows = self._examples(data, dense)
        return (fields, rows) if with_rows else fields

    def one(self, record: Mapping[str, Any]) -> dict[str, Values]:
        """`fields` for one dict of plain values, without the first axis and never sparse. None is a missing value."""
        if (fields := self._reader(record)) is not None:
            return fields
        return {name: values[0] for name, values in self._examples([record], dense=True)[0].items()}

    def inverse_target(self, predictions: Any) -> Values:
        """Predictions, in the shape of a batch's `target`, back in the targets' own units, as float64."""
        if "target" not in self._recipe.transforms:
            raise InputError("The store has no target to scale back.\nFor a predicted label, use classes[label].")
        if hasattr(predictions, "detach"):
            predictions = predictions.detach().cpu().double()  # NumPy takes no tensor with a gradient, or on a GPU
        values, width = np.asarray(predictions, np.float64), len(self._recipe.encodings["target"].features)
        if width > 1 and values.shape[-1:] != (width,):
            raise InputError(
                f"The predictions have shape {values.shape}, and there are {width} targets.\n"
                "Give them with the targets along the last axis."
            )
        return self._recipe.transforms["target"].inverse(values.reshape(-1, width)).reshape(values.shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for `batchloom.load_transform`."""
        folder, name = os.path.split(os.fspath(path))
        saved = self._recipe.to_json()
        content = json.dumps({**saved, "checksum": digest(saved)}, allow_nan=False)
        try:
            open_folder(folder).write(name, content.encode())
        except OSError as error:
            raise BatchloomError(
                f"{open_folder(path)} cannot be written: {error.strerror or error}.\nGive the path of a file to write."
            ) from error

    @cached_property
    def _reader(self) -> RecordReader:
        return RecordReader(self._recipe)

    def _examples(self, data: Any, dense: bool) -> tuple[dict[str, Any], Index]:
        # Imported here since it brings in Arrow, which a training job does without.
        from batchloom.reading.serving.examples import examples_of

        fields: dict[str, Any]
        fields, rows = examples_of(data, self._recipe)
        if isinstance(x := fields["x"], Csr):
            shape = self._recipe.saved["input"]["shape"]
            fields["x"] = x.to_scipy().toarray().reshape(len(x), *shape) if dense else x.to_scipy()
        return fields, rows
