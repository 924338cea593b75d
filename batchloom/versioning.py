"""Name a store's versions, choose its latest, and mend its root. Each change is one atomic write, safe beside runs."""

import os

from batchloom.core.errors import InputError
from batchloom.storage.fs import open_folder
from batchloom.storage.versions import Store
from batchloom.storage.versions import repair as repairing


def tag(store: str | os.PathLike[str], name: str, version: str | None = None, *, delete: bool = False) -> str:
    """Name a version, which is then never pruned. A tag works wherever a version does.

    Args:
        store: A path or URL.
        name: The tag. One that exists is moved.
        version: A version or another tag; by default the latest.
        delete: Remove the tag instead.

    Returns:
        The version that has the tag, or had it.
    """
    if delete and version is not None:
        raise InputError("A tag is deleted by its name alone.\nLeave out the version.")
    opened = Store(open_folder(store))
    return opened.untag(name) if delete else opened.tag(name, version)


def rollback(store: str | os.PathLike[str], to: str | None = None, *, release: bool = False) -> str:
    """Make an earlier version the latest, and hold it there. Runs go on publishing beside it.

    Args:
        store: A path or URL.
        to: A version or a tag; by default the version before the latest.
        release: End the hold instead, so that the newest version becomes the latest.

    Returns:
        The version that is now the latest.
    """
    if release and to is not None:
        raise InputError("Releasing a hold makes the newest version the latest.\nLeave out the version.")
    opened = Store(open_folder(store))
    return opened.release() if release else opened.hold(to)


def repair(store: str | os.PathLike[str]) -> repairing.Repair:
    """Rebuild a store's root from its whole versions. Nothing is removed, and a sound root is left as it is."""
    return repairing.repair(open_folder(store))
