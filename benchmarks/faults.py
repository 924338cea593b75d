"""A seeded campaign of faults: `python -m benchmarks.faults`. The seed picks each fault and its moment."""

import argparse
import itertools
import math
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

from batchloom.storage.fs import open_folder
from tests.support.fault_kinds import OF_RUNS, Kind, LostError, Trial, WrongError
from tests.support.fault_readers import OF_READERS
from tests.support.fault_site import PAST, TONIGHT, Site, Undisturbed, objects_in
from tests.support.fault_sources import OF_SOURCES
from tests.support.fault_versions import OF_VERSIONS
from tests.support.fault_victim import HungError
from tests.support.fault_workloads import WORKLOADS, workload
from tests.support.loopback import BUCKET, DaskCluster, s3_environment
from tests.support.s3_proxy import S3Proxy, proxied_s3

KINDS = OF_RUNS | OF_VERSIONS | OF_SOURCES | OF_READERS
VENUES = ("threads", "cluster", "threads on S3", "cluster on S3")

_MOST_MISSES = 20
_FAILURES = {LostError: "lost", WrongError: "wrong", HungError: "hung"}
# Each site costs one run more, which takes seconds on a server, and on S3 each object costs a request.
_ON_A_CLUSTER, _ON_S3 = ("dense", "history", "ids"), ("exports", "preprocessed")


class Campaign:
    def __init__(self, folder: Path, proxy: S3Proxy | None, cluster: DaskCluster | None, workloads: list[str]) -> None:
        self.readings = 0
        self._folder, self._proxy, self._cluster, self._workloads = folder, proxy, cluster, workloads
        self._undisturbed = {name: Undisturbed(open_folder(folder / "undisturbed" / name), name) for name in WORKLOADS}
        self._sites: dict[str, Site] = {}
        self._turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def run(
        self, faults: list[tuple[str, str]], seed: int, first: int = 1, minutes: float = math.inf, jobs: int = 1
    ) -> Counter[str]:
        """Strike with each kind at its venue, print what came of it, and count the outcomes."""
        deadline = time.monotonic() + 60 * minutes

        def strike(numbers: list[int]) -> list[str]:
            return [self._outcome(at, *faults[at - 1], seed) for at in numbers if time.monotonic() < deadline]

        numbers = range(first, len(faults) + 1)
        # The servers take one fault at a time.
        on_servers = [at for at in numbers if faults[at - 1][1] != "threads"]
        with ThreadPoolExecutor(jobs) as threads:
            lanes = [on_servers, *([at] for at in numbers if at not in on_servers)]
            return Counter(itertools.chain(*threads.map(strike, lanes)))

    def _outcome(self, number: int, kind: str, venue: str, seed: int) -> str:
        chance, began, outcome, cause = random.Random(f"{seed} {number}"), time.monotonic(), "survived", ""
        for _ in range(_MOST_MISSES):
            name = chance.choice(self._workloads_for(KINDS[kind], venue))
            # A night can start from the last one's cache, or from the store alone.
            is_warm = venue == "threads" and bool(workload(name).nights) and chance.random() < 0.5
            place = f"{name}{', warm' * is_warm}"
            try:
                with self._turns[f"{venue} {place}"]:
                    if self._strike(KINDS[kind], self._site(venue, name, is_warm), chance):
                        break
            except (LostError, WrongError, HungError) as error:
                outcome, cause = _FAILURES[type(error)], f": {error}"
                break
        else:
            outcome = "missed"
        seconds = time.monotonic() - began
        print(f"{number:4}  {kind:23} {venue:14} {place:14} {seconds:5.1f} s  {outcome}{cause}\n", end="", flush=True)
        return outcome

    def _workloads_for(self, kind: Kind, venue: str) -> list[str]:
        fitting = kind.workloads or WORKLOADS
        chosen = [name for name in fitting if name in self._workloads] or list(fitting)
        cheap = _ON_S3 if "S3" in venue else _ON_A_CLUSTER if venue == "cluster" else ()
        return [name for name in chosen if name in cheap] or chosen

    def _strike(self, kind: Kind, site: Site, chance: random.Random) -> bool:
        """A trial in which the fault misses is checked all the same, and does not count."""
        site.reset()
        trial = Trial(site, chance, self._proxy, self._cluster)
        with site.being_read() if kind.spares_readers else nullcontext():
            try:
                struck = kind.strike(trial)
            finally:
                trial.release()
            _check_the_aftermath(trial)
        self.readings += len(site.readings)
        for version, content in site.misreadings():
            raise WrongError(f"a reader met this in version {version}: {content}")
        return struck

    def _site(self, venue: str, name: str, is_warm: bool) -> Site:
        """It is made by a run that shows how many moments tonight's has."""
        path = f"{venue.replace(' ', '-')}/{name}{'-warm' * is_warm}"
        if path not in self._sites:
            folder = open_folder(f"s3://{BUCKET}" if "S3" in venue else self._folder) / path
            site = Site(folder, name, self._undisturbed[name], self._cluster.address if "cluster" in venue else None)
            trial = Trial(site, random.Random(), self._proxy, self._cluster)
            site.reset()
            if is_warm:
                trial.succeeds(trial.start(PAST[-1]))
                site.last_nights_cache = objects_in(site.cache)
            requests = self._proxy.requests if trial.on_s3 else []
            requests.clear()
            site.paths = trial.succeeds(trial.start()).paths
            site.operations = len(site.paths) + len(requests)
            site.tonights_cache = objects_in(site.cache)
            self._sites[path] = site
        return self._sites[path]


