"""What is to be predicted, and how the other columns become features, guessed from their names and values."""

import re
from typing import Any

import numpy as np

from batchloom.cli.suggestion.identifiers import is_named_as_an_id, looks_like_an_id, numbers_the_rows
from batchloom.cli.suggestion.markers import sentinels
from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.time_columns import has_clock
from batchloom.core.columns.numbers import without_unit

_MOST_CATEGORIES = 50
_MOST_CLASSES = 20
_MOST_CLASSES_IN_FIRST_COLUMN = 100
_MOST_NAMED_CLASSES = 1000
_MOST_ITEMS = 1000
_LABEL = re.compile(r"labels?|target|y")
_USUAL_LABEL = re.compile(
    r"class(es)?|species|outcome|quality|diagnosis|survived|(is_?)?(churn(ed)?|fraud|spam|anomaly|default)"
)
_POSSIBLE_LABEL = re.compile(r"category|is_.*")
_SOLD = re.compile(r"(\w+_)?(sales|demand|sold)|cnt")
_PRICE = re.compile(r"(sale|selling|house)[ _]?price|(median_)?house_value|medv")
_FORECAST = re.compile(rf"{_SOLD.pattern}|target|y")
_MONEY = "amount|amt|price|cost|revenue|sales|income|salary|spend|spent|balance|fare|fee|payment|total"
_AMOUNT = re.compile(rf"(.*[ _.])?({_MONEY})s?([ _.].*)?")


def guess_answer(columns: list[Profile], is_series: bool) -> dict[str, str]:
    """`label` or `target`. Of columns that are equally likely, the last."""
    if len(columns) < 2:
        forecast = (each for each in columns if is_series and each.holds_numbers and _FORECAST.fullmatch(each.key))
        return next(({"target": each.name} for each in forecast), {})
    for pattern in (_LABEL, _USUAL_LABEL):
        if label := _last_named(columns, pattern):
            return {"label": label}
    answers = ("target",) if any(column.key == "z" for column in columns) else ("target", "y")  # y may be an axis
    if named := [column for column in columns if column.key in answers and column.holds_numbers]:
        return {"target": named[-1].name}
    if is_series and (rated := [each for each in columns if each.key == "rating" and each.holds_numbers]):
        return {"target": rated[-1].name}
    if is_series and (sold := [each for each in columns if _SOLD.fullmatch(each.key) and each.holds_numbers]):
        return {"target": sold[-1].name}
    first, last = columns[0], columns[-1]
    if _PRICE.fullmatch(last.key) and last.holds_numbers:
        return {"target": last.name}
    last_is_likely = last.distinct > 1 and last.repeats(2 if is_series else _MOST_CLASSES)
    last_is_clear = last_is_likely and (last.kind != "whole number" or last.distinct == 2)
    if not last_is_clear and (label := _last_named(columns, _POSSIBLE_LABEL)):
        return {"label": label}
    # Without a header the class often comes first, and the last column may be a pixel that is nearly always 0.
    first_is_likely = first.is_unnamed and first.distinct > 1 and first.repeats(_MOST_CLASSES_IN_FIRST_COLUMN)
    is_odd_one = len(columns) > 50 or (first.kind == "text" and not last_is_clear and _are_counts(columns[1:]))
    if first_is_likely and not is_series and (not last_is_likely or (is_odd_one and last.holds_numbers)):
        return {"label": first.name}
    if last_is_likely:
        return {"label": last.name}
    texts = [column for column in columns if column.kind == "text"]
    return {"label": texts[0].name} if len(texts) == 1 and not is_series and texts[0].repeats(_MOST_CLASSES) else {}


def _are_counts(columns: list[Profile]) -> bool:
    """Then the last is only one more of them."""
    return all(column.kind == "whole number" for column in columns)


def is_named_as_an_answer(column: Profile) -> bool:
    return any(pattern.fullmatch(column.key) for pattern in (_LABEL, _USUAL_LABEL, _SOLD)) or column.key == "rating"


def counts_sales(column: Profile) -> bool:
    return _SOLD.fullmatch(column.key) is not None


def guess_uses(columns: list[Profile], first: list[Profile]) -> tuple[dict[str, list[str]], dict[str, dict[str, Any]]]:
    """For columns without a role: the lists of `[source]` that some belong in, and the rules of `[columns]`."""
    lists: dict[str, list[str]] = {}
    rules = {}
    for column in columns:
        use = _use(column, is_first=column in first and len(columns) > 1)
        if isinstance(use, str):
            lists.setdefault(use, []).append(column.name)
        elif use:
            rules[column.name] = use
    return lists, rules


def _last_named(columns: list[Profile], pattern: re.Pattern[str]) -> str | None:
    named = (column for column in reversed(columns) if pattern.fullmatch(column.key))
    return next((each.name for each in named if each.kind == "text" or each.repeats(_MOST_NAMED_CLASSES)), None)


def _use(column: Profile, is_first: bool) -> str | dict[str, Any] | None:
    if column.kind == "empty" and column.name == "0" and column.is_unnamed and not column.example:
        return None  # row names, which the reader leaves out
    is_named = is_named_as_an_id(column)
    if column.kind in ("empty", "other") or (not is_named and numbers_the_rows(column, is_first)):
        return "ignore"
    if column.kind == "date":
        return {"encode": "calendar", "parts": ["hour"] * has_clock(column) + ["weekday", "month"]}
    if column.kind == "list of text":
        return {"encode": "multi-hot"} if 0 < column.distinct <= _MOST_ITEMS else "ignore"
    is_id = is_named or looks_like_an_id(column)
    if is_id and column.is_unique:
        return "carry" if is_named else "ignore"
    if column.kind == "text" and column.repeats(_MOST_CATEGORIES):
        return "categorical"
    if is_id or (column.kind == "text" and column.distinct <= 0.7 * column.rows):
        return {"encode": "codes"}
    if column.kind in ("text", "time of day"):
        return "ignore"
    return {"apply": "log1p"} if _is_skewed_amount(column) else None


def _is_skewed_amount(column: Profile) -> bool:
    """Money with a long tail, or anything with a very long one."""
    if not column.holds_numbers or column.distinct < 20:
        return False
    values = column.values[~np.isin(column.values, sentinels(column))]
    if values.min() < 0:
        return False
    middle, upper, high = np.quantile(values, [0.5, 0.75, 0.99])
    has_currency = without_unit(column.example) != column.example and "%" not in column.example
    usual_top = 4 * middle if has_currency or _AMOUNT.fullmatch(column.key) else 15 * upper
    return bool(middle > 0 and high > max(10, usual_top))
