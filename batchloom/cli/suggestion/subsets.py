"""Data that comes as train/ and test/, or train.csv and test.csv. Read as one, its test rows would be trained on."""

import re
from itertools import takewhile

from batchloom.core.settings import Source
from batchloom.storage.sources.matching import children, find_matches

_SUBSETS = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev|eval", "test": "test(ing)?"}
_ANSWERS = re.compile(r"y|labels?|targets?|submissions?")


def subsets_in(source: Source) -> tuple[dict[str, list[str]], list[str]]:
    """The paths of each subset, where there is train and at least one other, and the files that are in none."""
    named = {
        f"{path.rstrip('/')}/{name}": is_folder for path in source.path for name, is_folder in children(path).items()
    }
    folders = [path for path, is_folder in named.items() if is_folder]
    if found := _by_subset(folders):
        return found, []
    files = [match.location for path in source.path for match in find_matches(path, (), source)]
    found = _by_subset(files)
    taken = {path for paths in found.values() for path in paths}
    return found, [file for file in files if found and file not in taken]


def _by_subset(paths: list[str]) -> dict[str, list[str]]:
    """Only what lies below the folder of all the paths counts."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    start = sum(len(names[0]) + 1 for names in takewhile(lambda names: len(set(names)) == 1, levels))
    found: dict[str, list[str]] = {}
    for path in paths:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path[start:])]
        subsets = [
            subset
            for subset, name in _SUBSETS.items()
            if any(re.fullmatch(f"(data)?({name})(set|data)?", word) for word in words)
        ]
        if len(subsets) == 1 and not any(map(_ANSWERS.fullmatch, words)):
            found.setdefault(subsets[0], []).append(path)
    return {subset: found[subset] for subset in _SUBSETS if subset in found} if {"train"} < found.keys() else {}