def _check_the_aftermath(trial: Trial) -> None:
    site = trial.site
    if trial.interrupted:
        if (latest := site.store.latest()) is None:
            raise LostError("the store has no latest version")
        parsed, moved = site.parsed_blocks(), site.moved_chunks(site.version_after(TONIGHT))
        if fault := site.fault_in(latest):
            raise LostError(f"the published version is not whole: {fault}")
        reused: Counter[str] = Counter()
        for stage in trial.succeeds(trial.start()).detail.stages:
            reused[stage.name.partition("[")[0]] += stage.blocks_reused
        # What was parsed before the columns had their types is of no use, and has been removed.
        finished = {"ingest": sum(parsed[entry] for entry in site.parsed_blocks()), "write": moved}
        if any(reused[stage] < count for stage, count in finished.items()):
            raise WrongError(f"the next run found {finished} blocks finished, and reused {reused}")
    if site.store.newest() not in (expected := [site.version_after(*nights) for nights in trial.outcomes]):
        raise LostError(f"the store has {site.published()}, and undisturbed runs end with one of {expected}")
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
    parser.add_argument("--jobs", type=int, default=2 * (os.cpu_count() or 1), help="how many faults at a time")
    parser.add_argument("--weed", help="the SeaweedFS program, to use in place of moto")
    options = parser.parse_args()
    faults = schedule(options.faults, options.kind or list(KINDS), options.venue or VENUES)
    venues = {venue for _, venue in faults[options.first - 1 :]}

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="batchloom-faults-"))).resolve()
        proxy = cluster = None
        if any("S3" in venue for venue in venues):
            proxy = stack.enter_context(proxied_s3(folder, options.weed))
            os.environ.update(s3_environment(proxy.port, "observer"))
        if any("cluster" in venue for venue in venues):
            cluster = stack.enter_context(DaskCluster(folder, s3_environment(proxy.port, "worker") if proxy else {}))
        campaign = Campaign(folder, proxy, cluster, options.workload or list(WORKLOADS))
        outcomes = campaign.run(faults, options.seed, options.first, options.minutes, options.jobs)

    struck = outcomes.total() - outcomes["missed"]
    counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in _FAILURES.values())
    print(f"{struck} faults: {counts}. A reader read the latest version {campaign.readings:,} times meanwhile.")
    return int(outcomes["survived"] < outcomes.total())


if __name__ == "__main__":
    sys.exit(main())
