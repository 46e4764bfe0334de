"""The generated models are what their tables claim."""

import numpy as np
import pytest

from relay_qext.frontend.reader import read_model
from tests.support.cases import CASES, REFUSED, draw
from tests.support.oracle import is_refused, random_inputs, run_reference


@pytest.mark.parametrize("name", CASES)
def test_case_declares_the_outputs_that_the_interpreter_gives(name):
    content = draw(name)
    (outputs,) = run_reference(content, [random_inputs(content, np.random.default_rng(0))])
    declared = read_model(content).subgraphs[0].outputs
    assert [(y.shape, y.dtype.name) for y in outputs] == [(y.shape, y.dtype) for y in declared]


@pytest.mark.parametrize("name", REFUSED)
def test_interpreter_refuses(name):
    assert is_refused(draw(name))
