"""Sizes and durations as people write them."""

import re

_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    )
    for name in names.split()
}
_BYTES: dict[str, float] = {
    "b": 1,
    **{f"{prefix}{tail}": 1000**power for power, prefix in enumerate("kmgt", 1) for tail in ("", "b")},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def parse_duration(text: str) -> float:
    """The seconds in a duration such as "15m", or a `ValueError`."""
    return _parse(text, _SECONDS, 'a duration such as "90s", "15m", "24h" or "7d"')


def parse_size(text: str) -> int:
    """The bytes in a size such as "2GB", or a `ValueError`."""
    return int(_parse(text, _BYTES, 'a size such as "500MB" or "2GB"'))


def _parse(text: str, units: dict[str, float], wanted: str) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*", text.lower())
    if not match or match[2] not in units:
        raise ValueError(f"must be {wanted}")
    return float(match[1]) * units[match[2]]
