"""From new raw rows to model input, by the code that wrote the store.

The modules beside this one are imported when they are first used, since a training job does without Arrow.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.names import find_column
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import Csr, dense
from batchloom.core.transforms.encoding import NO_VALUE_CODES
from batchloom.core.wording import nearest, quoted
from batchloom.reading.rebatching import as_one
from batchloom.storage.recipe import Recipe, cardinalities, load_recipe
from batchloom.storage.recipe.preprocessing import Functions

if TYPE_CHECKING:
    from batchloom.reading.serving.examples import Earlier
    from batchloom.reading.serving.live import Live
    from batchloom.reading.serving.one import RecordReader
    from batchloom.reading.serving.past import Past

_MOST_DECIMALS = 4


def load_transform(
    path: str | os.PathLike[str], *, functions: Functions | None = None, tables: Mapping[str, Any] | None = None
) -> "FittedTransform":
    """Read what `Dataset.transform.save` wrote, or `store.zarr@version`.

    Args:
        path: The file, or the store.
        functions: The functions that `[[preprocess]]` calls, by their names.
        tables: Frames that replace joined tables, each under the name of its file.
    """
    recipe = load_recipe(path, functions)
    if tables:
        if not recipe.preprocessing:
            raise InputError("The pipeline joins no table.\nRemove `tables`.")
        recipe = replace(recipe, preprocessing=recipe.preprocessing.with_tables(tables))
    return FittedTransform(recipe)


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
        classes, label = self._recipe.saved["classes"], self._recipe.layout.label
        return [*NO_VALUE_CODES, *self.vocabulary(label)] if label and not classes else classes and list(classes)

    @property
    def features(self) -> list[str] | None:
        return self._recipe.saved["features"] and list(self._recipe.saved["features"])

    @property
    def series(self) -> list[Any] | None:
        """The series that a batch's `series` indexes: each one's name, or a tuple of names for several columns."""
        names, has_parts = self._recipe.series_names, self._recipe.layout.more_series
        return [tuple(name.split(ITEM_SEPARATOR)) for name in names] if has_parts else names or None

    @property
    def cardinalities(self) -> dict[str, int]:
        """For each column of `codes`, in order, the size of its embedding table."""
        return cardinalities(self._recipe.fields, self._recipe.saved)

    def vocabulary(self, column: str) -> list[str]:
        """A column's values from code 2 on, or for a one-hot or multi-hot column in the order of their features."""
        vocabularies = self._recipe.vocabularies
        column = find_column(str(column), [*vocabularies, *self.cardinalities]) or column
        if column not in vocabularies:
            fix = nearest(str(column), vocabularies) if vocabularies else 'Give it encode = "codes" in [columns].'
            fix = "It is hashed, which keeps no values." if column in self.cardinalities else fix
            raise InputError(f"Column {quoted(column)} has no vocabulary.\n{fix}")
        return list(vocabularies[column].to_pylist())

    def __call__(self, data: Any, *, past: Any = None, dense: bool = False, with_rows: bool = False) -> Any:
        """Return `x`: an example for each row or, under [window], every complete window.

        Args:
            data: A frame, a dict of columns, a list of dicts, an array or a SciPy sparse matrix. No label or target is
                needed.
            past: Under [[history]] or on_missing = "forward", earlier rows, or the path of their files.
            dense: Give sparse rows as a NumPy array in the examples' own shape, not as SciPy CSR.
            with_rows: Return `(x, rows)`: for each example its row of `data`, or for a window its last row.
        """
        fields, rows = self._with_past(data, past, dense)
        return (fields["x"], rows) if with_rows else fields["x"]

    def fields(self, data: Any, *, past: Any = None, dense: bool = False, with_rows: bool = False) -> Any:
        """Return a dict of every input field, such as `x` and `codes`. The arguments are those of a call."""
        fields, rows = self._with_past(data, past, dense)
        return (fields, rows) if with_rows else fields

    def one(self, record: Mapping[str, Any]) -> dict[str, Values]:
        """The input fields of one dict of plain values, without the first axis and never sparse. None is missing."""
        if self._recipe.of_history:
            raise InputError("Under [[history]], a record's inputs depend on its past.\nUse transform.live(past).one.")
        if (fields := self._reader(record)) is None:
            fields, _ = self._examples([record], True, is_alone=not self._recipe.source.is_of_format_2)
            fields = {name: values[0] for name, values in fields.items()}
        return as_one(fields, is_sparse=self._recipe.saved["threshold"] is not None)

    def live(self, past: Any = None) -> "Live":
        """Serve [[history]] one record at a time. `past` is earlier rows, their path, or what `Live.save` wrote."""
        from batchloom.reading.serving.live import Live

        return Live(self._past, lambda table: self._examples(table, True, is_alone=True)[0], past)

    def latest(self, data: Any) -> dict[str, Values]:
        """One batch to predict the future from: for each series, the window that ends at its last row with a target.

        Later rows give `future`. The batch has `series` and `time`, for `to_frame`.
        """
        from batchloom.reading.serving.latest import latest_of

        whole, data = self._reading(data)
        if not whole._recipe.of_history:
            return latest_of(data, whole._recipe, whole._recipe)
        transform, rows = (whole._of_steps, whole._steps(data)[0]) if whole._recipe.resample else (whole, data)
        return latest_of(transform._past.with_history(rows)[0], transform._recipe, whole._recipe)

    def forecast(self, predict: Callable[[dict[str, Any]], Any], rows: Any, steps: int) -> Any:
        """A `pyarrow.Table` with the next `steps` of each series: the series, the time, and each target in its units.

        Args:
            predict: Takes a batch, and gives its `target`. The answers are fed back as the past.
            rows: Each series up to its last row with a target. Later rows give what is known in advance.
            steps: How many rows to predict of each series.
        """
        from batchloom.reading.serving.forecasting import forecast_of

        transform, rows = self._reading(rows)
        return forecast_of(transform, predict, rows, steps)

    def batches(self, source: Any, batch_size: int, *, on_bad_row: str = "error") -> Iterator[dict[str, Any]]:
        """Read files of any size as the source was read, in batches of the inputs, the carried columns and `row`.

        Args:
            source: A file, a folder, a glob or a URL, or a list of them. No label or target is needed.
            batch_size: The rows of every batch but the last.
            on_bad_row: "skip" leaves out a row that cannot be read or converted, and warns of them at the end.
        """
        from batchloom.reading.serving.scoring import batches_of

        return batches_of(self._recipe, source, batch_size, on_bad_row)

    def inverse_target(self, predictions: Any, series: Any = None) -> Values:
        """Turn predictions, in the shape of a batch's `target`, back into the targets' own units, as float64.

        `series` is the batch's, and is needed where each series has a scale of its own.
        """
        if (transform := self._recipe.transforms.get("target")) is None:
            raise InputError("The store has no target to scale back.\nFor a predicted label, use classes[label].")
        encoding = self._recipe.encodings["target"]
        values, width = as_array(predictions, np.float64), len(encoding.features)
        if width > 1 and values.shape[-1:] != (width,):
            raise InputError(
                f"The predictions have shape {values.shape}, and there are {width} targets.\n"
                "Give them with the targets along the last axis."
            )
        rows, row_series = values.reshape(-1, width), None
        if transform.by_series:
            row_series = as_array([] if series is None else series, np.int64).reshape(-1)
            if len(row_series) != len(np.atleast_1d(values)):
                raise InputError(
                    "Each series has a scale of its own, so each prediction needs its series.\n"
                    'Give series=batch["series"], from loader(…, ids=True), or use `to_frame`.'
                )
            row_series = np.repeat(row_series, len(rows) // max(1, len(row_series)))
        raw = transform.inverse(rows, row_series)
        if not (self._recipe.source.is_of_format_2 or self._recipe.layout.encoded_targets):
            raw = _with_fewest_decimals(raw, rows, lambda each: dense(transform(encoding.finish(each), row_series)))
        return raw.reshape(values.shape)

    def to_frame(self, batch: Mapping[str, Any], predictions: Any) -> Any:
        """A `pyarrow.Table`: the carried columns beside each class's score, or each target in its own units.

        A forecast has a row for each series and step, with the series and the time.
        """
        from batchloom.reading.serving.frames import forecast_frame, scores_frame

        is_forecast = self._recipe.window and "target" in self._recipe.encodings
        return (forecast_frame if is_forecast else scores_frame)(self, batch, as_array(predictions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for `batchloom.load_transform`."""
        self._recipe.save(path)

    @cached_property
    def _reader(self) -> "RecordReader":
        from batchloom.reading.serving.one import RecordReader

        return RecordReader(self._recipe)

    @cached_property
    def _past(self) -> "Past":
        from batchloom.reading.serving.past import Past

        if not self._recipe.of_history:
            raise InputError(
                "The pipeline has no [[history]], so its inputs need no past.\nUse `one` or `fields` alone."
            )
        return Past(self._recipe)

    @cached_property
    def _of_steps(self) -> "FittedTransform":
        """The transform for rows that are steps of `[resample]` already."""
        from batchloom.reading.serving.step_table import recipe_of_steps

        return FittedTransform(recipe_of_steps(self._recipe))

    def _steps(self, data: Any) -> tuple[Any, Index]:
        from batchloom.reading.serving.step_table import step_table

        return step_table(data, self._recipe)

    def _reading(self, data: Any) -> tuple["FittedTransform", Any]:
        """Read a path. The transform has the files' decimal mark, for the numbers that must keep their spelling."""
        if not isinstance(data, str | os.PathLike) or not (self._recipe.columns or self._recipe.preprocessing):
            return self, data
        from batchloom.reading.serving.given import read_path

        table, has_commas = read_path(data, self._recipe)
        return FittedTransform(self._recipe.with_decimal(",")) if has_commas else self, table

    def _with_past(self, data: Any, past: Any, dense: bool) -> tuple[dict[str, Any], Index]:
        from batchloom.reading.serving.examples import Earlier

        recipe = self._recipe
        if past is None:
            transform, data = self._reading(data)
            if transform is not self:
                return transform._with_past(data, past, dense)
        if not recipe.of_history and past is None:
            return self._examples(data, dense)
        if not recipe.resample:
            if not recipe.of_history and recipe.fills_forward and recipe.columns:
                return self._examples(data, dense, Earlier(past))
            table, earlier = self._past.with_history(data, past)
            return self._examples(table, dense, earlier)
        if past is not None:
            raise InputError("Under [resample], a step may have rows of both.\nGive the past among the other rows.")
        steps, firsts = self._steps(data)
        fields, rows = self._of_steps._with_past(steps, None, dense)
        return fields, firsts[rows]

    def _examples(
        self, data: Any, dense: bool, earlier: "Earlier | None" = None, is_alone: bool = False
    ) -> tuple[dict[str, Any], Index]:
        from batchloom.reading.serving.examples import examples_of

        fields: dict[str, Any]
        fields, rows = examples_of(data, self._recipe, earlier, is_alone)
        if isinstance(x := fields["x"], Csr):
            shape = self._recipe.saved["input"]["shape"]
            fields["x"] = x.to_scipy().toarray().reshape(len(x), *shape) if dense else x.to_scipy()
        return fields, rows


def _with_fewest_decimals(raw: Values, scaled: Values, scale: Callable[[Values], Values]) -> Values:
    """For each scaled value, the number of fewest decimals that is stored as it, so that a 0 comes back as 0."""
    shortest = raw.copy()
    with np.errstate(all="ignore"):
        for decimals in reversed(range(_MOST_DECIMALS + 1)):
            rounded = np.round(raw, decimals) + 0.0  # not -0
            with suppress(InputError):  # of a prediction that the store's dtype cannot hold
                # Past the ends of a quantile scale all numbers are stored alike, and that tells nothing.
                beyond = rounded + np.sign(rounded - raw) * 10.0**-decimals
                is_telling = (scale(beyond) != scaled) | (np.abs(rounded - raw) < 10.0**-_MOST_DECIMALS / 100)
                shortest = np.where((scale(rounded.copy()) == scaled) & is_telling, rounded, shortest)
    return shortest


def as_array(values: Any, dtype: Any = None) -> Values:
    if hasattr(values, "detach"):  # NumPy takes no tensor with a gradient, on a GPU, or of bfloat16
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values, dtype)
