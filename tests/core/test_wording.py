import pytest

from batchloom import InputError, Pipeline
from batchloom.core.wording import nearest

POLICIES = ["keep", "drop", "mean", "forward", "error"]


@pytest.mark.parametrize(("typed", "meant"), [("eror", "error"), ("Forwards", "forward"), ("dorp", "drop")])
def test_a_slip_gets_the_word_that_was_meant(typed, meant):
    assert nearest(typed, POLICIES) == f'Did you mean "{meant}"?'


@pytest.mark.parametrize("typed", ["zero", "backward", ""])
def test_another_word_gets_all_the_choices(typed):
    assert nearest(typed, POLICIES) == 'Choose from "keep", "drop", "mean", "forward", "error".'


def test_a_fill_that_the_source_does_not_offer_points_to_the_columns():
    with pytest.raises(InputError, match=r'"zero" is not a choice. Choose from "keep".* \[columns\]'):
        Pipeline(source={"on_missing": "zero"})
