"""Why each source row is in no subset, as far as that is settled before there are examples."""

import numpy as np

from batchloom.plans.plan import Plan, constant
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.facts import facts_of


def record_left_out(context: Context, draft: Draft, rows: int) -> None:
    """`left_out`: by row, 0 or the number of its reason among the stage's sorted ones, from 1."""
    if not context.left_out_rows:
        return
    reasons = sorted(context.notes.left_out)
    codes = constant(rows, np.min_scalar_type(len(reasons)).type(0))
    for reason, mask in context.left_out_rows.items():
        codes = codes.where(~mask, reasons.index(reason) + 1)
    context.put(draft, "left_out", codes)


def left_out_by_row(context: Context) -> tuple[list[str], Plan | None]:
    """The reasons, and that array. After `[resample]`, the catalog's rows are no longer the source's."""
    stage = "resample" if "resample" in context.entries else "catalog"
    codes = context.plan_if_present(stage, "left_out")
    return [] if codes is None else sorted(facts_of(context.entries[stage], Notes).left_out), codes
