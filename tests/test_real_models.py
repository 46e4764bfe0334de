import pytest

import relay_qext as qext
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import stock_build
from tests.support.real_models import CORE_MODELS, EXHAUSTIVE, needs_real_models, real_model

pytestmark = needs_real_models


@pytest.mark.parametrize("name", CORE_MODELS)
def test_every_tensor_equals_the_interpreters(name):
    report = qext.verify(real_model(name))
    assert report.ok, report
    assert report.tensors > 1
    assert report.inexact_tensors == 0


@pytest.mark.parametrize("name", CORE_MODELS if EXHAUSTIVE else CORE_MODELS[:1])
def test_the_hosts_own_pipeline_builds_it_exactly(name):
    content = real_model(name).read_bytes()
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0]), content)
