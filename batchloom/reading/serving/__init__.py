"""From new raw rows to model input, by the code that wrote the store."""

import json
import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.kernels.filling import filled_forward, run_starts
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.kernels.timeline import arrange, calendar_features, cut_windows, window_starts
from batchloom.core.settings import Source, Window
from batchloom.core.settings.types import recorded
from batchloom.core.transforms.transform import Transform
from batchloom.core.wording import counted
from batchloom.reading.version import Version
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts, digest

if TYPE_CHECKING:
    from batchloom.reading.serving.new_rows import NewRows

_FORMAT = 1
# The others are about files, or are in the layout.
_SOURCE_KEYS = ("missing", "on_missing", "decimal", "time_format", "century_start")


def transform_of(version: Version) -> "FittedTransform":
    facts, pipeline = version.facts, version.facts["pipeline"]
    return FittedTransform(
        {
            "batchloom_transform": _FORMAT,
            "version": version.name,
            **{key: facts[key] for key in ("classes", "features", "input")},
            "source": {key: value for key, value in pipeline["source"].items() if key in _SOURCE_KEYS},
            "window": pipeline.get("window"),
            "threshold": pipeline.get("compress", {}).get("threshold"),
            "dtype": pipeline["output"]["dtype"],
            "normalizer": {name: array.tolist() for name, array in version.group.read_group("normalizer").items()},
        }
    )


def load_transform(path: str | os.PathLike[str]) -> "FittedTransform":
    """Read what `Dataset.transform.save` wrote. The store is not needed."""
    folder, name = os.path.split(os.fspath(path))
    try:
        saved = json.loads(open_folder(folder).read(name))
        saved_format = saved["batchloom_transform"]
    except OSError as error:
        raise InputError(f"{open_folder(path)} cannot be read: {error.strerror or error}.\nCheck the path.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{open_folder(path)} is not a saved transform.\nGive the file that `data.transform.save` wrote."
        ) from None
    if saved_format != _FORMAT:
        raise InputError(
            f"{open_folder(path)} has transform format {saved_format}, and this batchloom knows only "
            f"format {_FORMAT}.\nUpgrade batchloom."
        )
    if saved.pop("checksum", None) != digest(saved):
        raise InputError(f"{open_folder(path)} was changed or damaged after it was saved.\nSave the transform again.")
    return FittedTransform(saved)


