"""Which parts of the pipeline file each case has, so that every pair of them comes up in a run."""

import os
from functools import cache
from itertools import combinations

from tests.random_pipelines.case import Dice

CASES = int(os.environ.get("CASES", "40"))

# How often each is drawn.
TOPICS = {
    "sparse": 0.1,
    "window": 0.45,
    "events": 0.2,
    "coded": 0.15,
    "query": 0.15,
    "unpivot": 0.08,
    "zone": 0.25,
    "grid": 0.3,
    "types": 0.3,
    "repeats": 0.3,
    "bad rows": 0.12,
    "preprocess": 0.35,
    "as_of": 0.4,
    "history": 0.35,
    "label_delay": 0.2,
    "columns": 0.7,
    "range": 0.25,
    "resample": 0.2,
    "holdout": 0.7,
    "folds": 0.2,
    "split_by_label": 0.25,
    "shuffle": 0.4,
    "partition": 0.45,
    "balance": 0.3,
    "normalize": 0.6,
    "night": 0.4,
    "fit": 0.5,
    "compress": 0.3,
    "check": 0.3,
}
NEEDS = {"events": "window", "coded": "window", "as_of": "preprocess", "folds": "holdout", "fit": "night"}
_OF_TABLES = ("query", "unpivot", "zone", "grid", "types", "preprocess", "history", "label_delay", "columns", "range")
REFUSED = [
    *(("sparse", other) for other in ("window", "resample", *_OF_TABLES)),
    ("window", "compress"),
    ("events", "resample"),
    ("coded", "balance"),
    ("coded", "split_by_label"),
]


def with_needs(topics):
    return {*topics, *(NEEDS[each] for each in topics if each in NEEDS)}


def go_together(topics):
    topics = with_needs(topics)
    return not any(first in topics and second in topics for first, second in REFUSED)


@cache
def topics_of_all(seed, count):
    """Each case has two pairs that none before it had, while there are any."""
    dice, found = Dice(seed), []
    left = [pair for pair in combinations(TOPICS, 2) if go_together(pair)]
    for _ in range(count):
        topics = set(dice.choice(left) if left else ())
        others = [pair for pair in left if go_together({*topics, *pair})]
        found.append(_topics(dice, with_needs({*topics, *(dice.choice(others) if others else ())})))
        left = [pair for pair in left if not set(pair) <= found[-1]]
    return found


def _topics(dice, topics):
    for topic, share in TOPICS.items():
        if dice.chance(share) and go_together({*topics, topic}) and NEEDS.get(topic, topic) in {*topics, topic}:
            topics.add(topic)
    if "resample" in topics and not topics & {"window", "history"}:
        topics.add("window" if go_together({*topics, "window"}) and dice.chance(0.7) else "history")
    return topics
