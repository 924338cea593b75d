"""Where a source row went, and if nowhere, why."""

from collections.abc import Iterator

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.wording import counted, listed
from batchloom.reading.version import Part, Version, explained, tiles
from batchloom.storage.cache import is_spooled, shown_path


def whereabouts(version: Version, row: int) -> list[str]:
    with explained(version.store, version.name):
        return [_origin(version, row), *(list(_places(version, row)) or _reasons(version, row))]


def _origin(version: Version, row: int) -> str:
    first = 0
    for source in version.facts["sources"]:
        if row < first + source["rows"]:
            place = row if is_spooled(source["path"]) else row - first
            return f"Row {row:,} is data row {place + 1:,} of {shown_path(source['path'])}."
        first += source["rows"]
    raise InputError(f"There is no row {row:,}.\nThe sources have {counted(first, 'row')}, which count from 0.")


def _places(version: Version, row: int) -> Iterator[str]:
    what = "the first target of example" if version.window else "example"
    for subset in version.facts["subsets"]:
        parts = version.parts(subset)
        for worker, part in enumerate(parts):
            if places := _positions(part, row):
                share = f", worker {worker}" * (len(parts) > 1)
                yield f"It is in {subset}{share}, as {what} {listed([f'{place:,}' for place in places])}."


def _positions(part: Part, row: int) -> list[int]:
    return [start + int(at) for start, rows in tiles(part.array("row")) for at in np.flatnonzero(rows == row)]


def _reasons(version: Version, row: int) -> list[str]:
    facts = version.facts
    for skipped in facts["skipped"]:
        if skipped["row"] == row:
            return [f"It was skipped as a bad row, in line {skipped['line']:,}: {skipped['reason']}."]
    told = {why: f"the {why} ({count:,} in all)" for why, count in facts["left_out"].items() if count}
    by_row = facts.get("left_out_by_row", [])
    if by_row and (code := version.group.array("left_out").read(row, row + 1)[0]):
        return [f"It was left out, among {told[by_row[code - 1]]}."]
    causes = " or ".join(told[why] for why in told if why not in (*by_row, "bad rows"))
    if version.window is None:
        return [f"It was left out, among {causes}." if causes else "It is in no subset."]
    merged = ", or [resample] has merged it with an earlier row" * ("resample" in facts["pipeline"])
    return [
        f"It is the first target of no window, as at the start of a run or between strides{merged}.",
        *[f"It may also be among {causes}."] * bool(causes),
    ]
