"""A run stops where the interpreter's does, names the layer, and leaves the model usable."""

import os
import signal
import subprocess
import tarfile
import threading

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.op.check import Check
from relay_qext.runtime.executor import status
from relay_qext.transform.interface import Interface
from relay_qext.transform.status import with_status
from tests.support.cases.control_flow import accumulate, body, call_once, counting, if_layer, initializer, while_layer
from tests.support.exactness import assert_same
from tests.support.hosts import stock_build
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize
from tests.support.oracle import run_reference


def ints(*shape, name=None):
    return Tensor("int32", shape, name=name)


def quantized(dtype="int8", zero_point=3):
    return Tensor(dtype, (2,), 0.5, zero_point)


def pair(code, dtype="int32", options=None):
    return Op(code, [constant([7, -9], dtype), Tensor(dtype, (2,))], Tensor(dtype, (2,)), options)


def lookup(indices, size=4, name="picked"):
    return Op("GATHER", [constant(np.arange(size) * 10), indices], ints(*indices.shape, name=name), {})


TABLE = constant(np.arange(12).reshape(3, 4))
COORDINATES = [[[2, 3]], [[0, 0]], [[0, 4]], [[1, -1]], [[3, 0]]]
DIVISORS = [[1, -2], [3, 0], [-1, 1]]
# A layer of one input, and values of that input on both sides of each condition.
LAYERS = {
    "gather": (Op("GATHER", [TABLE, ints(2)], ints(3, 2), {"axis": 1}), [[0, 3], [0, 4], [-1, 0]]),
    "gather_int64": (Op("GATHER", [TABLE, Tensor("int64", (1,))], ints(1, 4), {}), [[2], [3], [2**32]]),
    "gather_batches": (
        Op("GATHER", [TABLE, ints(3)], ints(3), {"axis": 1, "batch_dims": 1}),
        [[3, 0, 3], [4, 0, 0]],
    ),
    "gather_nd": (Op("GATHER_ND", [TABLE, ints(1, 2)], ints(1)), COORDINATES),
    "embedding": (Op("EMBEDDING_LOOKUP", [ints(2), TABLE], ints(2, 4)), [[0, 2], [3, 0], [0, -1]]),
    "scatter_nd": (Op("SCATTER_ND", [ints(1, 2), constant([5]), constant([3, 4])], ints(3, 4)), COORDINATES),
    "sparse_to_dense": (
        Op("SPARSE_TO_DENSE", [ints(1, 2), constant([3, 4]), constant([5]), constant(0)], ints(3, 4), {}),
        COORDINATES,
    ),
    "segments": (Op("UNSORTED_SEGMENT_SUM", [TABLE, ints(3), constant(2)], ints(2, 4)), [[0, -1, 1], [0, 2, 1]]),
    "reverse_sequence": (
        Op("REVERSE_SEQUENCE", [TABLE, ints(3)], ints(3, 4), {"seq_dim": 1, "batch_dim": 0}),
        [[4, -1, 2], [5, 1, 1]],
    ),
    "slice": (Op("SLICE", [TABLE, ints(2), constant([1, 2])], ints(1, 2)), [[2, 2], [0, 3], [1, -1], [3, 0]]),
    "slice_of_whole_rows": (Op("SLICE", [TABLE, ints(2), constant([1, 4])], ints(1, 4)), [[2, 0], [0, 1]]),
    "div": (pair("DIV", options={}), DIVISORS),
    "div_extreme": (Op("DIV", [constant([-(2**31)]), ints(1)], ints(1), {}), [[-1], [0]]),
    "div_int8": (
        Op("DIV", [Tensor("int8", (2,), 0.5, 3, data=[9, 40]), quantized()], quantized(), {}),
        [[0, 5], [5, 3]],
    ),
    "floor_div": (pair("FLOOR_DIV"), DIVISORS),
    "floor_div_float": (pair("FLOOR_DIV", "float32"), [*DIVISORS, [-0.0, 1]]),
    "floor_mod": (pair("FLOOR_MOD", "int64"), DIVISORS),
    "pow": (pair("POW"), [[0, 3], [2, -1]]),
    "sqrt": (Op("SQRT", [quantized()], quantized()), [[3, 90], [2, 90]]),
    "rsqrt": (Op("RSQRT", [quantized()], quantized()), [[3, 90], [90, 2]]),
    "rsqrt_int16": (Op("RSQRT", [quantized("int16", 0)], quantized("int16", 0)), [[0, 900], [900, -1]]),
}


def reference_or_none(content, feed):
    try:
        return run_reference(content, [feed])[0]
    except RuntimeError:
        return None


def evaluated(content, feed):
    """The outputs in NumPy, or None if the status reports a failure."""
    *outputs, code = with_status(convert_file(read_model(content)), interruptible=False).apply(feed)
    return None if code else outputs


def failures(*subgraphs):
    return Interface.of(with_status(convert_file(read_model(serialize(*subgraphs))), interruptible=False)).failures


