"""A data set that comes divided, as train/ and test/ or as train.csv and test.csv."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from batchloom.core.doubts import Remark
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.sources.reader import Input, Match

_NAMED = re.compile(
    r"(?i:(?P<train>train(ing)?|trn)|(?P<validation>valid(ation)?|e?val|dev|holdout)|(?P<test>test(ing)?|tst))"
    r"(?i:_?(?:set|data))?(?![a-z])"
)


def divided(matches: Iterable[Match]) -> dict[str, list[str]]:
    """The folders or files of each subset, where a search has found some for train and for at least one other.

    The names must start alike, as seg_train and seg_test do, so that latest.csv beside train.csv is no test set.
    """
    by_start: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for root, location in ((match.root, match.location) for match in matches if match.root):
        for found in _NAMED.finditer(location, len(root)):
            start = location[location.rfind("/", 0, found.start()) + 1 : found.start()]
            path = location[: found.end()] + location[found.end() :].partition("/")[0]
            by_start[re.sub(r"\d", "", start.lower())][str(found.lastgroup)][path] = None
    subsets: defaultdict[str, list[str]] = defaultdict(list)
    for alike in by_start.values():
        for subset, paths in alike.items() if "train" in alike and len(alike) > 1 else ():
            subsets[subset] += paths
    return {subset: subsets[subset] for subset in ("train", "validation", "test") if subset in subsets}


def mixed_subsets(inputs: Sequence[Input]) -> Iterator[Remark]:
    """A doubt if the inputs of the source itself are divided, since its held-out rows would be trained on."""
    matches = (Match(location, root=input.root) for input in inputs for location in input.matches)
    if firsts := {subset: quoted(without_secrets(paths[0])) for subset, paths in divided(matches).items()}:
        train = firsts.pop("train")
        held_out = " and ".join(f"holdout.{subset} = {{ path = {path} }}" for subset, path in firsts.items())
        yield Remark(
            "mixed-subsets",
            f"source.path has {' and '.join(firsts.values())} beside {train}, and held-out rows would be trained on. "
            f"Give only the train files as source.path, and set {held_out}.",
        )
