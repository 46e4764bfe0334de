import sys
from types import SimpleNamespace

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.compiler import compile_with
from relay_qext.driver.samples import draw_sample
from relay_qext.driver.verify import child, comparison, scope
from relay_qext.driver.verify.inputs import given_invocations, seeded_invocations
from relay_qext.driver.verify.mismatch import find_mismatch
from relay_qext.driver.verify.oracle import NoReferenceError
from relay_qext.driver.verify.runtimes import oracle_for
from relay_qext.driver.verify.tolerance import EXACT, FLOAT, MIXED, find_tolerances
from relay_qext.errors import InputError
from relay_qext.frontend.converter import trace_conversion
from relay_qext.frontend.reader import read_model
from relay_qext.quant.parameters import Quantization
from relay_qext.runtime import TensorInfo
from tests.support.cases import CASES, draw
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.tiny_models import CHAIN_INPUT, accumulator, branching, chain, expected, noise, pair, two_signatures


def plant_fault(monkeypatch, in_exposed_build, faulty=None):
    """Make the compiler build `faulty`, by default the chain with unit 5 of its second layer wrong."""

    def miscompile(content, options):
        is_faulty = in_exposed_build or not options.inner_tensors
        return compile_with((faulty or chain(nudged_unit=5)) if is_faulty else content, options)

    monkeypatch.setattr(comparison, "compile_with", miscompile)


def test_a_right_model_passes_with_its_inner_tensors(chain_path):
    report = qext.verify(chain_path)
    assert report.ok, report
    assert repr(report).startswith("ok: 3 tensors equal to the interpreter's, byte for byte, over 4 runs")


def test_the_first_layer_that_differs_is_named(monkeypatch):
    plant_fault(monkeypatch, in_exposed_build=True)
    report = qext.verify(chain())
    assert not report.ok and not report
    found = report.difference
    assert (found.layer, found.operator_index, found.run, found.count, found.largest) == ("second", 1, 0, 1, 3)
    assert "layer 'second' (FULLY_CONNECTED, operator 1)" in repr(report)
    assert "1 of 12 values differ, by at most 3" in repr(report)
    assert "at [0, 5]" in repr(report)


def test_a_fault_of_the_ordinary_build_alone_is_found(monkeypatch):
    plant_fault(monkeypatch, in_exposed_build=False)
    report = qext.verify(chain())
    assert report.difference.layer == "third"
    assert "fusion or reuse of memory" in str(report)


@pytest.mark.parametrize(("in_parts", "in_whole", "ok"), [(1e-6, 1e-6, True), (0.5, 0.5, False), (0, 1e-6, False)])
def test_a_step_is_excused_only_by_the_last_bits_of_a_fused_part(monkeypatch, in_parts, in_whole, ok):
    def floor_of_difference(error):
        x, difference, floor = (Tensor("float32", (4,), name=name) for name in ("x", "difference", "floor"))
        subtract = Op("SUB", [x, constant([error] * 4, "float32")], difference, {})
        return serialize([subtract, Op("FLOOR", [difference], floor)])

    def compile_with_error(_, options):
        exposure = options.inner_tensors
        error = in_whole if exposure is None else in_parts if exposure.shows_only_cut else 0
        return compile_with(floor_of_difference(error), options)

    monkeypatch.setattr(comparison, "compile_with", compile_with_error)
    report = qext.verify(floor_of_difference(0), inputs={"x": np.float32([1, 2, 3, 4])}, runs=1)
    assert report.ok if ok else "fusion or reuse of memory" in str(report)


@pytest.mark.parametrize(
    ("model", "signature", "tensors", "layer"),
    [(accumulator, None, 3, "after"), (branching, None, 4, "else_result"), (two_signatures, "second", 2, "second_sum")],
)
def test_inner_tensors_beside_state_branches_and_signatures(monkeypatch, model, signature, tensors, layer):
    report = qext.verify(model(), signature=signature)
    assert (report.ok, report.tensors) == (True, tensors), report
    assert ("other signatures, not checked: 'first'" in str(report)) == bool(signature)
    plant_fault(monkeypatch, in_exposed_build=True, faulty=model(bump=1))
    assert qext.verify(model(), signature=signature).difference.layer.replace("then", "else") == layer


