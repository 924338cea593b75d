"""Data that comes as train/ and test/, or train.csv and test.csv. Read as one, its test rows would be trained on."""

import re

from batchloom.core.settings import Source
from batchloom.storage.sources.matching import find_matches
from batchloom.storage.sources.reader import Match
from batchloom.storage.sources.search_doubts import divided

_ANSWERS = re.compile(r"(?i)(?<![a-z])(y|labels?|targets?|submissions?)(?![a-z])")


def subsets_in(source: Source) -> tuple[dict[str, list[str]], list[str]]:
    """The paths of each subset, where there is train and at least one other, and the files that are in none."""
    matches = [
        Match(match.location, root=match.root or path.rpartition("/")[0])
        for path in source.path
        for match in find_matches(path, (), source)
    ]
    found = divided(match for match in matches if not _ANSWERS.search(match.location.rpartition("/")[2]))
    taken = tuple(f"{path}/" for paths in found.values() for path in paths)
    return found, [match.location for match in matches if found and not f"{match.location}/".startswith(taken)]
