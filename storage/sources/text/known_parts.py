"""Parts that are known by their own content, so that a file which has grown is parsed only where it is new."""

import json
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, is_dataclass

import xxhash
from pydantic import BaseModel

from batchloom.core.columns.blocks import Block
from batchloom.storage.sources.reader import Part


@dataclass(frozen=True)
class KnownPart:
    blocks: Part
    fingerprint: str

    @classmethod
    def of(cls, blocks: Part, parser: object, content: Iterable[bytes]) -> "KnownPart":
        """The blocks must follow from `parser` and `content` alone, whatever else the file holds."""
        state = xxhash.xxh3_128(json.dumps(parser, default=_spelt_out).encode())
        for piece in content:
            state.update(piece)
        return cls(blocks, state.hexdigest())

    def __call__(self) -> Iterator[Block]:
        return self.blocks()


def _spelt_out(value: object) -> object:
    """All of a value's state. A pickle of the whole would differ between processes, by the order of its sets."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if is_dataclass(value) or isinstance(value, BaseModel):
        return [type(value).__qualname__, vars(value)]
    return pickle.dumps(value).hex()
