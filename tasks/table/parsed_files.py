"""What `ingest` has left in the cache."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from batchloom.core.columns.blocks import Layout
from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.storage.cache import Cache
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.tasks.context import Setup
from batchloom.tasks.facts import as_json, facts_of
from batchloom.tasks.source.survey import SCAN, Surveyed


@dataclass(frozen=True)
class _ScanFacts:
    layout: Layout
    parts: int


@dataclass(frozen=True)
class _BundleFacts:
    layouts: tuple[Layout, ...]


def find_parsed(setup: Setup) -> list[ParsedInput | None]:
    """Each input's cache entry, if all of it is there."""
    cache, bundles = setup.cache, bundles_of(setup.surveyed)
    groups = cache.folder.overlapping(lambda files: Group.find(bundle_folder(cache, files)), bundles.values())
    found = {key: group for key, group in zip(bundles, groups, strict=True) if group}
    alone = [each for each in setup.surveyed if not each.bundle]
    single = iter(cache.folder.overlapping(lambda each: find_in(each.entry(cache), each), alone))
    bundled = in_bundles(found, [each for each in setup.surveyed if each.bundle in found])
    return [next(bundled) if each.bundle in found else None if each.bundle else next(single) for each in setup.surveyed]


def bundles_of(surveyed: list[Surveyed]) -> dict[str, list[Surveyed]]:
    """The files of each bundle, by its key. A bundle that comes twice is listed once."""
    bundles: dict[str, dict[int, Surveyed]] = {}
    for each in surveyed:
        if each.bundle:
            bundles.setdefault(each.bundle, {}).setdefault(each.place, each)
    return {key: list(files.values()) for key, files in bundles.items()}


def bundle_folder(cache: Cache, files: list[Surveyed]) -> Folder:
    """The folder of a bundle, which is the only part of its cache entry."""
    return files[0].entry(cache) / 0


def in_bundles(groups: dict[str, Group], files: list[Surveyed]) -> Iterator[ParsedInput]:
    layouts = {key: facts_of(group, _BundleFacts).layouts for key, group in groups.items()}
    members = bundles_of(files)
    for each in files:
        key = str(each.bundle)
        places = groups[key].facts["files"]
        layout, start, stop, rows = places[each.place]
        sharers, at = [], rows
        for place in range(each.place + 1, len(places)) if rows and start < stop else ():
            if places[place][1] < places[place][2] or not places[place][3]:
                break
            sharers.append((at, members[key][place].found.input.name))
            at += places[place][3]
        parsed = _parsed(each, layouts[key][layout], [groups[key]])
        yield replace(parsed, numbers=range(start, stop), shared_rows=rows, sharers=tuple(sharers))


def find_in(folder: Folder, surveyed: Surveyed) -> ParsedInput | None:
    if not (scan := Group.find(folder / SCAN)):
        return None
    scanned = facts_of(scan, _ScanFacts)
    parts = folder.overlapping(Group.find, [folder / number for number in range(scanned.parts)])
    return None if None in parts else _parsed(surveyed, scanned.layout, [part for part in parts if part])


def finish_in(folder: Folder, surveyed: Surveyed, layout: Layout, parts: list[Group]) -> ParsedInput:
    """Seal the entry of a file whose parts are all in the folder, under their numbers."""
    with (folder / SCAN).locked():
        Draft(folder / SCAN).seal(as_json(_ScanFacts(layout, len(parts))))
    return _parsed(surveyed, layout, parts)


def remarks_of(parsed: ParsedInput) -> list[Remark]:
    found = dict.fromkeys(Remark(*remark) for block in parsed.blocks for remark in block.facts["remarks"])
    return [remark.after(parsed.input.name) for remark in found]


def too_many_skipped(file: str, blocks: list[Facts]) -> InputError:
    row = next(row for block in blocks for row in block["skipped"])
    return InputError(
        f"More than {MAX_SKIPPED_ROWS:,} rows cannot be read, which is the most that may be skipped. One is {file}, "
        f"line {row['line']:,}: {row['reason']}\nMend the cause, or add a marker to source.missing."
    )


def _parsed(surveyed: Surveyed, layout: Layout, parts: list[Group]) -> ParsedInput:
    return ParsedInput(surveyed.found.input, surveyed.found.subset, surveyed.hash, layout, tuple(parts))
