"""Publish a written version, and say how it differs from the one before."""

from contextlib import suppress

from batchloom.core.change import Change
from batchloom.core.errors import DamagedError
from batchloom.storage.groups import Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Context
from batchloom.tasks.events import StageReport
from batchloom.tasks.lifecycle import drift
from batchloom.tasks.lifecycle.renumbering import renumbering_warning
from batchloom.tasks.lifecycle.stability import moved_examples_warning


def publish(context: Context, name: str, version: Group, reports: list[StageReport], now: float) -> Change | None:
    store, change = context.store, None
    if store.latest() is not None:
        # A damaged last version must not stand in the way of a sound one.
        with suppress(DamagedError):
            previous = store.open(store.newest())
            if warning := moved_examples_warning(context, previous, version):
                context.remark("moved-examples", warning)
            if warning := renumbering_warning(context.pipeline, previous, version):
                context.remark("renumbered", warning)
            change = drift.compare(context, previous, version)
    stages = [{"name": report.name, "state": report.state, "seconds": report.seconds} for report in reports]
    store.publish(name, now, {"stages": stages, "change": change and change.lines()})
    return change


def hold_warnings(store: Store, version: str) -> list[str]:
    """In every run, so that a hold is not forgotten."""
    if (held := store.held()) in (None, version):
        return []
    return [
        f"Version {version} is published beside {held}, which a rollback holds as the latest. "
        f"`batchloom rollback {store.folder} --release` ends the hold."
    ]
