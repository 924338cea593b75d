"""What is left of a pruned version: its attributes and the arrays of its transform, since a model may still need it."""

from contextlib import suppress

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import steps
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Draft, Group, group_metadata
from batchloom.storage.removal import remove_groups, remove_where
from batchloom.storage.versions.root import is_version

PRUNED = "pruned"

_OF_A_TRANSFORM = ("normalizer/", "vocabularies/", "series/", "joined/")  # all that `Recipe.of` reads


def remove_all_but_the_transform(store: Folder, version: str) -> int:
    """Gives the bytes freed."""
    # The examples go first, which makes room on a full disk.
    freed = remove_groups(store / version, sparing=(METADATA, *_OF_A_TRANSFORM))
    # An unfinished or damaged version has no transform to keep, and a `clean` may be removing all that are kept.
    with suppress(DamagedError, FileNotFoundError):
        if not Group.find(store / PRUNED / version):
            _copy_transform(Group.open(store / version), store / PRUNED, version)
    return freed + remove_groups(store / version)


def _copy_transform(version: Group, pruned: Folder, name: str) -> None:
    pruned.write(METADATA, group_metadata({}))
    draft = Draft(pruned / name, durable=True, twin=version.folder)
    for path in (path for path in version.manifest["arrays"] if path.startswith(_OF_A_TRANSFORM)):
        array = version.array(path)
        copy = draft.array(path, array.shape, array.dtype, array.codec, array.chunk_rows)
        for start, stop in steps(len(array), array.chunk_rows):
            copy.write(array.read(start, stop), start)
    with draft.folder.locked():  # which also makes the folder, where there is no array
        draft.seal(version.facts | {"sources": version.facts["sources"][:1], "skipped": []})  # these may be long


def remove_transforms(store: Folder) -> tuple[int, int]:
    """Of all pruned versions. Gives how many they were, and the bytes freed."""
    pruned = store / PRUNED
    versions = list(filter(is_version, pruned.children()))
    freed = sum(remove_groups(pruned / version) for version in versions)
    if pruned.children() == [METADATA]:
        freed += remove_where(pruned, METADATA.__eq__)
    return len(versions), freed
