"""Predictions that are no forecast, as a table beside the columns that say whose they are."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values


def class_scores(values: Values, classes: list[str], label: str) -> dict[str, Any]:
    """From a score for each class, from the second class's alone, or from the index of the chosen class."""
    if values.shape[1:] == (len(classes),):
        return {name: arrow.from_numpy(own) for name, own in zip(classes, values.T, strict=True)}
    if values.ndim and values.shape[1:] in ((), (1,)):
        values = values.ravel()
        if values.dtype.kind in "biu" and ((values >= 0) & (values < len(classes))).all():
            return {label: arrow.strings(classes).take(arrow.from_numpy(values.astype("int64")))}
        if values.dtype.kind == "f" and len(classes) == 2:
            return {classes[1]: arrow.from_numpy(values)}
    raise InputError(
        f"The predictions are {values.dtype} of shape {values.shape}, and there are {len(classes):,} classes.\n"
        "Give a score for each class, the index of one class as a whole number, or of two classes the second's score."
    )


def beside(ids: Mapping[str, Any], answers: Mapping[str, Any], count: int) -> Any:
    if (found := len(next(iter(answers.values())))) != count:
        raise InputError(f"There are {found:,} predictions, and the batch has {count:,} examples.\nGive one for each.")
    names = [f"{name} (predicted)" if name in ids else name for name in answers]
    return pa.table([*ids.values(), *answers.values()], names=[*ids, *names])
