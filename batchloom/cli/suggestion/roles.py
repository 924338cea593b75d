"""What is to be predicted, and how the other columns become features, guessed from their names and values."""

import re
from typing import Any

import numpy as np

from batchloom.cli.suggestion.markers import sentinels
from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.time_columns import has_clock
from batchloom.core.columns.numbers import without_unit

_MOST_CATEGORIES = 50
_MOST_CLASSES = 20
_MOST_CLASSES_IN_FIRST_COLUMN = 100
_MOST_IF_NAMED = 1000  # classes
_MOST_ITEMS = 1000
_LABEL = "labels?|target|y"
_USUAL_LABEL = "class(es)?|species|outcome|quality|diagnosis|survived|(is_?)?(churn(ed)?|fraud|spam|anomaly|default)"
_POSSIBLE_LABEL = "category|is_.*"
# Such a column has few values, as a label has, but says where or who.
_NO_LABEL = re.compile(
    r"(.*[ _.])?(country|nationality|continent|region|province|county|city|currency|gender|sex)([ _.]?(code|name|id))?"
)
_SOLD = r"(\w+_)?(sales|demand|sold)|cnt"
_PRICE = "(sale|selling|house)[ _]?price|(median_)?house_value|medv"
_FORECAST = f"{_SOLD}|target|y"
_MONEY = "amount|amt|price|cost|revenue|sales|income|salary|spend|spent|balance|fare|fee|payment|total"
_PERSONAL = re.compile(r"ssn|iban|phone|(card|cc)[ _.]?n")  # not to be copied into a store unasked
_AMOUNT = re.compile(rf"(.*[ _.])?({_MONEY})s?([ _.].*)?")


def guess_answer(columns: list[Profile], is_series: bool) -> dict[str, str]:
    """Guess the setting `label` or `target`. Of columns that are equally likely, the last is taken."""
    if len(columns) < 2:
        return _last_target(columns, _FORECAST) if is_series else {}
    first, last = columns[0], columns[-1]
    has_axes = any(column.key == "z" for column in columns)
    if named := (
        _last_label(columns, _LABEL)
        or _last_label(columns, _USUAL_LABEL)
        or _last_target(columns, "target" if has_axes else "target|y")
        or (is_series and (_last_target(columns, "rating") or _last_target(columns, _SOLD)))
        or _last_target([last], _PRICE)
    ):
        return named
    last_is_likely = last.distinct > 1 and _may_be_a_label(last, 2 if is_series else _MOST_CLASSES)
    last_is_clear = last_is_likely and (last.kind != "whole number" or last.distinct == 2)
    if not last_is_clear and (named := _last_label(columns, _POSSIBLE_LABEL)):
        return named
    # Without a header the class often comes first, and the last column may be a pixel that is nearly always 0.
    first_is_likely = first.is_unnamed and first.distinct > 1 and first.repeats(_MOST_CLASSES_IN_FIRST_COLUMN)
    are_counts = all(column.kind == "whole number" for column in columns[1:])  # the last is only one more of them
    is_odd_one = len(columns) > 50 or (first.kind == "text" and not last_is_clear and are_counts)
    if first_is_likely and not is_series and (not last_is_likely or (is_odd_one and last.holds_numbers)):
        return {"label": first.name}
    if last_is_likely:
        return {"label": last.name}
    texts = [column for column in columns if column.kind == "text"]
    return {"label": texts[0].name} if len(texts) == 1 and not is_series and _may_be_a_label(texts[0]) else {}


def _may_be_a_label(column: Profile, most_classes: int = _MOST_CLASSES) -> bool:
    return column.repeats(most_classes) and not _NO_LABEL.fullmatch(column.key)


def is_named_as_an_answer(column: Profile) -> bool:
    return re.fullmatch(f"{_LABEL}|{_USUAL_LABEL}|{_SOLD}|rating", column.key) is not None


def counts_sales(column: Profile) -> bool:
    return re.fullmatch(_SOLD, column.key) is not None


def _last_label(columns: list[Profile], names: str) -> dict[str, str]:
    named = (column for column in reversed(columns) if re.fullmatch(names, column.key))
    return next(({"label": each.name} for each in named if each.kind == "text" or each.repeats(_MOST_IF_NAMED)), {})


def _last_target(columns: list[Profile], names: str) -> dict[str, str]:
    named = (column for column in reversed(columns) if re.fullmatch(names, column.key))
    return next(({"target": each.name} for each in named if each.holds_numbers), {})


def guess_use(column: Profile, is_first: bool) -> str | dict[str, Any] | None:
    """The list of `[source]` that a column without a role belongs in, or else its rule of `[columns]`."""
    if column.kind == "empty" and column.name == "0" and column.is_unnamed and not column.example:
        return None  # row names, which the reader leaves out
    is_named = column.is_named_as_an_id
    if column.kind in ("empty", "other") or (not is_named and column.numbers_the_rows(is_first)):
        return "ignore"
    if column.kind == "date":
        return {"encode": "calendar", "parts": ["hour"] * has_clock(column) + ["weekday", "month"]}
    if column.kind == "list of text":
        return {"encode": "multi-hot"} if 0 < column.distinct <= _MOST_ITEMS else "ignore"
    is_id = is_named or column.looks_like_an_id
    if is_id and column.is_unique:
        return "carry" if is_named and not _PERSONAL.search(column.key) else "ignore"
    if column.kind == "text" and column.repeats(_MOST_CATEGORIES):
        return "categorical"
    if is_id or (column.kind == "text" and column.distinct <= 0.7 * column.rows):
        return {"encode": "codes"}
    if column.kind in ("text", "time of day"):
        return "ignore"
    return {"apply": "log1p"} if _is_skewed_amount(column) else None


def _is_skewed_amount(column: Profile) -> bool:
    """Whether a column is money with a long tail, or anything with a very long one."""
    if not column.holds_numbers or column.distinct < 20:
        return False
    values = column.values[~np.isin(column.values, sentinels(column))]
    if values.min() < 0:
        return False
    middle, upper, high = np.quantile(values, [0.5, 0.75, 0.99])
    has_currency = without_unit(column.example) != column.example and "%" not in column.example
    usual_top = 4 * middle if has_currency or _AMOUNT.fullmatch(column.key) else 15 * upper
    return bool(middle > 0 and high > max(10, usual_top))
