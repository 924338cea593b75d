"""Small pieces of the messages that users read."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence

# Control characters, the marks that reorder a line, and the halves of characters that undecodable file names hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    """A value as one line of text, with whatever a terminal would act on written as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def quoted(value: object) -> str:
    """A value as it would be typed in a pipeline file, with control characters escaped."""
    return json.dumps(value, ensure_ascii=False, default=str)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], most: int = 8) -> str:
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def either(names: Iterable[str]) -> str:
    return " or ".join(map(quoted, names))


def nearest(value: str, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid name, or else all of them."""
    by_folded = {name.casefold(): name for name in valid}
    typed = value.casefold()
    # A slip of the hand seldom changes the first letter: "zero" is another word, and not a misspelt "error".
    alike = [name for name in by_folded if name[:1] == typed[:1] or (typed and typed in name)]
    if close := difflib.get_close_matches(typed, by_folded, 1, 0.75) or difflib.get_close_matches(typed, alike, 1, 0.6):
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    return f"Choose from {listed([quoted(name) for name in by_folded.values()], most=20)}."


def byte_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
