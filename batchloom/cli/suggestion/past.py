"""An entry of `[[history]]` to offer, where the rows have a time and an id that comes again."""

from typing import Any

from batchloom.cli.suggestion.identifiers import is_named_as_an_id, looks_like_an_id
from batchloom.cli.suggestion.profiles import Profile
from batchloom.cli.suggestion.proposal import Proposal

_NOT_MEASURED = ("label", "target", "time", "series", "ignore", "carry", "id", "categorical")


def history_for(proposal: Proposal) -> dict[str, Any] | None:
    """It reads no answer, so it fits any holdout."""

    def has_role(column: Profile, *roles: str) -> bool:
        given = (proposal.source.get(role, []) for role in roles)
        return any(column.name in (own if isinstance(own, list) else [own]) for own in given)

    def is_an_id(column: Profile) -> bool:
        is_coded = proposal.rules.get(column.name, {}).get("encode") == "codes"
        return is_coded or has_role(column, "series") or is_named_as_an_id(column) or looks_like_an_id(column)

    columns = [column for column in proposal.columns if not has_role(column, "label", "target", "time")]
    keys = [column for column in columns if is_an_id(column) and 1 < column.distinct < column.rows]
    if "time" not in proposal.source or not keys:
        return None
    aggregate = {"earlier_rows": "count(*)"}
    amounts = [own for own in columns if "number" in own.kind and not (has_role(own, *_NOT_MEASURED) or is_an_id(own))]
    for amount in sorted(amounts, key=lambda own: own.kind != "number")[:1]:
        aggregate["earlier_mean"] = 'avg("{}")'.format(amount.name.replace('"', '""'))
    is_dated = any(column.kind == "date" and has_role(column, "time") for column in proposal.columns)
    by = {} if any(has_role(key, "series") for key in keys) else {"by": keys[0].name}
    return by | {"over": ["1d", "30d"] if is_dated else {"rows": 20}, "aggregate": aggregate}
