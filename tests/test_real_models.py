import pytest

import relay_qext as qext
from tests.support.real_models import CORE_MODELS, needs_real_models, real_model

pytestmark = needs_real_models


@pytest.mark.parametrize("name", CORE_MODELS)
def test_every_tensor_equals_the_interpreters(name):
    report = qext.verify(real_model(name))
    assert report.ok, report
    assert report.tensors > 1
    assert report.inexact_tensors == 0
