"""The vocabularies of a version's columns with `encode = "codes"`, and how two versions' differ."""

from typing import Any

from batchloom.core.change import Numbering
from batchloom.core.transforms.encoding import FIRST_CODE
from batchloom.storage.groups import Group
from batchloom.storage.texts import read_texts


def differing_codes(a: Group, b: Group) -> dict[str, Numbering]:
    """How the codes have changed, for each column that has codes in both versions and not the same."""
    old, new = _coded_columns(a), _coded_columns(b)
    differing = {}
    for column in (column for column in new if column in old):
        before, now = _values(a, column), _values(b, column)
        if not before.equals(now):
            differing[column] = Numbering.of(before.to_pylist(), now.to_pylist(), FIRST_CODE["codes"])
    return differing


def _coded_columns(version: Group) -> list[str]:
    names = version.facts.get("text_columns", ())
    return [name for name in names if version.facts["input"]["rules"][name]["encode"] == "codes"]


def _values(version: Group, column: str) -> Any:
    return read_texts(version, f"vocabularies/{version.facts['text_columns'][column]['number']}")
