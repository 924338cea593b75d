from batchloom.core.columns.numbers import NO_VALUE, USUAL_NO_VALUES


def test_the_markers_that_arrow_matches_by_itself_are_among_those_that_mean_no_number():
    assert all(map(NO_VALUE.fullmatch, USUAL_NO_VALUES))
