"""A label that is coded as an input too, as the next item of a history is. It has those codes, and no classes."""

from batchloom.core.errors import InputError
from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import BALANCED, Pipeline
from batchloom.core.settings.derived import scheme_of
from batchloom.core.wording import quoted


def refuse_classes(pipeline: Pipeline, label: str) -> None:
    """The codes are fitted on train, so only after the examples have been divided and dealt."""
    needs_classes = {
        "source.classes": pipeline.source.classes,
        'source.weight = "balanced"': pipeline.source.weight == BALANCED,
        "holdout.stratify": pipeline.holdout and pipeline.holdout.stratify,
        "[balance]": pipeline.balance,
        "[split_by_label]": pipeline.split_by_label,
        "partition.scheme": (scheme := scheme_of(pipeline)) and SCHEMES[scheme].needs_classes,
    }
    for setting in (setting for setting, value in needs_classes.items() if value):
        raise InputError(
            f"{setting} needs classes, and the label {quoted(label)} has codes, which are fitted only later.\n"
            'Remove it, or give the label encode = "one-hot", which leaves it its classes.'
        )
