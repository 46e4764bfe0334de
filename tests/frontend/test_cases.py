"""The models that the tables list as refused really are."""

import pytest

from tests.support.cases import REFUSED, draw
from tests.support.hosts import only_relax
from tests.support.oracle import is_refused


@only_relax  # the interpreter is the same beside either host
@pytest.mark.parametrize("name", REFUSED)
def test_interpreter_refuses(name):
    assert is_refused(draw(name))
