"""The `[check]` table: what new data must be like to be published."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool, StrictStr

from batchloom.core.settings.types import Duration, Natural, Number, Positive, Table

Fraction = Annotated[Number, Field(ge=0, le=1)]


def _only_false(value: bool) -> bool:
    if value:
        raise ValueError("must be false, which lifts the bound")
    return value


Lifted = Annotated[StrictBool, AfterValidator(_only_false)]  # Literal[False] would take 0 for it


class Check(Table):
    """None stands for a bound's default, where it has one."""

    min_rows: Positive | Lifted | None = None
    """A share of the last version's rows, or from 2 on a count."""
    max_shift: Positive | Annotated[dict[StrictStr, Positive | Lifted], Field(min_length=1)] | Lifted | None = None
    max_missing: Fraction | Annotated[dict[StrictStr, Fraction | Lifted], Field(min_length=1)] | Lifted | None = None
    max_class_change: Annotated[Number, Field(gt=1)] | Lifted | None = None
    max_left_out: Fraction | Lifted | None = None
    max_lost_series: Natural | Lifted | None = None
    new_classes: StrictBool = True
    max_age: Duration | Lifted | None = None
