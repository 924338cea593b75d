import pytest

from batchloom.core.wording import nearest

POLICIES = ["keep", "drop", "mean", "forward", "error"]


@pytest.mark.parametrize(("typed", "meant"), [("eror", "error"), ("Forwards", "forward"), ("dorp", "drop")])
def test_a_slip_gets_the_word_that_was_meant(typed, meant):
    assert nearest(typed, POLICIES) == f'Did you mean "{meant}"?'


@pytest.mark.parametrize("typed", ["zero", "backward", ""])
def test_another_word_gets_all_the_choices(typed):
    assert nearest(typed, POLICIES) == 'Choose from "keep", "drop", "mean", "forward", "error".'
