"""A guess at the encoding of text that is not UTF-8."""

import re
from contextlib import suppress

from charset_normalizer import from_bytes

from batchloom.core.unclear import UnclearError
from batchloom.storage.sources.text.pieces import EncodingError

# What Windows saves in, the likelier first: a few words often fit several equally well.
_USUAL = ["cp1252", "cp1251", "cp1250", "cp932", "gb18030", "cp949", "big5", "cp1253", "cp1255", "cp1256"]
_MOST_FIELDS = 500
_REPEATS = 20  # the library hardly judges a short text


def with_a_guess(error: EncodingError) -> UnclearError:
    # Numbers and delimiters would drown the few letters that tell.
    fields = [field for field in dict.fromkeys(re.split(rb'[,;|\t\r\n"]', error.sample)) if not field.isascii()]
    foreign = [field for field in fields if not _is_utf8(field)][:_MOST_FIELDS]
    is_damaged_utf8 = 2 * len(foreign) <= min(len(fields), _MOST_FIELDS)
    if is_damaged_utf8 or not (matches := from_bytes(b" ".join(foreign * _REPEATS), cp_isolation=_USUAL, threshold=1)):
        return UnclearError(str(error))
    _, place = min(
        (round(each.chaos, 1), _USUAL.index(name)) for each in matches for name in each.could_be_from_charset
    )
    return UnclearError(f"{str(error).partition(', or is cut')[0]}.", {"source.encoding": _USUAL[place]})


def _is_utf8(field: bytes) -> bool:
    with suppress(UnicodeDecodeError):
        return bool(field.decode())
    return False
