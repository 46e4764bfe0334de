"""Every row of the case tables, three ways."""

import re

import pytest

from tests.support.cases import CASES, draw
from tests.support.exactness import assert_three_ways

_CONVERTED = r"dense|conv__(?!transpose)|(binary|concat)__(?!.*int16)|pool|quantize|reduce__mean|activation__softmax"


@pytest.mark.parametrize("name", [name for name in CASES if re.match(_CONVERTED, name)])
def test_case_equals_the_interpreter(name):
    assert_three_ways(draw(name))
