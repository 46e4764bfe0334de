"""The rows of the case tables. QEXT_EXHAUSTIVE=1, like `make conformance`, leaves none out."""

import re

import pytest

from tests.support.cases import CASES, REFUSED, draw
from tests.support.exactness import assert_refused_or_consistent, assert_three_ways, seeded_feeds
from tests.support.hosts import IS_RELAY
from tests.support.real_models import EXHAUSTIVE

# The LSTM's layer norm takes seconds to compile, and comes in 24 combinations. A rule is the same code on both hosts.
_SPARED = {name for index, name in enumerate(n for n in CASES if re.match("lstm__.*norm", n)) if index % 5}
NAMES = list(CASES) if EXHAUSTIVE else [name for name in CASES if name not in _SPARED][:: 2 if IS_RELAY else 1]


@pytest.mark.parametrize("name", NAMES)
def test_case_equals_the_interpreter(name):
    content = draw(name)
    assert_three_ways(content, seeded_feeds(content, count=4))


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_the_interpreter_refuses_is_refused_or_runs(name):
    assert_refused_or_consistent(draw(name))
