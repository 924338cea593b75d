"""Random tables of `[columns]` and random roles, with cells for them."""

import datetime

from hypothesis import strategies as st

FLAG = {"flag_missing": st.booleans()}
COUNTED = {"min_count": st.integers(1, 4), "max_size": st.integers(1, 5)}
SCALE = {"scale": st.sampled_from(["standard", "minmax", "maxabs", "robust", "quantile", "none"])}
PARTS = st.lists(st.sampled_from(["hour", "weekday", "month", "day-of-year"]), min_size=1, max_size=2, unique=True)
ROLES = st.fixed_dictionaries(
    {},
    optional={
        "carry": st.just("id"),
        "weight": st.sampled_from(["cost", "balanced"]),
        "classes": st.permutations(["0", "1", "2"]),
    },
)


def _ways(*more):
    return {"on_missing": st.sampled_from(["keep", "drop", "forward", *more])}


def _encoded(encode, optional, **required):
    return st.fixed_dictionaries({"encode": st.just(encode), **required}, optional=optional)


def _numbers(optional):
    applied = {"clip": st.just([0.5, 6]), "apply": st.sampled_from(["log", "log1p", "sqrt"])}
    clipped = {"clip": st.just([-1, 4])}
    return st.one_of(st.fixed_dictionaries(required, optional=optional) for required in (applied, clipped, {}))


def rules(numbers):
    encoded = {
        "user": _encoded("codes", COUNTED | _ways()),
        "url": _encoded("hash", _ways(), buckets=st.sampled_from([3, 1000])),
        "shop": _encoded("one-hot", COUNTED | FLAG | _ways("mean", 0)),
        "tags": _encoded("multi-hot", COUNTED, separator=st.just("|")),
        "paid": _encoded("calendar", FLAG | _ways("mean", 0), parts=PARTS),
    }
    plain = dict.fromkeys([*numbers[:2], "x*"][: len(numbers) + 1], _numbers(SCALE | FLAG | _ways("mean", "median", 2)))
    return st.fixed_dictionaries({}, optional=encoded | plain | {"target": _numbers(SCALE)})


def completed(rules, name, on_missing):
    """A column's rule, with the source's `on_missing` where it has none."""
    rule = rules.get(name, rules.get("x*", {}) if name.startswith("x") else {})
    return {"on_missing": "keep" if rule.get("encode") == "multi-hot" else on_missing} | rule


def cells(rules, rng, count):
    """Of the columns that are encoded. None is a missing one, which the first row never has."""

    def word():
        return ["a", "b", "Zoë", "d e", "07", "f", "g"][rng.zipf(1.6) % 7]

    def moment():
        zone = datetime.timezone(datetime.timedelta(hours=int(rng.integers(-8, 9))))
        return datetime.datetime.fromtimestamp(int(rng.integers(-(10**8), 10**9)), zone).isoformat()

    makers = {"calendar": moment, "multi-hot": lambda: "|".join(word() for _ in range(rng.integers(1, 4)))}
    return {
        name: [None if row and rng.random() < 0.04 else makers.get(rule["encode"], word)() for row in range(count)]
        for name, rule in rules.items()
        if "encode" in rule
    }
