"""The `[check]` table: what new data must be like to be published."""

from typing import Annotated

from pydantic import Field, StrictBool, StrictStr

from batchloom.core.settings.types import Duration, Natural, Number, Positive, Table

Fraction = Annotated[Number, Field(ge=0, le=1)]


class Check(Table):
    min_rows: Positive | None = None
    """A share of the last version's rows, or from 2 on a count."""
    max_shift: Positive | Annotated[dict[StrictStr, Positive], Field(min_length=1)] | None = None
    max_missing: Fraction | None = None
    max_left_out: Fraction | None = None
    max_lost_series: Natural | None = None
    new_classes: StrictBool = True
    max_age: Duration | None = None