@dataclass(frozen=True, repr=False)
class FittedTransform:
    """A version's column order, encoding, filling, scaling and windowing."""

    _saved: Facts

    def __repr__(self) -> str:
        return f"<FittedTransform of version {self.version}>"

    @property
    def version(self) -> str:
        return str(self._saved["version"])

    @property
    def classes(self) -> list[str] | None:
        return self._saved["classes"] and list(self._saved["classes"])

    @property
    def features(self) -> list[str] | None:
        return self._saved["features"] and list(self._saved["features"])

    def __call__(self, data: Any, *, dense: bool = False, with_rows: bool = False) -> Any:
        """Model input: an example for each row, or under [window], every complete window.

        Args:
            data: A frame, a dict of columns, an array or a SciPy sparse matrix. No label or target is needed.
            dense: Give sparse rows as a NumPy array in the examples' own shape, not as SciPy CSR.
            with_rows: Return `(x, rows)`: for each example its row of `data`, or for a window its last row.
        """
        # Imported here since it brings in Arrow, which a training job does without.
        from batchloom.reading.serving.new_rows import read_new_rows

        in_order = self._window is not None or self._source.on_missing == "forward"
        new = read_new_rows(data, self._saved["input"], self._source, in_order)
        x, rows = self._examples(new) if self._window is None else self._windows(new, self._window)
        if isinstance(x, Csr):
            shape = self._saved["input"]["shape"]
            x = x.to_scipy().toarray().reshape(len(x), *shape) if dense else x.to_scipy()
        return (x, rows) if with_rows else x

    def inverse_target(self, predictions: Any) -> Values:
        """Predictions, in the shape of a batch's `target`, back in the targets' own units, as float64."""
        names = self._saved["input"]["layout"]["targets"]
        if not names:
            raise InputError("The store has no target to scale back.\nFor a predicted label, use classes[label].")
        if hasattr(predictions, "detach"):
            predictions = predictions.detach().cpu().double()  # NumPy takes no tensor with a gradient, or on a GPU
        values = np.asarray(predictions, np.float64)
        if len(names) > 1 and values.shape[-1:] != (len(names),):
            raise InputError(
                f"The predictions have shape {values.shape}, and there are {len(names)} targets.\n"
                "Give them with the targets along the last axis."
            )
        return Transform.of_targets(self._normalizer, self._saved["dtype"], names).inverse(values).reshape(values.shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file for `batchloom.load_transform`."""
        folder, name = os.path.split(os.fspath(path))
        content = json.dumps({**self._saved, "checksum": digest(self._saved)}, allow_nan=False)
        try:
            open_folder(folder).write(name, content.encode())
        except OSError as error:
            raise BatchloomError(
                f"{open_folder(path)} cannot be written: {error.strerror or error}.\nGive the path of a file to write."
            ) from error

    @cached_property
    def _source(self) -> Source:
        return recorded(Source, self._saved["source"])

    @cached_property
    def _window(self) -> Window | None:
        return recorded(Window, self._saved["window"]) if self._saved["window"] else None

    @cached_property
    def _normalizer(self) -> dict[str, Values]:
        saved = self._saved["normalizer"]
        return {name: np.array(saved[name], np.int64 if name == "columns" else np.float64) for name in saved}

    @cached_property
    def _scaled(self) -> Transform:
        saved = self._saved
        return Transform.of_features(self._normalizer, saved["dtype"], saved["threshold"], saved["features"])

    def _examples(self, new: "NewRows") -> tuple[Rows, Index]:
        """No row is dropped, whatever training did, so that predictions stay beside their rows."""
        x = new.x
        if self._source.on_missing == "forward":
            timeline = arrange(new.placed, new.series, new.time)
            filled = filled_forward(take(x, timeline.order), run_starts(timeline.runs))
            if isinstance(x, Csr):
                x = filled  # sparse rows have neither series nor time, so they stay in their order
            else:
                x = x.copy()
                x[timeline.order] = dense(filled)
        self._check_missing(new.incomplete)
        return self._scaled(x), np.arange(len(x))

    def _windows(self, new: "NewRows", window: Window) -> tuple[Rows, Index]:
        usable = new.placed
        if self._source.on_missing == "drop":
            usable = usable & ~new.incomplete
        else:
            self._check_missing(new.incomplete)
        if left_out := int(np.count_nonzero(~usable)):
            _warn(f"Left out {counted(left_out, 'row')} with missing values, which no window crosses.")
        span = (window.length - 1) * window.step + 1
        timeline = arrange(usable, new.series, new.time, window.sort, window.max_gap) if usable.any() else None
        lengths = np.diff(timeline.runs) if timeline else np.zeros(1, np.int64)
        if timeline is None or lengths.max() < span:
            raise InputError(
                f"A window needs {counted(span, 'row')} in one run, and the longest run given has {lengths.max():,}.\n"
                "Give more history. A run ends at a new series, a gap, or a time that does not advance."
            )
        if short := int(np.count_nonzero(lengths < span)):
            _warn(f"No window comes from {counted(short, 'run')} shorter than the {span:,} rows that one needs.")

        x = dense(new.x)[timeline.order]
        if self._source.on_missing == "forward":
            x = dense(filled_forward(x, run_starts(timeline.runs)))
        if window.calendar:
            if new.time is None or new.time.dtype.kind != "M":
                raise InputError("The calendar features need dates.\nGive the time column as it was in the source.")
            x = np.hstack([x, calendar_features(new.time[timeline.order])])
        starts = window_starts(timeline.runs, span)
        windows = cut_windows(dense(self._scaled(x)), starts, window.length, window.step)
        return windows, timeline.order[starts + span - 1]

    def _check_missing(self, incomplete: Mask) -> None:
        policy = self._source.on_missing
        if policy in ("mean", "forward") or not incomplete.any():
            return
        found = f"Values are missing in {counted(int(incomplete.sum()), 'row')}, first in row {incomplete.argmax():,}"
        if policy == "error":
            raise InputError(f'{found}, and the store was made with source.on_missing = "error".\nFill them in.')
        _warn(f'{found}. They stay NaN, since the store was made with source.on_missing = "{policy}".')


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
