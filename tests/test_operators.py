"""Every row of the case tables."""

import pytest

import relay_qext as qext
from tests.support.cases import CASES, REFUSED, draw
from tests.support.exactness import assert_three_ways, seeded_feeds


@pytest.mark.parametrize("name", CASES)
def test_case_equals_the_interpreter(name):
    content = draw(name)
    assert_three_ways(content, seeded_feeds(content, count=4))


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_the_interpreter_refuses_is_refused_or_runs(name):
    content = draw(name)
    try:
        tuned, canonical = qext.compile(content), qext.compile(content, "llvm")
    except qext.Error as error:
        assert len(str(error).splitlines()) == 1
    else:
        for feed in seeded_feeds(content):
            assert [x.tobytes() for x in tuned.run(*feed)] == [x.tobytes() for x in canonical.run(*feed)]
