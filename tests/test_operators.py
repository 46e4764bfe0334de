"""Every row of the case tables."""

import pytest

from tests.support.cases import CASES, REFUSED, draw
from tests.support.exactness import assert_refused_or_consistent, assert_three_ways, seeded_feeds


@pytest.mark.parametrize("name", CASES)
def test_case_equals_the_interpreter(name):
    content = draw(name)
    assert_three_ways(content, seeded_feeds(content, count=4))


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_the_interpreter_refuses_is_refused_or_runs(name):
    assert_refused_or_consistent(draw(name))
