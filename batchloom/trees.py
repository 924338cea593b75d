"""Gradient-boosted trees: a subset as XGBoost's or LightGBM's data set, and a batch as the matrix that they score."""

import math
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.wording import quoted
from batchloom.reading.dataset import Dataset
from batchloom.reading.fields import describe_fields
from batchloom.reading.rebatching import OfSparseRows, is_sparse, large_batches, stacked

__all__ = ["lightgbm", "matrix", "xgboost"]

_INPUTS = ("x", "codes", "future", "future_codes", "static", "static_codes")
_MOST_CODES = 2**24  # float32 has no odd numbers from there on
_WIDEST_MADE_DENSE = 1000
_NOT_IN_A_NAME = re.compile(r'[][<{}":,\s]')  # one library or the other refuses these


def matrix(batch: Mapping[str, Any]) -> Any:
    """A batch as one float32 matrix: the inputs side by side, windows flattened, and code 0 as NaN.

    `batch` comes from a loader or a transform, or is the one example that `transform.one` gives. The matrix is CSR
    where the store's `x` is, unless a batch was asked to be dense.
    """
    if not isinstance(batch, Mapping) or "x" not in batch:
        raise InputError('A batch is a dict with the field "x".\nGive what a loader, `fields` or `one` gives.')
    is_dense = isinstance(batch["x"], np.ndarray) and not isinstance(batch, OfSparseRows)
    if batch["x"].ndim == 1:
        batch = {name: values[None] for name, values in batch.items()}
    parts = []
    # A carried column may have one of these names, but it has no second axis.
    for name in (name for name in _INPUTS if name in batch and batch[name].ndim > 1):
        values = batch[name].reshape(batch[name].shape[0], math.prod(batch[name].shape[1:]))
        if name.endswith("codes"):
            _check_codes(quoted(name), values.max(initial=0) + 1)
            values = np.where(values == 0, np.float32("nan"), values.astype(np.float32))
        parts.append(values)
    if is_dense:
        return parts[0].astype(np.float32, copy=False) if len(parts) == 1 else np.hstack(parts, dtype=np.float32)
    from scipy import sparse

    return sparse.csr_matrix(sparse.hstack([sparse.csr_array(part) for part in parts], "csr", np.float32))


def xgboost(
    data: Dataset, subset: str = "train", *, cache: str | os.PathLike[str] | None = None, **options: Any
) -> Any:
    """The subset as a `DMatrix`, which XGBoost reads a batch at a time.

    Args:
        data: An opened store, or one of its folds.
        subset: "train" is held in bins, at about a byte a value. The others keep their exact values, on disk.
        cache: A folder in which to keep train's bins too, where even those exceed the memory.
        options: For XGBoost, such as `max_bin`, or `ref` to hold another subset in the bins of train.
    """
    import xgboost as library

    names, is_coded = _columns(data)

    class Batches(library.DataIter):
        def reset(self) -> None:
            self.batches = large_batches(data, subset)

        def next(self, input_data: Any) -> bool:
            if (batch := next(self.batches, None)) is not None:
                types = ["c" if coded else "q" for coded in is_coded]
                input_data(data=matrix(batch), feature_names=names, feature_types=types, **_answers(batch))
            return batch is not None

    _count(data, subset)
    is_binned = subset == "train" or "ref" in options
    if is_binned and cache is None:
        batches, matrix_class = Batches(), library.QuantileDMatrix
    else:
        # Separate bins would move a held-out value past the model's thresholds.
        folder = tempfile.mkdtemp(prefix="batchloom-xgboost-", dir=cache)
        batches = Batches(os.path.join(folder, "pages"), on_host=False)
        matrix_class = library.ExtMemQuantileDMatrix if is_binned else library.DMatrix
        weakref.finalize(batches, shutil.rmtree, folder, ignore_errors=True)
    batches.reset()
    made = matrix_class(batches, enable_categorical=True, **options)
    made.batches = batches  # so that the folder lasts as long
    return made


