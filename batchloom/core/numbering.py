"""How two versions number their classes, their columns or a column's values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from batchloom.core.wording import listed, quoted


@dataclass(frozen=True)
class Numbering:
    """How a list of names differs, where a model knows each name by its number."""

    new: list[str]
    lost: list[str]
    moved: dict[str, list[int]]
    """Each moved name's number in the first version, and in the second."""

    @classmethod
    def of(cls, a: Sequence[str] | None, b: Sequence[str] | None, first: int = 0) -> "Numbering":
        old, new = ({name: number for number, name in enumerate(names or (), first)} for names in (a, b))
        return cls(
            [name for name in new if name not in old],
            [name for name in old if name not in new],
            {name: [number, new[name]] for name, number in old.items() if new.get(name, number) != number},
        )

    def __bool__(self) -> bool:
        return bool(self.new or self.lost or self.moved)

    def moves(self) -> list[str]:
        return [f"{quoted(name)} {a} to {b}" for name, (a, b) in self.moved.items()]

    def lines(self) -> Iterator[str]:
        told = {"new": list(map(quoted, self.new)), "lost": list(map(quoted, self.lost)), "moved": self.moves()}
        return (f"{how}: {listed(texts)}" for how, texts in told.items() if texts)
