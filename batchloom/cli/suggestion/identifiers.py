"""The columns that name or number something, and measure nothing."""

import re

import numpy as np

from batchloom.cli.suggestion.profiles import Profile

_ID = re.compile(
    r".*id|.*(zip|postal|post)[ _]?code|zip|sku|isbn|iban|ssn|(tele)?phone"
    r"|(.*[ _.])?(account|acct|card|cc|customer|invoice|order|phone|policy|ticket)[ _.]?(no\.?|nr|nbr|num(ber)?|key)"
)
_WORD_THAT_ENDS_IN_ID = re.compile(
    r"(.*[ _.])?(\w*(paid|valid|acid|grid|quid|oid)|aid|[bklm]id|humid|solid|fluid|rapid|hybrid|lipid|covid|arid)"
)
_MAY_BE_ID = re.compile(r"(.*[ _.])?(no\.?|nr|nbr|number|key|code|ref(erence)?)")
_ROW_NUMBER = re.compile(r"no\.?|nr\.?|s\.?no\.?|#|idx|index|level_0|row[ _]?(number|num|no|names?)?|\.\.\.1")
_MAY_NUMBER_ROWS = re.compile(
    r"x|n|i|num(ber)?|obs(ervation)?|rec(ord)?|case|sample|order|seq|line|(serial|s[lr]\.?)[ _]?(no\.?|number)?"
)
_WRITTEN_INDEX = re.compile(r"unnamed: \d+(\.\d+)*")  # pandas' name for an index that was saved and read again
_FEWEST_ROWS = 10
_ROWS_BEYOND_CHANCE = 100
_DIGITS_OF_A_SERIAL, _DIGITS_OF_A_CARD = 9, 13


def is_named_as_an_id(column: Profile) -> bool:
    if column.kind not in ("text", "whole number"):
        return False
    if _ID.fullmatch(column.key):
        return not _WORD_THAT_ENDS_IN_ID.fullmatch(column.key)
    may_be = _MAY_BE_ID.fullmatch(column.key) is not None and not numbers_the_rows(column, is_first=False)
    return may_be and column.is_unique and column.rows >= _FEWEST_ROWS


def looks_like_an_id(column: Profile) -> bool:
    """Long whole numbers, all of one length. An amount has several lengths, or rises."""
    if column.kind != "whole number" or column.distinct < _FEWEST_ROWS or column.values.min() < 1:
        return False
    fewest, most = np.log10([column.values.min(), column.values.max()]).astype(int) + 1
    if fewest >= _DIGITS_OF_A_CARD:
        return bool(most - fewest <= 3)
    return bool(fewest == most >= _DIGITS_OF_A_SERIAL and column.is_unique and not column.rises)


def numbers_the_rows(column: Profile, is_first: bool) -> bool:
    if _WRITTEN_INDEX.fullmatch(column.key):
        return column.name.endswith(" 0") or column.kind == "whole number"
    if column.kind != "whole number":
        return False
    if _ROW_NUMBER.fullmatch(column.key):
        return column.distinct == column.rows or column.rises
    # A measurement with so little room would repeat a value. Rows may have been shuffled, and some removed.
    if column.distinct == column.rows >= _ROWS_BEYOND_CHANCE and np.ptp(column.values) < 3 * column.rows:
        return True
    return (
        (is_first or _MAY_NUMBER_ROWS.fullmatch(column.key) is not None)
        and column.rows >= _FEWEST_ROWS
        and column.values[0] in (0, 1)
        and bool((np.diff(column.values) == 1).all())
    )
