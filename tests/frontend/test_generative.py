"""LiteRT's operators for language models, against its own kernels for them."""

import numpy as np
import pytest
import tvm
from ai_edge_litert.interpreter import InterpreterWithCustomOps
from ai_edge_litert.pywrap_genai_ops import GenAIOpsRegisterer

import relay_qext as qext
from tests.support.exactness import kernel_names
from tests.support.model_builder import Graph, Op, Tensor, serialize


def floats(*shape, name=None):
    return Tensor("float32", shape, name=name)


def assert_runs_alike(content, model, *positions):
    """One run for each list of positions, or a single one if the model takes none."""
    interpreter = InterpreterWithCustomOps(model_content=content, custom_op_registerers=[GenAIOpsRegisterer])
    interpreter.allocate_tensors()
    rng = np.random.default_rng(0)
    for given in positions or [None]:
        feed = [np.array(rng.normal(size=x.shape) if x.dtype == "float32" else given, x.dtype) for x in model.inputs]
        for details, array in zip(interpreter.get_input_details(), feed, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        for details, result in zip(interpreter.get_output_details(), model.run(*feed), strict=True):
            np.testing.assert_allclose(result, interpreter.get_tensor(details["index"]), atol=1e-5, strict=True)


def attention(rows, groups, options):
    inputs = [floats(1, rows, 4, 16), floats(1, 32, groups, 16), floats(1, 32, groups, 16), floats(1, 1, rows, 32)]
    return Op("odml.scaled_dot_product_attention", inputs, inputs[0].like(), options, custom=True)


@pytest.mark.parametrize(("rows", "groups", "options"), [(1, 4, {}), (17, 2, {"scale": 0.5}), (3, 1, {})])
def test_attention_is_one_kernel(rows, groups, options):
    content = serialize(attention(rows, groups, options))
    model = qext.compile(content)
    assert_runs_alike(content, model)
    assert "attention" in str(kernel_names(model))


def test_verify_has_the_kernels_too_and_knows_their_faults():
    layer = attention(1, 2, {})
    assert qext.verify(serialize([Op("NEG", [layer.inputs[0].like()], layer.inputs[0]), layer])).ok
    assert "reads Q transposed" in str(qext.verify(serialize(attention(2, 2, {}))))


def test_an_external_cache_takes_tokens_until_their_positions_fall():
    caches, new = [floats(1, 8, 2, 4, name=name) for name in "kv"], [floats(1, 3, 2, 4), floats(1, 3, 2, 4)]
    inputs = [*caches, Tensor("int32", (3,)), *new]
    content = serialize(Op("odml.update_external_kv_cache", inputs, [x.like() for x in caches], {}, custom=True))
    assert_runs_alike(content, qext.compile(content), [0, 1, 2], [2, 5, 7], [4, 4, 0], [6, 0, 99])
    model, ones = qext.compile(content, carry=True), np.ones((1, 3, 2, 4), "float32")
    assert [step.kernel for step in model.manifest.steps].count("canonical in place") == 2
    model.run([1, 2, 0], ones, 2 * ones)
    with pytest.raises(qext.RunError, match="out of range for size 8"):
        model.run([6, 7, 8], ones, ones)
    assert model.read_state()["v"][0, :, 0, 0].tolist() == [0, 2, 2, 0, 0, 0, 0, 0]


def internal_cache(count):
    inputs = [Tensor("int64", (count,)), floats(1, count, 2, 4), floats(1, count, 2, 4)]
    options = {"kv_cache_max": 6, "num_layers": 2, "layer_index": 1}
    update = Op("odml.update_kv_cache", inputs, [floats(1, 6, 2, 4), floats(1, 6, 2, 4)], options, custom=True)
    return Graph([update], signature=f"take_{count}")


@pytest.mark.parametrize("opt_level", [0, 3])
def test_an_internal_cache_slides_its_window(opt_level):
    content = serialize(internal_cache(2))
    with tvm.transform.PassContext(opt_level=opt_level):
        model = qext.compile(content)
    assert_runs_alike(content, model, *([first, first + 1] for first in (0, 2, 4, 5, 3, 9, 15)))
    before = model.read_state()
    for first in 0, 99:
        with pytest.raises(qext.RunError, match="before the cache's window, or far beyond it"):
            model.run([first, first + 1], *np.ones((2, 1, 2, 2, 4), "float32"))
    np.testing.assert_equal(model.read_state(), before)


def test_attention_reads_an_internal_cache_where_it_lies():
    inputs = [Tensor("int64", (1,)), floats(1, 1, 2, 16), floats(1, 1, 2, 16)]
    layer, options = attention(1, 2, {}), {"kv_cache_max": 32, "num_layers": 1, "layer_index": 0}
    content = serialize([Op("odml.update_kv_cache", inputs, layer.inputs[1:3], options, custom=True), layer])
    model = qext.compile(content)
    assert_runs_alike(content, model, [0], [1], [31], [32], [40])
    kernels = [step.kernel for step in model.manifest.steps]
    assert kernels.count("row slide in place") == kernels.count("slice update in place") == 2
    assert model.manifest.arena_bytes < 3 * 4 * 32 * 2 * 16  # there is no room for a third cache


def test_a_composite_that_updates_a_cache_is_carried_in_place():
    def operands():
        return [floats(4, 2, name="cache"), floats(1, 2), Tensor("int32", (2,))]

    options = {"name": "odml.cache_update", "decomposition_subgraph_index": 1}
    composite = Op("STABLEHLO_COMPOSITE", operands(), floats(4, 2), options)
    model = qext.compile(serialize(composite, Op("DYNAMIC_UPDATE_SLICE", operands(), floats(4, 2))), carry=True)
    for row in 1, 3:
        model.run([[row, -row]], [row, 0])
    assert model.read_state()["cache"].tolist() == [[0, 0], [1, -1], [0, 0], [3, -3]]
    assert model.manifest.steps[-1].kernel == "slice update in place"


def test_signatures_share_an_internal_cache():
    model = qext.compile(serialize(internal_cache(2), internal_cache(1)), signature=["take_2", "take_1"])
    model.run([0, 1], *np.full((2, 1, 2, 2, 4), 7, "float32"))
    keys, _ = model.signatures["take_1"].run([2], *np.ones((2, 1, 1, 2, 4), "float32"))
    assert keys[0, :, 0, 0].tolist() == [7, 7, 1, 0, 0, 0]
