"""Publish a written version, and say how it differs from the one before."""

from contextlib import suppress
from functools import partial

from batchloom.core.change import LEAST_SHIFT, Change
from batchloom.core.errors import DamagedError
from batchloom.storage.groups import Group
from batchloom.storage.versions import Store
from batchloom.tasks.compare import drift
from batchloom.tasks.compare.baseline import Baseline
from batchloom.tasks.compare.drift import moved_examples_warning, renumbering_warning
from batchloom.tasks.context import Context
from batchloom.tasks.engine.events import StageReport


def publish(
    context: Context, name: str, version: Group, reports: list[StageReport], now: float, after: str | None
) -> Change | None:
    """`after`: the newest version when the run began."""
    change = None
    if baseline := Baseline.of(context):
        # A damaged last version must not stand in the way of a sound one.
        with suppress(DamagedError):
            if warning := moved_examples_warning(context, baseline, version):
                context.remark("moved-examples", warning)
            if warning := renumbering_warning(context.pipeline, baseline.version, version):
                context.remark("renumbered", warning)
            change = drift.compare(context, baseline.version, version)
    stages = [{"name": report.name, "state": report.state, "seconds": report.seconds} for report in reports]
    context.store.publish(
        name, now, {"stages": stages, "change": change and change.lines(LEAST_SHIFT)}, partial(_follows, after)
    )
    return change


class OvertakenError(Exception):
    """Another run has published since this one began. This one's data may be older, and its new codes are taken."""


def _follows(expected: str | None, newest: str | None) -> None:
    if newest != expected:
        raise OvertakenError


def hold_warnings(store: Store, version: str) -> list[str]:
    """In every run, so that a hold is not forgotten."""
    if (held := store.held()) in (None, version):
        return []
    return [
        f"Version {version} is published beside {held}, which a rollback holds as the latest. "
        f"`batchloom rollback {store.folder} --release` ends the hold."
    ]
