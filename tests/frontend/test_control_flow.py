"""WHILE, IF, state and signatures of TFLite files. The case rows compare their values."""

from pathlib import Path

import numpy as np
import pytest

import relay_qext as qext
from tests.support.cases import draw
from tests.support.cases.control_flow import (
    accumulate,
    call_once,
    counting,
    initializer,
    list_writes,
    scalar,
    vector,
    while_layer,
)
from tests.support.cases.control_flow import body as loop_body
from tests.support.cases.movement import layer, run_time_indices
from tests.support.exactness import assert_runs_like_interpreter, seeded_feeds
from tests.support.hosts import stock_build
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.real_models import FOLDER, needs_real_models

NESTED = "control_flow__state_in_a_branch_in_a_loop"


def function_names(content):
    return {variable.name_hint for variable in qext.frontend.from_tflite(content)[0].get_global_vars()}


def test_subgraphs_become_functions():
    assert function_names(draw(NESTED)) == {"main", "loop", "goes_on", "round", "branch", "add_up", "scale"}


def test_a_condition_with_several_results_is_refused():
    x = vector()
    doubled = Op("ADD", [x, x], vector(), {})
    content = serialize(
        [while_layer([scalar(), scalar(), vector()], 1, 1)], loop_body([doubled], [x], [doubled.output])
    )
    with pytest.raises(qext.ModelError, match="a condition must be one bool, got int32"):
        qext.frontend.from_tflite(content)


def test_a_loop_that_changes_a_shape_is_unrolled():
    assert function_names(draw("control_flow__growing_tensor")) == {"main"}


def test_a_write_past_the_end_of_a_list_fails_the_run():
    model = qext.compile(serialize(*list_writes(None, most_rounds=6)))
    inputs = [np.full(tensor.shape, 6, tensor.dtype) for tensor in model.inputs]
    with pytest.raises(qext.Error, match=r"CONCATENATION .* out of range for size 5"):
        model.run(*inputs)


def test_slices_that_leave_out_two_items_are_no_write_to_a_list():
    with pytest.raises(qext.UnsupportedError, match="SLICE"):
        qext.compile(serialize(*list_writes(None, step=2)))


def test_a_loop_that_changes_a_shape_needs_a_constant_number_of_rounds():
    limit, x = run_time_indices((), 3), vector()
    doubled = Op("CONCATENATION", [x, x], vector(), {"axis": 0})
    content = serialize(
        [*limit, while_layer([constant(0), limit[-1].output, vector()], 1, 2)],
        counting(vector()),
        loop_body([doubled], [x], [doubled.output]),
    )
    with pytest.raises(qext.UnsupportedError, match=r"WHILE x1 .* from int32\[4\] to int32\[8\]"):
        qext.compile(content)


@pytest.mark.parametrize("name", [NESTED, "control_flow__run_time_rounds", "control_flow__branches"])
def test_the_hosts_own_pipeline_builds_it(name):
    content = draw(name)
    module, first_values = qext.frontend.from_tflite(content)
    main, state = stock_build(module, virtual_machine=True), list(first_values.values())

    def run(*inputs):
        results = main(*inputs, *state)
        count = len(results) - len(state)
        state[:] = results[count:]
        return results[:count]

    assert_runs_like_interpreter(run, content, seeded_feeds(content, count=6))


def test_reset_brings_back_the_initializers_values():
    content = draw(NESTED)
    model = qext.compile(content)
    for _ in range(2):
        assert_runs_like_interpreter(model.run, content, seeded_feeds(content, count=6))
        model.reset()


def test_each_signature_compiles_and_keeps_its_own_state():
    def signature(name, factor):
        scaled = layer("MUL", vector(), factor)
        update = accumulate(scaled.output)
        return Graph([call_once(2), scaled, *update], outputs=[update[-2].output], signature=name)

    content = serialize(signature("up", 2), signature("down", -1), initializer())
    for name, expected in ("up", [5, 6, 7, 8]), ("down", [-1, 0, 1, 2]):
        model = qext.compile(content, signature=name)
        model.run(np.ones(4, "int32"))
        assert model.run(np.ones(4, "int32"))[0].tolist() == expected


def test_one_error_lists_every_unsupported_operator_even_inside_a_loop():
    def custom(code, x, name):
        return Op(code, [x], Tensor("int32", (4,), name=name), custom=True)

    first, x = custom("FlexErf", vector(), "erf"), vector()
    second, inner = custom("FlexErf", first.output, "again"), custom("edgetpu-custom-op", x, "inner")
    found = Op("WHERE", [Tensor("bool", (4,))], Tensor("int64", (2, 1), name="found"))
    content = serialize(
        [first, second, while_layer([constant(0), constant(3), second.output], 1, 2), found],
        counting(vector()),
        loop_body([inner], [x], [inner.output]),
    )
    with pytest.raises(qext.UnsupportedError) as error:
        qext.compile(content)
    assert "edgetpu-custom-op x1 (first at 'inner': compiled for the Edge TPU;" in str(error.value)
    for entry in "FlexErf x2 (first at 'erf')", "WHERE x1 (first at 'found'":
        assert entry in str(error.value)


@needs_real_models
def test_published_models_that_cannot_be_compiled_get_one_error():
    paths = sorted(Path(FOLDER, "refused").glob("*.tflite"))
    if not paths:
        pytest.skip("the folder of models has no refused/")
    for path in paths:
        with pytest.raises(qext.UnsupportedError, match=r"\Aunsupported operators: \w+ x\d+ \(first at .*\Z"):
            qext.compile(path)