@pytest.mark.parametrize("name", LAYERS)
def test_it_stops_exactly_where_the_interpreter_does(name):
    layer, values = LAYERS[name]
    content, (tensor,), stops = serialize(layer), Graph([layer]).inputs, set()
    for value in values:
        feed = [np.array(value, tensor.dtype)]
        expected, actual = reference_or_none(content, feed), evaluated(content, feed)
        assert (actual is None) == (expected is None), value
        assert_same(actual or [], expected or [])
        stops.add(expected is None)
    assert stops == {False, True}


@pytest.mark.parametrize(
    ("layer", "inside", "outside"),
    [
        (LAYERS["reverse_sequence"][0], [1, 4, 1], [1, 5, 1]),
        (Op("STRIDED_SLICE", [TABLE, ints(1), *[constant([1])] * 2], ints(4), {"shrink_axis_mask": 1}), [-7], [3]),
    ],
)
def test_it_stops_where_the_interpreter_leaves_a_tensor_unawares(layer, inside, outside):
    content = serialize(layer)
    assert_same(evaluated(content, [np.int32(inside)]), run_reference(content, [[np.int32(inside)]])[0])
    assert evaluated(content, [np.int32(outside)]) is None


def test_a_slice_by_offset_must_fit():
    """The interpreter crashes on this file, whatever the start."""
    operands = [TABLE, ints(1), constant([2]), constant([1])]
    content = serialize(Op("STRIDED_SLICE", operands, ints(2, 4), {"offset": True}))
    assert evaluated(content, [np.int32([1])])[0].tolist() == TABLE.data[1:].tolist()
    assert evaluated(content, [np.int32([2])]) is None


def clamp(high):
    low = Op("MAXIMUM", [ints(2), constant(0)], ints(2))
    return [low, Op("MINIMUM", [low.output, constant(high)], ints(2))]


@pytest.mark.parametrize(
    ("layers", "size"),
    [
        (clamp(3), 4),
        ([Op("CAST", [Tensor("uint8", (2,))], ints(2))], 256),
        ([Op("FLOOR_MOD", [ints(2), constant(5)], ints(2))], 5),
        ([Op("ARG_MAX", [Tensor("float32", (2, 6)), constant(1)], ints(2), {"output_type": "int32"})], 6),
        ([Op("TOPK_V2", [Tensor("float32", (7,)), constant(2)], [Tensor("float32", (2,)), ints(2)])], 7),
    ],
)
def test_there_is_no_check_where_the_range_is_known(layers, size):
    indices = layers[-1].outputs[-1]
    assert not failures([*layers, lookup(indices, size)])
    assert failures([*layers, lookup(indices, size - 1)])


def test_a_range_that_may_wrap_proves_nothing():
    low = Op("MAXIMUM", [ints(2), constant(0)], ints(2))
    following = Op("ADD", [low.output, constant(1)], ints(2), {})
    assert failures([low, following, Op("DIV", [ints(2), following.output], ints(2), {})])


def test_a_root_is_not_checked_if_its_operand_cannot_be_negative():
    clamped = Op("ADD", [quantized(), quantized()], quantized(), {"fused_activation_function": "RELU"})
    assert not failures([clamped, Op("RSQRT", [clamped.output], quantized())])
    assert not failures(Op("RSQRT", [quantized(zero_point=-128)], quantized()))


def two_checks_and_a_state():
    """Adds table[x] / y to a variable, which starts as [1, 2, 3, 4]."""
    picked = lookup(ints(4, name="x"))
    quotient = Op("FLOOR_DIV", [picked.output, ints(4, name="y")], ints(4, name="quotient"))
    update = accumulate(quotient.output)
    return serialize(Graph([call_once(1), picked, quotient, *update], outputs=[update[-2].output]), initializer())


GOOD, PAST_THE_TABLE, ZEROS = np.int32([1, 2, 3, 1]), np.int32([0, 4, 0, 0]), np.zeros(4, np.int32)


@pytest.mark.parametrize("target", [None, "c", "opencl"])
def test_the_error_names_the_first_layer_and_the_state_is_kept(target, tmp_path):
    if target == "opencl":
        pytest.importorskip("pyopencl")
    content = two_checks_and_a_state()
    qext.compile(content, target).save(tmp_path / "model.tar")
    model = qext.load(tmp_path / "model.tar")
    for expected in run_reference(content, [[GOOD, GOOD]] * 2):
        with pytest.raises(qext.RunError, match=r"^GATHER picked: an index is out of range for size 4$"):
            model.run(PAST_THE_TABLE, ZEROS)
        with pytest.raises(qext.RunError, match=r"^FLOOR_DIV quotient: division by zero$"):
            model.run(GOOD, ZEROS)
        assert_same(model.run(GOOD, GOOD), expected)


def test_a_cuda_model_has_a_status():
    manifest = qext.compile(walk(), "cuda").manifest
    assert manifest.status
    assert not manifest.work_limit
    assert manifest.failures == ("GATHER picked: an index is out of range for size 4",)


def walk(in_condition=False):
    """Counts to a limit, and looks each count up in a table of 4."""
    count, limit, value = ints(), ints(), ints()
    picked = lookup(count)
    loop = while_layer([constant(0), ints(), constant(0)], 1, 2)
    if not in_condition:
        return serialize(loop, counting(ints()), body([picked], [value], [picked.output], count))
    test = Op("LESS", [picked.output, limit], Tensor("bool", ()))
    kept = ints()
    return serialize(loop, Graph([picked, test], [count, limit, value]), body([], [kept], [kept]))


