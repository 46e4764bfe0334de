"""A long program's entry calls its steps in parts."""

import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.backend.cpu import entries
from tests.backend.test_back_ends import PLATFORMS
from tests.support import tiny_models
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import stock_build


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(entries, "_MOST_STEPS_PER_FUNCTION", 2)


def test_an_archive_runs_whole_and_step_by_step():
    content, image = tiny_models.chain(), tiny_models.noise()
    model = qext.compile(content)
    assert len(model.manifest.steps) > 2
    assert_runs_like_interpreter(model.run, content)
    workspace = model.executor.new_workspace()
    workspace.store([image])
    for step in workspace.bind_steps():
        step()
    (slot,) = model.manifest.outputs
    expected = tiny_models.expected(content, image)[0].ravel()
    assert_array_equal(workspace.arena[slot.offset :][: expected.size].view("int8"), expected)


@pytest.mark.skipif(not backend_for(None).links_regions, reason="this CPU has no tuned kernels")
def test_a_region_of_a_stock_build():
    content, target = tiny_models.chain(), backend_for(None).target.tvm_target
    module = qext.transform.Partition(target)(qext.frontend.from_tflite(content)[0])
    assert_runs_like_interpreter(stock_build(module, target), content)


@pytest.mark.parametrize("name", ["c", "cortex-m4"])
def test_a_standalone_library(name):
    PLATFORMS[name].require()
    PLATFORMS[name].assert_exact({"chain": tiny_models.chain()})
