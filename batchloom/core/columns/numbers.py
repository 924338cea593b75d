"""Numbers as people write them, and the markers that stand for a missing one."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Source, SourceToRead

NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?|(?i:inf|infinity|nan))"
# Missing in a column of numbers, as are a spreadsheet's error cells. In one of text they may be values.
NO_VALUE = re.compile(
    r"#?n[/.]?a\.?|<na>|nan|nat|\\n|null|#(div/0!|name\?|null!|num!|ref!|value!|spill!|calc!)|err:\d{3}", re.IGNORECASE
)
USUAL_NO_VALUES = ("n/a", "N/A", "#N/A", "<NA>", "\\N", "#DIV/0!", "#NUM!", "#REF!", "#VALUE!")  # for Arrow to match
MAYBE_NO_VALUE = re.compile(
    rf"{NO_VALUE.pattern}|none|nil|missing|unknown|[-\u2013\u2014.*_]+|#[a-z/0]+[!?]", re.IGNORECASE
)
IN_BRACKETS = r"\((?:\d[\d,']*\.\d+|\d[\d. ]*,\d\d)\)"  # a negative amount, where (415) may be a code and (3,4) a pair
FIRST_FEW = 20  # values, which tell most columns apart without a pass over all

_GROUPING = "[ '\u00a0\u202f\u2019{other}]"
_SPACE = "[ \u00a0\u202f]?"
_SIGN = "[-+\u2212]?"
_CURRENCY = r"(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪฿₫₴₦]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr|zł)"
_UNIT = f"(?P<unit>{_CURRENCY}|%)"
# In this order they leave the number alone. Both Arrow and Python take them.
_WITHOUT_UNIT = (
    (rf"^(?:{_CURRENCY}\s*-|-\s*{_CURRENCY})$", "0"),  # a spreadsheet's accounting format
    (rf"^({_CURRENCY}) +", r"\1 "),
    (rf"^{_CURRENCY}{_SPACE}\((.*\d)\)$", r"-\1"),
    (rf"^\(({_CURRENCY}.*\d|.*\d{_SPACE}(?:{_CURRENCY}|%))\)$", r"-\1"),
    (rf"^({_SIGN}){_CURRENCY}{_SPACE}(.*\d)$", r"\1\2"),
    (rf"(\d){_SPACE}(?:{_CURRENCY}|%)$", r"\1"),
)
_FULL_WIDTH = "\uff04\uff05\uff08\uff09\uff0b-\uff0e\uff10-\uff19\uffe5"  # digits and signs, as typed in East Asia
# All that `parse_numbers` may take for a number.
_LIKE_A_NUMBER = (
    f"^(?:(?:[-+\u2212\\d.,' \u00a0\u202f\u2019()%{_FULL_WIDTH}]|{_CURRENCY}|[eE][-+\u2212]?\\d)+|{NUMBER}"
    f"|(?i:true|false|{NO_VALUE.pattern}))$"
)
# Numbers where a number is asked for, but no sign that a column holds any: brackets, a leading zero, too many digits.
_MAY_BE_AN_ID = "^(?:\\([\\d,]+\\)|\uff10[\uff10-\uff19]+|[\uff10-\uff19]{16,})$"


def text_markers(source: Source) -> list[str]:
    return [*MARKERS, *given_markers(source)]


def given_markers(source: Source) -> list[str]:
    return [str(marker).strip() for marker in source.missing]


def number_markers(source: Source) -> list[float]:
    """The markers of `source.missing` that are numbers. They match however the number is spelled."""
    return [
        float(marker) if isinstance(marker, str) else marker
        for marker in source.missing
        if not isinstance(marker, str) or re.fullmatch(NUMBER, marker.strip())
    ]


def markers_in_any_width(source: Source) -> list[float]:
    """The numeric markers, each also as float32 rounds it: -99.9 becomes -99.90000152587891."""
    markers = number_markers(source)
    with np.errstate(over="ignore"):
        narrowed = [float(np.float32(each)) for each in markers if each % 1 or abs(each) > 2**64]
    return [*markers, *(each for each in narrowed if 0 < abs(each) < math.inf)]


def present(column: ArrowArray, source: Source) -> ArrowArray:
    """Trimmed text, with nulls for the markers."""
    text = pc.utf8_trim_whitespace(column)
    return arrow.with_nulls(text, arrow.is_true(pc.is_in(text, value_set=arrow.strings(text_markers(source)))))


def without_no_values(text: ArrowArray) -> ArrowArray:
    return arrow.with_nulls(text, arrow.is_true(pc.match_substring_regex(text, f"(?i)^({NO_VALUE.pattern})$")))


def parse_numbers(column: ArrowArray, source: Source) -> tuple[ArrowArray, Mask]:
    """Text as float64, and a mask of the values that are neither numbers nor missing, which become nulls too.

    A currency sign is dropped, 12% is 0.12, and (5.00) is -5.
    """
    text = present(column, source)
    if source.decimal != ",":
        with suppress(pa.ArrowInvalid):
            text[:FIRST_FEW].cast(pa.float64())  # a cast that fails still goes through all the values, slowly
            return text.cast(pa.float64()), np.zeros(len(text), bool)
    encoded = text.dictionary_encode()
    numbers, bad = _parse_distinct(encoded.dictionary, source)
    return numbers.take(encoded.indices), arrow.is_true(arrow.from_numpy(bad).take(encoded.indices))


def _parse_distinct(text: ArrowArray, source: Source) -> tuple[ArrowArray, Mask]:
    """Parse distinct texts. The patterns are slow and amounts repeat, so each is parsed only once."""
    text = without_no_values(text)
    if not is_of_format_2(source):
        text = _without_typography(text)
    units = pc.struct_field(pc.extract_regex(text, _UNIT), [0])
    has_units = units.null_count < len(units)
    for pattern, replacement in _WITHOUT_UNIT if has_units else ():
        text = pc.replace_substring_regex(text, pattern, replacement)
    text = _plainly_spelled(text, source.decimal)
    if has_units:
        # By way of the text, since 0.07 is not 7 / 100.
        is_percent = arrow.from_numpy(arrow.is_true(pc.starts_with(units, "%")))
        text = pc.if_else(is_percent, pc.replace_substring_regex(text, r"(\d)$", r"\1e-2"), text)
    bad = ~arrow.is_true(pc.match_substring_regex(text, f"^{NUMBER}$")) & ~arrow.is_null(text)
    numbers = arrow.with_nulls(text, bad).cast(pa.float64())
    if has_units and len(used := arrow.with_nulls(units, bad).drop_null()):
        bad |= arrow.is_true(pc.not_equal(units, used[0]))  # dollars and euros do not add up
        if used[0].as_py() == "%" and not is_of_format_2(source):
            bad |= arrow.is_null(units) & may_lack_percent_signs(numbers, source)
    return arrow.with_nulls(numbers, bad), bad


def may_lack_percent_signs(numbers: ArrowArray, source: Source) -> Mask:
    """Which numbers beside percentages have probably lost their sign: 0.05 is 5%, but 5 is hardly 500%."""
    return (np.abs(with_missing(arrow.to_numpy(numbers), source)) > 1) & ~arrow.is_null(numbers)


def numbers_in(text: ArrowArray, source: Source) -> tuple[ArrowArray, Mask]:
    """The numbers in trimmed text whose type is yet to be decided, and a mask of its words."""
    words = arrow.is_true(pc.invert(pc.match_substring_regex(text, _LIKE_A_NUMBER)))
    if not words.all() and (may_be_ids := pc.match_substring_regex(text, _MAY_BE_AN_ID)).true_count:
        words |= arrow.is_true(may_be_ids) & ~arrow.is_true(pc.match_substring_regex(text, IN_BRACKETS))
    numbers, unfit = parse_numbers(arrow.with_nulls(text, words), source)
    return numbers, unfit | words


def unit_in(text: ArrowArray) -> str | None:
    """The first currency or percent sign."""
    for some in (text[:FIRST_FEW], text):
        if with_units := some.filter(pc.match_substring_regex(some, _UNIT))[:1].to_pylist():
            return next(iter(re.findall(_UNIT, with_units[0])), None)
    return None


def without_unit(field: str) -> str:
    """One value without its currency or percent sign, in ordinary digits, and with a minus sign for its brackets."""
    field = unicodedata.normalize("NFKC", field) if re.search(f"[{_FULL_WIDTH}]", field) else field
    if re.fullmatch(IN_BRACKETS, field):
        return f"-{field[1:-1]}"
    for pattern, replacement in _WITHOUT_UNIT if re.search(_UNIT, field) else ():
        field = re.sub(pattern, replacement, field)
    return field


def without_markers(values: Values, markers: Sequence[float]) -> Values:
    """The values with NaN in place of each marker. Integers stay integers unless they hold one."""
    for marker in markers:
        with np.errstate(over="ignore"):
            marked = values == marker
        if marked.any():
            values = np.where(marked, np.nan, values)
    return values


def with_missing(values: Values, source: Source) -> Values:
    """The values with NaN for each marker, and for an infinity, which no model can learn from."""
    values = without_markers(values, markers_in_any_width(source))
    if values.dtype.kind != "f" or is_of_format_2(source):
        return values
    # The ends tell without a mask as large as the values.
    ends = [reduce.reduce(values, axis=None, initial=0) for reduce in (np.fmin, np.fmax)]
    return without_markers(values, [end for end in ends if np.isinf(end)])


def is_of_format_2(source: Source) -> bool:
    return isinstance(source, SourceToRead) and source.is_of_format_2


def without_mask(data: Any) -> Values:
    """An array whose masked values are missing. `np.asarray` would take what is under a mask, as 9.97e36, for data."""
    values = np.asanyarray(data)
    if not isinstance(values, np.ma.MaskedArray):
        return np.asarray(values)
    if names := values.dtype.names:
        fields = {name: without_mask(values[name]) for name in names}
        return np.asarray(np.rec.fromarrays(list(fields.values()), [(key, each.dtype) for key, each in fields.items()]))
    if not np.ma.is_masked(values):
        return np.asarray(values)
    missing = np.nan if values.dtype.kind in "biuf" else np.array(None)
    return np.where(values.mask, values.dtype.type("NaT") if values.dtype.kind == "M" else missing, values.data)


def _without_typography(text: ArrowArray) -> ArrowArray:
    """Full-width digits become ordinary ones, and an accountant's brackets a minus sign."""
    if pc.string_is_ascii(text).false_count:
        # Not all text, since NFKC would also make 102 of 10 with a superscript 2.
        is_wide = pc.match_substring_regex(text, f"^[ -~{_FULL_WIDTH}]+$")
        text = pc.if_else(is_wide, pc.utf8_normalize(text, "NFKC"), text)
    if pc.starts_with(text, "(").true_count:
        text = pc.replace_substring_regex(text, "^\\((\\d[\\d.,' \u00a0\u202f]*)\\)$", r"-\1")
    return text


