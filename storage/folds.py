"""A version's folds. Each is sealed as a version is, and the version's manifest lists all of it once more.

So whatever finds, checks, repairs or removes a version by its manifest does the same for its folds.
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from batchloom.core.errors import DamagedError
from batchloom.storage.groups import METADATA, Draft, Group, group_metadata, read_attributes

FOLDS = "folds"

_IN_A_FOLD = re.compile(rf"{FOLDS}/\d+(/|$)")


def fold_path(number: int) -> str:
    return f"{FOLDS}/{number}"


def is_in_a_fold(path: str) -> bool:
    return _IN_A_FOLD.match(path) is not None


def folds_of(version: Group) -> list[Group]:
    """The folds as the version's manifest has them, so that nothing is read."""
    paths = map(fold_path, range(version.facts.get(FOLDS, 0)))
    return [Group.of(version.folder / path, version.manifest["groups"][path]) for path in paths]


@dataclass
class DraftWithFolds(Draft):
    def __post_init__(self) -> None:
        self._groups[FOLDS] = {}

    def include(self, number: int) -> None:
        """List a fold that has been sealed in its place."""
        path = fold_path(number)
        fold = Group.open(self.folder / path)
        for name in fold.manifest["arrays"]:
            array = fold.array(name)
            self.array(f"{path}/{name}", array.shape, array.dtype, array.codec, array.chunk_rows)
        self._groups |= {f"{path}/{name}": attributes for name, attributes in fold.manifest["groups"].items()}
        self._groups[path] = read_attributes(fold.folder)


def restore_attributes(version: Draft, number: int) -> None:
    """A fold that was written again keeps the attributes that its version was sealed with, if it was."""
    with suppress(DamagedError):
        attributes = Group.open(version.folder).manifest["groups"][fold_path(number)]
        (version.folder / fold_path(number)).replace_durably(METADATA, group_metadata(attributes))
