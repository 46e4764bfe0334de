"""The examples of docs/plugin.md give exact results from tuned kernels."""

from pathlib import Path

import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.backend import backend_for
from tests.support import tiny_models
from tests.support.documentation import ROOT, python_examples
from tests.support.hosts import IS_RELAY, ir, operator_names, region_count, stock_build

pytestmark = pytest.mark.skipif(not backend_for(None).links_regions, reason="this CPU has no tuned kernels")


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the examples define, and the `library` that they export."""
    names = {"__name__": __name__}
    with pytest.MonkeyPatch.context() as patch, qext.installed():
        patch.chdir(tmp_path_factory.mktemp("plugin"))
        Path("model.tflite").write_bytes(tiny_models.convolution())
        for example in python_examples(ROOT / "docs" / "plugin.md"):
            exec(example, names)
        return names | {"library": Path("model.so").resolve()}


def test_the_pipeline_exports_exact_tuned_code(page):
    assert b"qext_region" in page["library"].read_bytes()
    assert "NCHW" in str(page["module"]) or "transpose" in operator_names(page["module"])
    library, image = tvm.runtime.load_module(str(page["library"])), tiny_models.noise((1, 5, 4, 3))
    if IS_RELAY:
        executor = tvm.contrib.graph_executor.GraphModule(library["default"](tvm.cpu()))
        executor.run(image=image)
        scores, labels = executor.get_output(0), executor.get_output(1)
    else:
        scores, labels = ir.VirtualMachine(library, tvm.cpu())["main"](tvm.runtime.tensor(image))
    (expected,) = tiny_models.expected(tiny_models.convolution(), image)
    assert_array_equal(scores.numpy(), expected, strict=True)
    assert_array_equal(labels.numpy(), expected.argmax(-1))


def test_roi_align_lies_between_two_regions(page):
    detector, image = page["detector"], tiny_models.noise((1, 8, 8, 8))
    assert region_count(detector) == 2
    assert set(operator_names(detector)) - {"call_dps_packed"} == {"vision.roi_align"}
    (result,) = stock_build(detector, page["target"])(image, np.float32([[0, 0, 0, 8, 8]]))
    crops = page["backbone"](image)[..., 1::2, 1::2]  # this box puts each bin's one sample on an odd pixel
    assert_array_equal(result, page["head"](crops), strict=True)
