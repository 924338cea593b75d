"""Columns of one matrix at their places in a wider one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, changes


class Stretch(NamedTuple):
    """Columns that stay side by side, and so are copied at once."""

    place: int
    source: int
    width: int


def stretches_of(places: Index, sources: Index) -> list[Stretch]:
    steps_apart = np.arange(len(places))
    firsts = np.flatnonzero(changes(places - steps_apart) | changes(sources - steps_apart))
    widths = np.diff(firsts, append=len(places))
    return list(map(Stretch, places[firsts].tolist(), sources[firsts].tolist(), widths.tolist()))


def place_columns(values: Values, stretches: Sequence[Stretch], out: Values) -> None:
    for place, source, width in stretches:
        out[:, place : place + width] = values[:, source : source + width]
