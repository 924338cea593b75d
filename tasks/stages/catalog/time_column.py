"""One reading of the time column for all the files: day first or month first is decided by the whole column."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.tables.blocks import COUNTER
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.tasks.context import Context

_UNAMBIGUOUS = "iso"


def read_time(context: Context) -> tuple[Values | None, str | None]:
    """Each row's time, NaT or NaN where it has none, and the reading that was chosen."""
    if not context.inputs[0].layout.time:
        return None, None
    chosen, *others = _readings(context.inputs)
    time = _read(context, chosen)
    for other in others:
        rival = _read(context, other)
        if (differing := np.flatnonzero((time != rival) & ~np.isnan(time))).size:
            row = differing[0]
            raise InputError(
                f"The dates in column {quoted(context.inputs[0].layout.time[0])} can be read in two ways: row {row:,} "
                f"is {time[row].astype('datetime64[D]')} or {rival[row].astype('datetime64[D]')}.\n"
                f"Set source.time_format to {quoted(chosen)} for the first or {quoted(other)} for the second."
            )
    return time, chosen


def _readings(inputs: list[ParsedInput]) -> list[str]:
    """Those that fit every block."""
    fitting: list[str] = []
    narrowed_by = inputs[0]
    for parsed in inputs:
        for own in (block.facts["times"] for block in parsed.blocks):
            if not own or (_UNAMBIGUOUS in own and fitting and COUNTER not in fitting):
                continue
            open_to_any = not fitting or (_UNAMBIGUOUS in fitting and COUNTER not in own)
            common = own if open_to_any else [reading for reading in fitting if reading in own]
            if not common:
                raise InputError(
                    f"The times in {without_secrets(parsed.input.location)} fit {quoted(own[0])}, and earlier ones in "
                    f"{without_secrets(narrowed_by.input.location)} fit {quoted(fitting[0])}.\nWrite them all one way."
                )
            if common != fitting:
                fitting, narrowed_by = common, parsed
    return fitting or [COUNTER]


def _read(context: Context, reading: str) -> Values:
    absent = np.nan if reading == COUNTER else np.datetime64("NaT", "us")

    def read(block: StoredBlock) -> Values:
        own = block.facts["times"]
        return block.time(reading if reading in own else _UNAMBIGUOUS) if own else np.full(len(block), absent)

    blocks = [block for parsed in context.inputs for block in parsed.blocks]
    return np.concatenate(context.each(read, blocks))
