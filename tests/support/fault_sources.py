"""The faults that strike what a run reads: a source file or a joined table is saved again under it."""

import os
import re
from functools import partial
from pathlib import Path

from tests.support.fault_kinds import ANYWHERE, Kind, Trial, WrongError
from tests.support.fault_site import TONIGHT, Night
from tests.support.fault_workloads import JOINED, workload


def rewritten(trial: Trial, is_joined: bool) -> bool:
    """The run must publish the values of the old file or of the new one, and so must the next run, of the other.

    Sometimes the old file is put back a little later, so that it has the same content before and after it is parsed.
    """
    site, chance = trial.site, trial.random
    name = JOINED if is_joined else workload(site.workload).last_file(TONIGHT.number)
    old, new = TONIGHT, Night(TONIGHT.number, name)
    is_put_back = not trial.on_s3 and chance.random() < 0.4
    if trial.on_s3 or chance.random() < 0.25:
        victim, is_put_back = trial.halted_run(within=0.5), False
    else:
        victim = trial.halted_among(f"/source/{re.escape(name)}", again_after=chance.choice([1, 1, 2, 3]) * is_put_back)
    if not victim:
        return False
    try:
        _save(trial, name, rewritten=True)
        trial.go_on(victim)
        if is_put_back and victim.halts():
            _save(trial, name, rewritten=False)
            trial.go_on(victim)
        version = trial.succeeds(victim).detail.version
        first, second = (old, new) if version == site.version_after(old) else (new, old)
        if version != site.version_after(first) or site.fault_in(version):
            raise WrongError(f"version {version} has the values of neither the old {name} nor the new one")
        # Whatever the first run has left in the cache must be true of the content that it is filed under.
        if site.source.read(name) != site.file(name, rewritten=second is new):
            _save(trial, name, rewritten=second is new)
        trial.succeeds(trial.start())
        trial.outcomes = [(first, second)]
    finally:
        site.source.write(name, site.file(name, rewritten=False))
    return True


def _save(trial: Trial, name: str, rewritten: bool) -> None:
    """By a rename, or in place. As `cp -p` and rsync do, it may give the file its old time."""
    source, content = trial.site.source, trial.site.file(name, rewritten)
    if trial.on_s3:
        source.write(name, content)
        return
    path = Path(source.location, name)
    before = path.stat()
    if trial.random.random() < 0.5:
        path.write_bytes(content)
    else:
        trial.site.folder.write("saving", content)
        os.replace(Path(trial.site.folder.location, "saving"), path)
    if trial.random.random() < 0.5:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


OF_SOURCES = {
    "source rewritten": Kind(partial(rewritten, is_joined=False), ANYWHERE * 2),
    "joined table rewritten": Kind(partial(rewritten, is_joined=True), ANYWHERE, ("preprocessed", "history")),
}
