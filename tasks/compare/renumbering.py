"""Whether a class, a code or a column has another number than in the last version, which breaks a trained model."""

from batchloom.core.numbering import Numbering
from batchloom.core.settings import Pipeline
from batchloom.core.wording import listed, quoted
from batchloom.storage.codes import differing_codes
from batchloom.storage.groups import Facts, Group

_MOST_NAMED = 3


def renumbering_warning(pipeline: Pipeline, previous: Group, current: Group) -> str | None:
    before, now = _numbered(previous.facts), _numbered(current.facts)
    numberings = {what: Numbering.of(before.get(what), names) for what, names in now.items()}
    numberings |= {f"codes of {quoted(name)}": own for name, own in differing_codes(previous, current).items()}
    moved = [f"{what} ({listed(own.moves(), _MOST_NAMED)})" for what, own in numberings.items() if own.moved]
    if not moved:
        return None
    fix = "" if pipeline.fit else " [fit] keeps them in place also when settings change."
    return (
        "These have other numbers than in the last version, so a model trained on it would misread this one: "
        f"{listed(moved)}.{fix}"
    )


def _numbered(version: Facts) -> dict[str, list[str] | None]:
    others = {f"columns of {field['name']}": field["names"] for field in version.get("fields", ())}
    return {"classes": version["classes"], "columns": version["features"], **others}