def test_a_resource_variable_is_compared_before_any_output_shows_it(monkeypatch):
    plant_fault(monkeypatch, in_exposed_build=False, faulty=accumulator(bump=1))
    assert qext.verify(accumulator(), runs=1).difference.layer == "after"


def test_the_state_of_a_later_signature_is_compared():
    lstm = CASES[next(name for name in CASES if name.startswith("lstm__seq"))](np.random.default_rng(0))
    first = Op("RESHAPE", [integers(), constant([4])], integers())
    report = qext.verify(serialize(Graph([first], signature="a"), Graph([lstm], signature="b")), signature="b")
    assert (report.ok, report.tensors) == (True, 3), report


def test_a_loops_unread_result_is_not_compared():
    def carried():
        return [Tensor("int32", (1,)), integers()]

    outside, before, inside = carried(), carried(), carried()
    loop = Op("WHILE", outside, carried(), {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    condition = Graph([Op("LESS", [before[0], constant([20])], Tensor("bool", (1,)))], inputs=before)
    count = Op("ADD", [inside[0], constant([1])], inside[0].like(), {})
    body = Graph([count], inputs=inside, outputs=[count.output, inside[1]])
    report = qext.verify(serialize(Graph([loop], outputs=loop.outputs[:1]), condition, body))
    assert (report.ok, report.tensors) == (True, 4), report  # the count, the condition, and the body's two outputs


def test_a_concatenation_that_the_interpreter_refuses_has_no_reference():
    report = qext.verify(draw("concat__int8_scale_differs"))
    assert not report.ok
    assert str(report).startswith("no reference: the interpreter refuses")


def test_the_users_inputs_are_used():
    a, b = noise((2, 5), 1), noise((2, 5), 2)
    report = qext.verify(pair(), inputs=[[a, b], {"self": a, "a:0": b}, (b, b)])
    assert (report.ok, report.runs, report.tensors) == (True, 3, 2)


def test_one_invocation_is_told_from_several(chain_model, pair_model):
    x, a = noise(), noise((2, 5))
    for inputs, count in [(x, 1), ([x], 1), ({CHAIN_INPUT: x}, 1), ([x, x], 2), ([[x], [x], [x]], 3)]:
        assert len(given_invocations(chain_model, inputs, runs=4)) == count
    assert len(given_invocations(pair_model, [a, a], runs=4)) == 1
    with pytest.raises(InputError, match="must be int8, got float32"):
        given_invocations(chain_model, x.astype(np.float32), runs=4)


def test_a_crash_of_the_interpreter_is_survived(monkeypatch, tmp_path):
    (tmp_path / "crash.py").write_text("import os; os.write(2, b'last words'); os.abort()")
    monkeypatch.setattr(child, "_PROGRAM", tmp_path / "crash.py")
    report = qext.verify(pair())
    assert not report.ok
    assert str(report).startswith("no reference: the interpreter crashed (Aborted): last words; TFLite Micro has")


def test_a_refusal_of_the_interpreter_is_quoted():
    content = serialize(Op("Mystery", [Tensor("int8", (1, 16))], Tensor("int8", (1, 16)), custom=True))
    file = read_model(content)
    refusal = pytest.raises(NoReferenceError, match=r"refuses the model.*Mystery")
    with refusal, oracle_for("reference").start(file, file.subgraphs[0], []) as runner:
        runner([noise()])


def test_a_missing_interpreter_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(qext.Error, match="pip install ai-edge-litert"):
        qext.verify(pair())


def floats(name=None, **fields):
    return Tensor("float32", (4,), name=name, **fields)


def integers(name=None, **fields):
    return Tensor("int8", (4,), 0.5, name=name, **fields)


def tolerances(*subgraphs):
    return {tensor.name: value for tensor, value in find_tolerances(read_model(serialize(*subgraphs))).items()}


@pytest.mark.parametrize(
    "path",
    [
        [("RESHAPE", floats, EXACT), ("QUANTIZE", integers, EXACT), ("TANH", integers, EXACT)],
        [("QUANTIZE", integers, EXACT), ("DEQUANTIZE", floats, EXACT), ("QUANTIZE", integers, EXACT)],
        [("TANH", floats, FLOAT), ("RESHAPE", floats, FLOAT), ("SHAPE", integers, EXACT)],
        [("TANH", floats, FLOAT), ("QUANTIZE", integers, MIXED), ("DEQUANTIZE", floats, MIXED), ("EXP", floats, MIXED)],
    ],
)
def test_only_float_arithmetic_loosens_a_comparison(path):
    operators, x = [], floats()
    for position, (code, make_tensor, _) in enumerate(path):
        operators.append(Op(code, [x], make_tensor(f"y{position}")))
        x = operators[-1].output
    found = tolerances(operators)
    assert [found[operator.output.name] for operator in operators] == [tolerance for *_, tolerance in path]


def test_a_dynamic_range_layer_is_loose_only_on_inexact_floats():
    first = Op("FULLY_CONNECTED", [floats(), integers(data=[1, 2, 3, 4])], floats("first"))
    file = read_model(serialize([first, Op("FULLY_CONNECTED", [first.output, first.inputs[1]], floats("second"))]))
    between, last = (operator.outputs[0] for operator in file.subgraphs[0].operators)
    assert (find_tolerances(file)[between], find_tolerances(file)[last]) == (FLOAT, MIXED)
    assert find_tolerances(file, fed={between})[last] == FLOAT


def test_looseness_passes_through_a_variable_to_the_next_run():
    handle = Op("VAR_HANDLE", [], Tensor("resource", ()), {"shared_name": "v"})
    read = Op("READ_VARIABLE", [handle.output], floats("read"))
    update = Op("TANH", [floats()], floats())
    assert (
        tolerances([handle, read, update, Op("ASSIGN_VARIABLE", [handle.output, update.output], [])])["read"] == FLOAT
    )


def test_a_loops_counter_stays_exact_beside_its_floats():
    def carried(*names):
        return [Tensor("int32", (), name=names[0]), floats(names[1])]

    before, inside, after = carried(None, None), carried(None, None), carried("count", "value")
    loop = Op("WHILE", carried(None, None), after, {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    condition = Graph([Op("LESS", [before[0], constant(3)], Tensor("bool", ()))], inputs=before)
    body = [Op("ADD", [inside[0], constant(1)], inside[0].like()), Op("TANH", [inside[1]], floats())]
    found = tolerances(loop, condition, body)
    assert (found["count"], found["value"]) == (EXACT, FLOAT)


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "tolerance", "largest"),
    [
        ([127, 0], [-128, 0], "int8", EXACT, 255),
        ([2**62 + 1], [2**62], "int64", EXACT, 1),
        ([np.nan, np.inf, 1.00009], [np.nan, np.inf, 1], "float32", FLOAT, None),
        ([1 + 2**-13], [1], "float32", FLOAT, 2**-13),
        ([np.nan, 1], [0, 1], "float32", MIXED, np.inf),
        ([np.inf, 1e9], [-np.inf, 1e9], "float32", MIXED, np.inf),
        ([3e38, 1], [np.inf, 1], "float32", MIXED, np.inf),
        ([1], [0], "float32", MIXED, 1),
        ([1] + [0] * 99, [0] * 100, "bool", MIXED, None),
        ([1] + [0] * 9, [0] * 10, "bool", MIXED, 1),
        ([0, 0], [[0, 0]], "int8", MIXED, np.inf),
        (5, 7, "int32", EXACT, 2),
    ],
)
def test_tensors_are_measured(actual, expected, dtype, tolerance, largest):
    mismatch = find_mismatch(np.array(actual, dtype), np.array(expected, dtype), tolerance, None)
    assert (mismatch.largest if mismatch else None) == largest


def test_complex_numbers_are_compared_with_their_pairs_of_parts():
    expected = np.complex64([1 + 2j, 3])
    assert find_mismatch(np.float32([[1, 2], [3, 0]]), expected, EXACT, None) is None
    assert find_mismatch(np.float32([[1, -2], [3, 0]]), expected, FLOAT, None).largest == 4


def test_the_relative_error_of_integers_is_that_of_their_reals():
    actual, expected = np.array([101], np.int8), np.array([100], np.int8)
    assert find_mismatch(actual, expected, MIXED, Quantization.of(1, 0)) is None
    assert "relative error is 0.1," in find_mismatch(actual, expected, MIXED, Quantization.of(1, 90)).detail


@pytest.mark.parametrize(("dtype", "low", "high"), [("int8", -128, 127), ("uint8", 0, 255)])
def test_samples_cover_the_whole_range_and_also_a_narrow_one(dtype, low, high):
    tensor, generator = TensorInfo("x", (1, 64, 64, 3), dtype, 1.0, low), np.random.default_rng(0)
    wide, smooth, narrow, _ = (draw_sample(tensor, low, high, generator, variant).astype(int) for variant in range(4))
    assert len(np.unique(wide)) == 256
    assert (smooth.min(), smooth.max()) == (low, high)
    assert np.abs(np.diff(smooth, axis=2)).mean() < np.abs(np.diff(wide, axis=2)).mean() / 4
    assert 16 < len(np.unique(narrow)) < 128


def test_seeded_indices_are_valid_and_repeatable():
    indices, table = Tensor("int32", (200,)), Tensor("float32", (9, 5), data=np.zeros((9, 5)))
    moved = Op("RESHAPE", [indices, constant([200])], indices.like())
    gather = Op("GATHER", [table, moved.output], Tensor("float32", (9, 200)), {"axis": 1})
    subgraph = read_model(serialize([moved, gather])).subgraphs[0]
    model = SimpleNamespace(inputs=[TensorInfo("indices", (200,), "int32")])
    first, again, other = (np.array(seeded_invocations(model, subgraph, seed, 4)) for seed in (0, 0, 1))
    assert np.unique(first).tolist() == [0, 1, 2, 3, 4]
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def amplifier(x, stages, nudge=0):
    """Layers that take the logistic function, and keep only its last bits: the fraction of a large multiple."""
    layers = []
    for stage in range(stages):

        def add(code, operands, name, stage=stage):
            options = {} if code in ("ADD", "MUL", "SUB") else None
            layers.append(Op(code, operands, Tensor("float32", (256,), name=f"{name}{stage}"), options))
            return layers[-1].output

        large = add("MUL", [add("LOGISTIC", [x], "squashed"), constant([2.0**18], "float32")], "large")
        fraction = add("SUB", [large, add("FLOOR", [large], "whole")], "fraction")
        x = add("ADD", [fraction, constant([-0.4 + nudge * (stage == stages - 1)], "float32")], "centred")
    return layers


def amplifying(nudge=0):
    return serialize(amplifier(Tensor("float32", (256,)), 3, nudge))


def looping(layers_of, like):
    """Three rounds of the layers that `layers_of` makes from the carried tensor."""
    outside, before, inside, after = ([Tensor("int32", (1,)), like.like()] for _ in range(4))
    outside[0], after[1].name = constant([0]), "looped"
    loop = Op("WHILE", outside, after, {"cond_subgraph_index": 1, "body_subgraph_index": 2})
    condition = Graph([Op("LESS", [before[0], constant([3])], Tensor("bool", (1,)))], inputs=before)
    count, layers = Op("ADD", [inside[0], constant([1])], inside[0].like(), {}), layers_of(inside[1])
    body = Graph([count, *layers], inputs=inside, outputs=[count.output, layers[-1].output])
    return serialize(Graph([loop], outputs=after[1:]), condition, body)


def amplifying_loop(nudge=0):
    return looping(lambda x: amplifier(x, 1, nudge), Tensor("float32", (256,)))


@pytest.mark.parametrize("model", [amplifying, amplifying_loop])
def test_a_model_that_amplifies_last_bits_passes(model):
    x = np.random.default_rng(0).uniform(-1, 1, 256).astype(np.float32)
    assert find_mismatch(qext.compile(model()).run(x)[0], expected(model(), x)[0], MIXED, None), "it must drift"
    report = qext.verify(model(), inputs=x)
    assert report.ok, report


def test_a_small_fault_is_named_at_any_depth(monkeypatch):
    plant_fault(monkeypatch, in_exposed_build=True, faulty=amplifying(nudge=1e-3))
    assert qext.verify(amplifying()).difference.layer == "centred2"


@pytest.mark.parametrize(("model", "layer"), [(amplifying, "centred2"), (amplifying_loop, "looped")])
def test_a_small_fault_of_the_ordinary_build_is_found_after_drift(monkeypatch, model, layer):
    plant_fault(monkeypatch, in_exposed_build=False, faulty=model(nudge=1e-3))
    assert qext.verify(model()).difference.layer == layer


def test_a_fault_in_a_loops_body_is_named(monkeypatch):
    plant_fault(monkeypatch, in_exposed_build=True, faulty=amplifying_loop(nudge=1e-3))
    report = qext.verify(amplifying_loop())
    assert report.difference.layer == "centred0"
    assert "inside subgraph 2, called by" in str(report) and "(WHILE, operator 0)" in str(report)


def test_a_mean_whose_terms_cancel_passes_and_a_wrong_one_does_not(monkeypatch):
    def mean(offset):
        moved = Op("ADD", [Tensor("float32", (4, 512)), constant([offset], "float32")], Tensor("float32", (4, 512)), {})
        return serialize([moved, Op("MEAN", [moved.output, constant([1])], floats("mean"), {})])

    x = np.random.default_rng(0).normal(size=(4, 512)).astype(np.float32)
    x -= x.mean(axis=1, keepdims=True)
    assert qext.verify(mean(0), inputs=x).ok
    plant_fault(monkeypatch, in_exposed_build=False, faulty=mean(1e-5))
    assert qext.verify(mean(0), inputs=x).difference.layer == "mean"


def test_every_signature_is_checked(monkeypatch):
    report = qext.verify(two_signatures())
    assert (report.ok, report.tensors, report.signatures) == (True, 4, ("first", "second"))
    plant_fault(monkeypatch, in_exposed_build=True, faulty=two_signatures(bump=1))
    assert "layer 'second_sum' (ADD, operator 0), signature 'second'" in str(qext.verify(two_signatures()))


def test_inputs_and_shapes_go_to_the_signature_that_they_fit():
    def graph(key):
        x = Tensor("int8", (4,), 0.5, name=f"{key}_x", shape_signature=(-1,))
        return Graph([Op("ADD", [x, x], integers(), {})], signature=key)

    content = serialize(graph("a"), graph("b"))
    report = qext.verify(content, shape_dict={"b_x": [9]}, inputs={"b_x": noise((9,))})
    assert report.ok and report.notes == ("signature 'a': the inputs do not fit, so they are made up",)
    with pytest.raises(InputError, match="no input 'c_x'; its inputs are 'a_x', 'b_x'"):
        qext.verify(content, shape_dict={"c_x": [9]})
    with pytest.raises(InputError, match="must be int8"):
        qext.verify(content, inputs=np.zeros(4, np.float32))


def test_a_fault_of_the_interpreter_is_named_where_the_layer_differs(monkeypatch):
    def with_a_known_fault(file, *arguments):
        conversion = trace_conversion(file, *arguments)
        conversion.runtime_faults[file.subgraphs[0].operators[1]] = "it drops the bias"
        return conversion

    monkeypatch.setattr(scope, "trace_conversion", with_a_known_fault)
    plant_fault(monkeypatch, in_exposed_build=True)
    report = qext.verify(chain())
    assert not report.ok and "the interpreter has a known fault here: it drops the bias" in str(report)
    assert "ours is the result that the file declares" in str(report)


def lookup(rows=5):
    table = Tensor("int8", (rows,), 0.5, data=np.arange(rows))
    return serialize(Op("GATHER", [table, Tensor("int32", (4,))], integers("found"), {"axis": 0}))


def test_both_stopping_is_agreement_and_one_alone_is_not(monkeypatch):
    inputs = [np.int32([0, 1, 2, 5]), np.int32([4, 3, 2, 1])]
    report = qext.verify(lookup(), inputs=inputs)
    assert report.ok and "run 0: the model and the interpreter both stop" in str(report), report
    plant_fault(monkeypatch, in_exposed_build=True, faulty=lookup(rows=6))
    assert "the interpreter stops, and the model does not" in qext.verify(lookup(), inputs=inputs).difference.detail
    plant_fault(monkeypatch, in_exposed_build=True, faulty=lookup(rows=4))
    assert "the model stops, and the interpreter does not" in qext.verify(lookup(), inputs=inputs).difference.detail


def test_a_negative_exponent_is_a_stop_and_not_a_refusal():
    a, b = Tensor("int32", (2,)), Tensor("int32", (2,))
    report = qext.verify(serialize(Op("POW", [a, b], a.like())), inputs=[np.int32([2, 3]), np.int32([1, -1])])
    assert report.ok and "both stop" in str(report), report


def test_made_up_inputs_avoid_a_stop():
    a, b = Tensor("int8", (2048,)), Tensor("int8", (2048,))
    report = qext.verify(serialize(Op("FLOOR_DIV", [a, b], a.like())))
    assert report.ok and not report.notes, report