def _plainly_spelled(text: ArrowArray, decimal: str | None) -> ArrowArray:
    text = pc.replace_substring(text, "\u2212", "-")
    if pc.ends_with(text, "-").true_count:
        text = pc.replace_substring_regex(text, r"^(\d[\d.,]*)-$", r"-\1")  # as SAP writes it
    # In India, the digits before the last three go in twos.
    if (lakhs := pc.match_substring_regex(text, r"^[+-]?[1-9]\d?(,\d\d)+,\d{3}(\.\d+)?$")).true_count:
        text = pc.if_else(lakhs, pc.replace_substring(text, ",", ""), text)
    for word, digit in (("true", "1"), ("false", "0")):
        if pc.any(pc.starts_with(text, word, ignore_case=True)).as_py():
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    if decimal is None:
        # 1,234 may be either number, but 1,234.5 and 1,234,567 are clear.
        clear = pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})$")
        return pc.if_else(clear, pc.replace_substring(text, ",", ""), text) if clear.true_count else text
    grouping = _GROUPING.format(other="," if decimal == "." else ".")
    grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{decimal}]\d*)?$")
    if grouped.true_count:
        text = pc.if_else(grouped, pc.replace_substring_regex(text, grouping, ""), text)
    if decimal == ",":
        # A point that is left is no decimal mark here, so it must not pass for one.
        text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
    return text
