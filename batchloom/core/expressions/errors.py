"""The one failure of an entry that does not depend on the rows."""

from batchloom.core.errors import InputError


class EntryError(InputError):
    """An entry is wrong as it is written, so the first rows of a file are enough to tell."""
