import pytest

import relay_qext as qext
from relay_qext.frontend.reader import read_model
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import IS_RELAY, stock_build
from tests.support.real_models import (
    CORE_MODELS,
    EXHAUSTIVE,
    affordable_models,
    estimated_seconds,
    model_names,
    needs_real_models,
    real_model,
)

pytestmark = needs_real_models

BUDGET_SECONDS = 2 * 100  # of two cores
AFFORDABLE = affordable_models(estimated_seconds(), BUDGET_SECONDS)[:: 2 if IS_RELAY else 1]


@pytest.mark.parametrize("name", model_names() if EXHAUSTIVE else AFFORDABLE)
def test_every_tensor_equals_the_interpreters(name):
    for signature in read_model(real_model(name)).signatures or [None]:
        report = qext.verify(real_model(name), signature=signature)
        assert report.ok, report
        assert report.tensors > 0
    if name in CORE_MODELS:
        assert report.tensors > 1
        assert report.inexact_tensors == 0


@pytest.mark.parametrize("name", model_names(under="refused"))
def test_a_model_that_cannot_be_compiled_gets_one_line(name):
    with pytest.raises(qext.UnsupportedError, match=r"\A.+\Z"):
        qext.compile(real_model(f"refused/{name}"))


@pytest.mark.parametrize("name", CORE_MODELS if EXHAUSTIVE else CORE_MODELS[:1])
def test_the_hosts_own_pipeline_builds_it_exactly(name):
    content = real_model(name).read_bytes()
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0]), content)