def lightgbm(data: Dataset, subset: str = "train", **options: Any) -> Any:
    """The subset as a `lightgbm.Dataset`, which reads it a batch at a time. `options` go to that class."""
    import lightgbm as library

    (names, is_coded), count = _columns(data), _count(data, subset)
    parts = [_answers(batch) for batch in large_batches(data, subset)]
    answers = {key: stacked([part[key] for part in parts]) for key in parts[0]}
    if answers["label"].ndim > 1:
        raise InputError("LightGBM predicts one number, and an example has several targets.\nUse `trees.xgboost`.")
    if is_sparse(data._version) and len(names) > _WIDEST_MADE_DENSE:
        # LightGBM streams only dense rows, and holds a sample of 200,000 of them.
        rows = stacked([matrix(batch) for batch in large_batches(data, subset)])
    else:
        rows = library.Sequence.register(_RowSequence)(data, subset, count)
    coded = [at for at, coded in enumerate(is_coded) if coded]
    return library.Dataset(rows, **{"feature_name": names, "categorical_feature": coded, **answers, **options})


class _RowSequence:
    """A subset as LightGBM's `Sequence`, which is asked for single rows and then for ranges, each in rising order."""

    batch_size = 4096

    def __init__(self, data: Dataset, subset: str, count: int) -> None:
        self._data, self._subset, self._count = data, subset, count
        self._rewind()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: int | slice | list[int]) -> Values:
        if isinstance(rows, list):
            return np.array([self[row] for row in rows])
        if not isinstance(rows, slice):
            self._reach(rows)
            row: Values = self._held[rows - self._start].astype(np.float64)
            return row
        start, stop, _ = rows.indices(self._count)
        parts = []
        while start < stop:
            self._reach(start)
            parts.append(self._held[start - self._start : stop - self._start])
            start += len(parts[-1])
        return np.concatenate(parts, dtype=np.float64)

    def _rewind(self) -> None:
        self._start, self._held, self._coming = 0, np.empty(0), self._matrices()

    def _reach(self, row: int) -> None:
        if row < self._start:
            self._rewind()
        while row >= self._start + len(self._held):
            self._start, self._held = self._start + len(self._held), next(self._coming)

    def _matrices(self) -> Iterator[Values]:
        for rows in map(matrix, large_batches(self._data, self._subset)):
            yield rows if isinstance(rows, np.ndarray) else rows.toarray()


def _count(data: Dataset, subset: str) -> int:
    version = data._version
    if not {"label", "target"} & {field.name for field in version.fields}:
        raise InputError("The store has nothing to predict.\nSet source.label or source.target, and run it again.")
    if not (count := sum(map(len, version.parts(subset)))):
        raise InputError(f"The {subset} set has no example.\nSet holdout.{subset} so that it gets some.")
    return count


def _answers(batch: Mapping[str, Any]) -> dict[str, Values]:
    """The label, or without one the targets, and the weights."""
    if "label" not in batch and not np.all(batch.get("target_mask", True)):
        raise InputError('Trees cannot pass over a missing target.\nSet window.missing_targets = "drop".')
    answers = np.asarray(batch["label" if "label" in batch else "target"], np.float32)
    answers = answers.reshape(len(answers), -1) if answers.ndim > 1 else answers
    return {"label": answers} | ({"weight": batch["weight"]} if "weight" in batch else {})


def _columns(data: Dataset) -> tuple[list[str], list[bool]]:
    """The names of the columns of `matrix`, and which of them hold codes."""
    for column, size in data.cardinalities.items():
        _check_codes(f"Column {quoted(column)}", size)
    version, names, is_coded = data._version, list[str](), list[bool]()
    described = describe_fields(version)
    for field in sorted((each for each in version.fields if each.is_input), key=lambda each: _INPUTS.index(each.name)):
        shape, columns = described[field.name]["shape"], described[field.name]["names"]
        if columns is None:
            columns = [f"{field.name}{at}" for at in range(math.prod(shape))]
        elif len(shape) > 1:
            steps = range(1 - shape[0], 1) if field.alignment == "past" else range(1, shape[0] + 1)
            columns = [f"{name}@{step:+}" for step in steps for name in columns]
        names += columns
        is_coded += [field.kind == "codes"] * len(columns)
    return distinct_names([_NOT_IN_A_NAME.sub("_", name) for name in names]), is_coded


def _check_codes(what: str, size: int) -> None:
    if size > _MOST_CODES:
        raise InputError(
            f"{what} has {size:,} codes, and trees hold only {_MOST_CODES:,} apart, in float32.\n"
            "Lower its max_size or its buckets in [columns]."
        )
