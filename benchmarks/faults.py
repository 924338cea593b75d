"""A seeded campaign of faults: `python -m benchmarks.faults`. The seed picks each fault and its moment."""

import argparse
import itertools
import math
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Collection
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path

from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.runner import Runner, run_untracked
from tests.support.fault_kinds import OF_RUNS, Kind, LostError, Trial, WrongError
from tests.support.fault_site import SEEDS, SIZES, WORKLOADS, Site, content_of, write_source
from tests.support.fault_versions import OF_VERSIONS
from tests.support.fault_victim import HungError
from tests.support.loopback import BUCKET, DaskCluster, s3_environment
from tests.support.s3_proxy import S3Proxy, proxied_s3

KINDS = OF_RUNS | OF_VERSIONS
VENUES = ("threads", "cluster", "threads on S3", "cluster on S3")

_MOST_MISSES = 20
_FAILURES = {LostError: "lost", WrongError: "wrong", HungError: "hung"}


class Campaign:
    def __init__(self, folder: Path, proxy: S3Proxy, cluster: DaskCluster | None, workloads: list[str]) -> None:
        self.sites: dict[tuple[str, str], Site] = {}
        self._folder, self._proxy, self._cluster, self._workloads = folder, proxy, cluster, workloads
        self._undisturbed = cache(self._reference)
        self._struck = "", ""

    def run(self, faults: list[tuple[str, str]], seed: int, first: int = 1, minutes: float = math.inf) -> Counter[str]:
        """Strike with each kind at its venue, print what came of it, and count the outcomes."""
        outcomes: Counter[str] = Counter()
        deadline = time.monotonic() + 60 * minutes
        for number, (name, venue) in enumerate(faults[first - 1 :], first - 1):
            if time.monotonic() > deadline:
                break
            began, outcome, cause = time.monotonic(), "survived", ""
            try:
                self._strike(KINDS[name], venue, random.Random(f"{seed} {number}"))
            except (LostError, WrongError, HungError) as error:
                outcome, cause = _FAILURES[type(error)], f": {error}"
                # Or the next faults would be blamed for what this one has left.
                if site := self.sites.pop(self._struck, None):
                    cause = f" ({site.name}){cause}"
                    site.folder.remove()
            outcomes[outcome] += 1
            print(
                f"{number + 1:4}  {name:23} {venue:14} {time.monotonic() - began:5.1f} s  {outcome}{cause}", flush=True
            )
        return outcomes

    def _strike(self, kind: Kind, venue: str, chance: random.Random) -> None:
        """One fault. A trial in which it misses is checked all the same, and does not count."""
        for _ in range(_MOST_MISSES):
            # Only local files are bundled.
            workloads = [each for each in self._workloads if each != "small_files" or "S3" not in venue]
            self._struck = venue, chance.choice(kind.workloads or workloads or ["dense"])
            site = self._site(*self._struck)
            seeds = site.unpublished_seeds()
            trial = Trial(site, chance, self._proxy, self._cluster, chance.sample(seeds, len(seeds)))
            site.cache.remove()
            with site.being_read() if kind.spares_readers else nullcontext():
                try:
                    struck = kind.strike(trial)
                finally:
                    trial.release()
                _check_the_aftermath(trial)
            if site.misreadings:
                raise WrongError(f"a reader met this: {site.misreadings.pop()}")
            if struck:
                return
        raise RuntimeError(f"The fault missed {_MOST_MISSES} times in a row.")

    def _reference(self, workload: str) -> tuple[dict[int, str], dict[str, str]]:
        folder = open_folder(self._folder / "reference" / workload)
        site = Site("reference", folder, write_source(workload, folder / "source"), {}, {})
        for seed in (0, *SEEDS):
            version = run_untracked(Runner(load_pipeline(site.tables(seed)), sizes=SIZES)).version
            site.versions[seed], site.contents[version] = version, content_of(site.store.open())
        return {seed: site.versions[seed] for seed in SEEDS}, site.contents

    def _site(self, venue: str, workload: str) -> Site:
        """With a published version, from a run that also shows how many moments a run has."""
        if (venue, workload) not in self.sites:
            folder = (
                open_folder(f"s3://{BUCKET}" if "S3" in venue else self._folder) / venue.replace(" ", "-") / workload
            )
            tables = write_source(workload, folder / "source")
            scheduler = self._cluster.address if "cluster" in venue else None
            site = Site(f"{workload}, {venue}", folder, tables, *self._undisturbed(workload), scheduler)
            trial = Trial(site, random.Random(), self._proxy, self._cluster, [0])
            self._proxy.requests.clear()
            site.paths = trial.succeeds(trial.start(0)).paths
            site.operations = len(site.paths) + len(self._proxy.requests)
            self.sites[venue, workload] = site
        return self.sites[venue, workload]


def _check_the_aftermath(trial: Trial) -> None:
    site, seed = trial.site, trial.seeds[0]
    if trial.interrupted:
        if (latest := site.store.latest()) is None or (fault := site.fault_in(latest)):
            raise LostError(f"the published version is not whole: {latest and fault}")
        finished = site.finished_blocks(seed)
        reused: Counter[str] = Counter()
        for stage in trial.succeeds(trial.start(seed)).detail.stages:
            reused[stage.name.partition("[")[0]] += stage.blocks_reused
        if any(reused[stage] < count for stage, count in finished.items()):
            raise WrongError(f"the next run found {finished} blocks finished, and reused {reused}")
    if site.versions[seed] not in site.published():
        raise LostError("the run's version is not published")
    # Pruning one version must not harm another that shares its chunks.
    for fault in filter(None, map(site.fault_in, site.published())):
        raise WrongError(fault)


def schedule(faults: int | None, kinds: list[str], venues: Collection[str] = VENUES) -> list[tuple[str, str]]:
    """The kinds take turns, each going through its venues. After all of them, it starts again."""
    turns = itertools.zip_longest(*([(name, venue) for venue in KINDS[name].venues] for name in kinds))
    whole = [fault for turn in turns for fault in turn if fault and fault[1] in venues]
    return list(itertools.islice(itertools.cycle(whole), faults or len(whole)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, help="how many; by default one whole campaign")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=KINDS, help="only this kind; may be repeated")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="only this one; may be repeated")
    parser.add_argument("--venue", action="append", choices=VENUES, help="only this one; may be repeated")
    parser.add_argument("--first", type=int, default=1, help="the number of the fault to go on with")
    parser.add_argument("--minutes", type=float, default=math.inf, help="start no fault after so long")
    parser.add_argument("--weed", help="the SeaweedFS program, to use in place of moto")
    options = parser.parse_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchloom-faults-"))).resolve()
        proxy = stack.enter_context(proxied_s3(folder, options.weed))
        os.environ.update(s3_environment(proxy.port, "observer"))
        faults = schedule(options.faults, options.kind or list(KINDS), options.venue or VENUES)
        cluster = None
        if any("cluster" in venue for _, venue in faults):
            cluster = stack.enter_context(DaskCluster(folder, s3_environment(proxy.port, "worker")))
        campaign = Campaign(folder, proxy, cluster, options.workload or list(WORKLOADS))
        outcomes = campaign.run(faults, options.seed, options.first, options.minutes)
        readings = sum(site.readings for site in campaign.sites.values())

    counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in _FAILURES.values())
    print(f"{outcomes.total()} faults: {counts}. A reader read the latest version {readings:,} times meanwhile.")
    return int(outcomes["survived"] < outcomes.total())


if __name__ == "__main__":
    sys.exit(main())
