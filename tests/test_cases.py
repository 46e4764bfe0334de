"""The models that the tables list as refused really are."""

import pytest

from tests.support.cases import REFUSED, draw
from tests.support.oracle import is_refused


@pytest.mark.parametrize("name", REFUSED)
def test_interpreter_refuses(name):
    assert is_refused(draw(name))
