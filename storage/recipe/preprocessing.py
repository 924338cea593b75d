"""A version's `[[preprocess]]` as a transform holds it: the entries and the joined tables, and never any code."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from batchloom.core.errors import InputError
from batchloom.core.wording import nearest, quoted
from batchloom.storage.groups import Facts

if TYPE_CHECKING:
    from batchloom.core.expressions.serving import EntryServer

Functions = Mapping[str, Callable[..., Any]]


@dataclass(frozen=True, repr=False)
class Preprocessing:
    saved: Facts
    """The version's attribute `preprocessing`."""
    joined: dict[str, bytes]
    """The joined tables as Arrow's IPC streams, by the position of their entries."""
    functions: Functions
    is_of_format_2: bool

    def __post_init__(self) -> None:
        called = [entry["call"] for entry in self.saved["entries"] if "call" in entry]
        for name in self.functions.keys() - set(called):
            fix = nearest(str(name), called) if called else "It calls none."
            raise InputError(f"The pipeline calls no function {quoted(name)}.\n{fix}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.saved, self.joined, self.functions, self.is_of_format_2)

    def with_tables(self, tables: Mapping[str, Any]) -> "Preprocessing":
        """A copy with fresher joined tables, which are given by the names of their files."""
        from batchloom.core.columns.frames import to_table

        names = {at: str(self.saved["entries"][int(at)]["join"]) for at in self.joined if at.isdigit()}
        joined = dict(self.joined)
        for name, frame in tables.items():
            if not (places := [at for at in names if names[at] == os.path.basename(name)]):
                fix = "Run the pipeline again." if self.is_of_format_2 else nearest(str(name), names.values())
                raise InputError(f"The inputs need no joined table {quoted(str(name))}.\n{fix}")
            joined |= {at: self.server.refreshed(int(at), to_table(frame), str(name)) for at in places}
        return replace(self, joined=joined)

    @property
    def without_functions(self) -> "Preprocessing":
        """A copy that asks for no functions, for a use that calls none."""
        return replace(self, functions={entry["call"]: id for entry in self.saved["entries"] if "call" in entry})

    @cached_property
    def server(self) -> "EntryServer":
        # Imported here since it brings in Arrow, which a training job does without.
        from batchloom.core.expressions.serving import EntryServer

        return EntryServer(self.saved, self.joined, self.functions, self.is_of_format_2)
