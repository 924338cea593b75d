"""Refuse to publish data that is outside the bounds of `[check]`."""

import time

from batchloom.core.errors import CheckError
from batchloom.core.settings.derived import bounds_of
from batchloom.tasks.compare.baseline import Baseline
from batchloom.tasks.compare.new_rows import NewRows
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES
from batchloom.tasks.facts import Checked
from batchloom.tasks.stage import Gate
from batchloom.tasks.stages.check import rules


def check(context: Context, is_published: bool) -> Checked:
    """Data that is published already can only have grown old."""
    bounds = bounds_of(context.pipeline)
    assert bounds is not None
    rules.refuse_unknown_columns(context, bounds)
    findings = list(rules.age(context, bounds, time.time()))
    checked = Checked(findings)
    if not is_published:
        new = NewRows(context, baseline := Baseline.of(context))
        findings = [finding for rule in rules.OF_NEW_DATA for finding in rule(new, bounds)] + findings
        checked = Checked(findings, baseline.name, new.summary()) if baseline else Checked(findings)
    if failed := "".join(f"  {each.bound}: {each.found}\n" for each in findings if not each.passed):
        fix = "Mend the data or the bound, or accept the data once with `batchloom run --no-check`."
        raise CheckError(f"The data fails [check], so nothing was published.\n{failed}{fix}", tuple(findings))
    return checked


STAGE = Gate(
    name="check",
    judge=check,
    guards="write",
    reads=("resample", *EXAMPLES, "encode"),
    wanted=bounds_of,
    needs=lambda estimate, pipeline: None,
)
