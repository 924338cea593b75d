"""What the stages that take over a fitted state share."""

from collections.abc import Sequence

from batchloom.core.errors import InputError
from batchloom.core.wording import listed, quoted
from batchloom.tasks.context import Context

AFRESH = "To fit afresh, for a new model, run once with `--set fit.from=false`."

_MOST_NAMED = 8


def meet_new(context: Context, what: str, values: Sequence[str], count: int | None = None) -> bool:
    """Whether values that the state lacks are appended to it. `count`: how many they are, if `values` is a few."""
    assert context.basis is not None
    if (on_new := context.basis.on_new) == "error":
        more = (count or len(values)) - _MOST_NAMED
        raise InputError(
            f'There are {what} that {context.basis.name} lacks, and fit.on_new is "error": '
            f"{listed([quoted(value) for value in values[:_MOST_NAMED]])}{f' and {more:,} more' * (more > 0)}.\n"
            f'Mend the data, or set fit.on_new to "unknown" or "append". {AFRESH}'
        )
    return on_new == "append" or (on_new is None and what == "classes")
