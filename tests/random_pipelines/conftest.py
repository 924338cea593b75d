from pprint import pprint

import pytest

from tests.random_pipelines.drawing import numbered

pytest.register_assert_rewrite(
    *(f"tests.random_pipelines.{name}" for name in ("expected", "playing", "serving", "subsets"))
)


@pytest.fixture
def case(request):
    """The one of this number under `--hypothesis-seed`. A failure shows its settings."""
    drawn = numbered(str(request.config.getoption("--hypothesis-seed") or 0), request.param)
    pprint({key: getattr(drawn, key) for key in ("tables", "inputs", "format", "clock")}, width=160, sort_dicts=False)
    return drawn
