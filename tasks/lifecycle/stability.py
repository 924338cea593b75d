"""Whether an example may have changed its subset since the last version, which spoils a comparison of models."""

from batchloom.storage.cache.fingerprints import content_hash
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Facts

_DECIDING = {
    "holdout": ("validation", "test", "by"),
    "window": ("length", "step", "horizon", "target_length", "stride", "max_gap", "sort"),
    "source": ("label", "target", "time", "series", "missing", "on_missing", "header", "skip_rows"),
}
_DECIDING_WHERE_ROWS_ARE_LEFT_OUT = ("features", "ignore", "categorical")


def moved_examples_warning(previous: Facts, current: Facts, inputs: list[ParsedInput], by: str) -> str | None:
    before, now = previous["pipeline"], current["pipeline"]
    if not (_divides(before) and _divides(now)):
        return None
    changed = [
        f"{table}.{key}"
        for table, keys in _DECIDING.items()
        for key in keys
        if _setting(before, table, key, by) != _setting(now, table, key, by)
    ]
    if any(map(_lost_rows_to_features, (previous, current))):
        columns = _DECIDING_WHERE_ROWS_ARE_LEFT_OUT
        changed += [f"source.{key}" for key in columns if before["source"].get(key) != now["source"].get(key)]
    if by != "time" and before["seed"] != now["seed"]:
        changed.append("the seed")
    if not changed and _only_appended(previous["sources"], inputs):
        return None
    cause = f"{changed[0]} changed" if changed else "the source changed other than by rows added at its end"
    return (
        f"Examples may have moved between train, validation and test since the last version, because {cause}. "
        "A model trained on that version may have seen this one's held-out examples."
    )


def _divides(pipeline: Facts) -> bool:
    holdout = pipeline.get("holdout", {})
    return any(cut and not isinstance(cut, dict) for cut in (holdout.get("validation"), holdout.get("test")))


def _lost_rows_to_features(version: Facts) -> bool:
    return bool(version["skipped"] or (version["missing"] and version["pipeline"]["source"]["on_missing"] == "drop"))


def _setting(pipeline: Facts, table: str, key: str, by: str) -> object:
    value = pipeline.get(table, {}).get(key, by if key == "by" else None)
    return "files" if isinstance(value, dict) else value


def _only_appended(sources: list[Facts], inputs: list[ParsedInput]) -> bool:
    *earlier, last = (source for source in sources if source["subset"] == "train")
    now = [parsed for parsed in inputs if parsed.subset == "train"]
    if len(now) <= len(earlier) or any(old["hash"] != new.hash for old, new in zip(earlier, now, strict=False)):
        return False
    grown = now[len(earlier)]
    return bool(last["hash"] == grown.hash or last["hash"] == content_hash(grown.input.files[0], last["bytes"]))