@pytest.mark.parametrize(("in_condition", "limit"), [(False, 4), (True, 30)])
def test_a_failure_ends_its_loop(in_condition, limit):
    content = walk(in_condition)
    model = qext.compile(content)
    with pytest.raises(qext.RunError, match="GATHER picked"):
        model.run(np.int32(2**31 - 1))
    assert_same(model.run(np.int32(limit)), run_reference(content, [[np.array(limit, np.int32)]])[0])


def test_a_constant_fails_at_compile_time_only_if_it_is_sure_to_run():
    wrong, x, y = lookup(constant([0, 1, 2, 9])), ints(4), ints(4)
    with pytest.raises(qext.ModelError, match=r"GATHER.*the index 9 is out of range"):
        qext.compile(serialize(wrong))
    choice = if_layer(Tensor("bool", ()), [ints(4)], 1, 2)
    model = qext.compile(serialize(choice, Graph([wrong], [x]), Op("NEG", [y], ints(4))))
    with pytest.raises(qext.RunError, match="GATHER picked: the index 9"):
        model.run(np.True_, GOOD)
    assert_same(model.run(np.False_, GOOD), [-GOOD])


def test_a_check_passes_constants_that_hold():
    assert Check("never")(GOOD, np.True_) is GOOD


def stepping():
    """Steps by 2 modulo 2^32 until it meets its input, so never if that is odd."""
    value, goal, old, kept = ints(), ints(), ints(), ints()
    differs = Op("NOT_EQUAL", [value, goal], Tensor("bool", ()))
    step = Op("ADD", [old, constant(2)], ints(), {})
    loop = while_layer([constant(0), ints()], 1, 2)
    return serialize(loop, Graph([differs], [value, goal]), Graph([step], [old, kept], [step.output, kept]))


@pytest.mark.parametrize("target", [None, "c"])
def test_ctrl_c_ends_an_endless_loop(target, monkeypatch, usual_ctrl_c):
    monkeypatch.setattr(status, "_SHORT_RUN", 1000)
    model = qext.compile(stepping(), target)
    assert model.run(np.int32(4))[0] == 4
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.run(np.int32(1))
    for goal in 6, 20_000_000, 8, 8:  # the long run is given up once, and the next starts on the other thread
        assert model.run(np.int32(goal))[0] == goal


def test_tvms_own_build_stops_too():
    run = stock_build(qext.frontend.from_tflite(serialize(lookup(ints(4))))[0])
    with pytest.raises(Exception, match="GATHER picked: an index is out of range"):
        run(PAST_THE_TABLE)
    assert_same(run(GOOD), [GOOD * 10])


def test_tvms_own_build_stops_inside_a_loop():
    run = stock_build(qext.frontend.from_tflite(walk())[0], virtual_machine=True)
    with pytest.raises(Exception, match="GATHER picked"):
        run(np.array(5, np.int32))
    assert run(np.array(4, np.int32))[2] == 30


def test_a_check_survives_canonicalize():
    module = qext.transform.Canonicalize()(qext.frontend.from_tflite(serialize(lookup(ints(4))))[0])
    with pytest.raises(qext.RunError, match="GATHER picked"):
        qext.compile(module).run(PAST_THE_TABLE)


def test_the_command_exits_with_1(tmp_path, capsys):
    qext.compile(two_checks_and_a_state()).save(tmp_path / "model.tar")
    np.savez(tmp_path / "inputs.npz", x=GOOD, y=ZEROS)
    assert main(["run", str(tmp_path / "model.tar"), "--inputs", str(tmp_path / "inputs.npz")]) == 1
    assert "FLOOR_DIV quotient: division by zero" in capsys.readouterr().err


PROGRAM = r"""
#include <stdio.h>
#include "net.h"
static _Alignas(64) char arena[NET_ARENA_BYTES];
static int32_t good[] = {1, 2, 3, 1}, past[] = {0, 4, 0, 0}, zeros[4], result[4];
static void run(const void *x, const void *y) {
  int code = net_run(arena, (const void *[]){x, y}, (void *[]){result});
  printf("%d %d\n", code, (int)result[0]);
}
int main(void) {
  net_reset(arena);
  run(past, zeros), run(good, zeros), run(good, good);
  puts(NET_FAILURE_3);
}
"""


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_standalone_library_returns_the_failures_code(target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.tflite").write_bytes(two_checks_and_a_state())
    (tmp_path / "main.c").write_text(PROGRAM)
    assert main(f"compile net.tflite -f standalone --module-name net --target {target} -o net.tar".split()) == 0
    with tarfile.open("net.tar") as tar:
        tar.extractall(filter="data")
    subprocess.run(["cc", "main.c", "net.o", "-lm", "-o", "main"], check=True)
    lines = subprocess.check_output(["./main"], text=True).splitlines()
    assert lines == ["2 0", "3 0", "0 11", "FLOOR_DIV quotient: division by zero"]
