"""A user's function, carried as the text of its file: what runs is what was hashed, on whichever machine."""

import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from types import ModuleType
from typing import Any, cast

import xxhash

from batchloom.core.errors import EntryError
from batchloom.core.wording import nearest, quoted

Function = Callable[..., Any]

_LOADING = threading.RLock()


@dataclass(frozen=True)
class Code:
    file: str
    text: str
    package: str
    """The package that the file's relative imports start from."""
    function: str
    place: str
    """The entry, for messages."""
    imports: dict[str, str]
    """A hash or a version of each module that the file imports."""
    local_files: list[str]
    """The files of the imported modules that are not installed."""

    def load(self) -> Function:
        members = vars(self._module())
        if not callable(function := members.get(self.function)):
            defined = [name for name, member in members.items() if callable(member)]
            fix = nearest(self.function, defined) if defined else "Define it there."
            raise EntryError(f"{self.place}: {self.file} has no function {quoted(self.function)}.\n{fix}")
        return cast(Function, function)

    def _module(self) -> ModuleType:
        """Run the file once in a process, as a module with a name that no installed one has."""
        name = f"_batchloom_{xxhash.xxh3_64_hexdigest(repr((self.file, self.text, self.imports)).encode())}"
        name = f"{self.package}.{name}".lstrip(".")
        with _LOADING:
            # For tracebacks, also where the file is not on this machine.
            linecache.cache[self.file] = (len(self.text), None, self.text.splitlines(keepends=True), self.file)
            if name not in sys.modules:
                _forget_edited(self.local_files)
                module = sys.modules[name] = ModuleType(name)
                module.__file__, module.__package__ = self.file, self.package
                try:
                    exec(compile(self.text, self.file, "exec", dont_inherit=True), vars(module))
                except BaseException as error:
                    del sys.modules[name]
                    if isinstance(error, KeyboardInterrupt):
                        raise
                    raise EntryError(f"{self.place}: {self.file} cannot be loaded.\n{user_traceback(error)}") from None
            return sys.modules[name]


def _forget_edited(files: list[str]) -> None:
    """Make Python import edited files again. It keeps loaded modules, and its bytecode misses a quick edit."""
    import psutil

    changed = {os.path.realpath(file): os.path.getmtime(file) for file in files if os.path.exists(file)}
    for file, time in changed.items():
        with suppress(OSError):
            if os.path.getmtime(compiled := cache_from_source(file)) <= time:
                os.remove(compiled)
    if max(changed.values(), default=0) >= psutil.Process().create_time() - 1:
        for name, module in list(sys.modules.items()):
            if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in {*files, *changed}:
                del sys.modules[name]


def user_traceback(error: BaseException) -> str:
    """The traceback without the frame of ours that caught the error."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below)).rstrip()
