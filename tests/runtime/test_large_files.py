"""Weights that lie after the flatbuffer, as they must in a file of more than 2 GiB."""

import gc
import weakref

import numpy as np
import pytest
import tvm
from ai_edge_litert.interpreter import OpResolverType

import relay_qext as qext
from relay_qext.backend.cpu import entries
from relay_qext.frontend import from_tflite
from relay_qext.frontend.reader.limits import MAX_FILE_BYTES
from relay_qext.graph import Graph, TensorType, large
from relay_qext.graph.large import held_once
from relay_qext.host.reader import read_module
from relay_qext.host.writer import write_module
from relay_qext.quant import packed_matrix
from tests.support.exactness import CANONICAL, assert_runs_like_interpreter, assert_same, compile_for_set
from tests.support.hosts import stock_build
from tests.support.memory import with_peak_bytes
from tests.support.model_builder import Op, Tensor, build_model, pack
from tests.support.oracle import run_reference
from tests.support.packed_weights import dense, dequantize, lookup, weighted


def with_external_buffers(layers, width):
    rng, tensors, operators = np.random.default_rng(0), [Tensor("int8", (1, width), 0.05)], []
    for _ in range(layers):
        weights = Tensor("int8", (width, width), 0.001, data=rng.integers(-127, 128, (width, width)))
        tensors.append(tensors[0].like())
        operators.append(Op("FULLY_CONNECTED", [tensors[-2], weights, None], tensors[-1], {}))
    model, start, weights = build_model(operators), 4096, b""
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = start + len(weights), len(buffer.data)
        weights, buffer.data = weights + buffer.data.tobytes(), None
    return pack(model).ljust(start, b"\0") + weights


@pytest.mark.parametrize("target", [None, "c"])
def test_far_constants_are_reached_in_several_moves(target, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_LONGEST_OFFSET", 2**16)  # in place of 1 GiB
    content = with_external_buffers(3, 320)
    qext.compile(content, target).save(tmp_path / "model.tar")
    assert_runs_like_interpreter(qext.load(tmp_path / "model.tar").run, content)


def test_equal_large_arrays_share_their_memory_until_nothing_needs_it():
    values = np.arange(2**18, dtype="int32").reshape(512, 512)
    first, second, turned = held_once(values), held_once(values.ravel()), held_once(values.T)
    assert np.shares_memory(first, second) and not np.shares_memory(first, turned)
    assert np.array_equal(first, values) and np.array_equal(turned, values.T) and not first.flags.writeable
    pages = weakref.ref(first.base)
    del first, second
    assert pages() is None


def test_a_module_borrows_a_large_constant_and_keeps_it_alive():
    values = np.arange(2**18, dtype="int32")
    module = write_module(Graph.trace(lambda x: x + values, TensorType.of(values)), borrows=True)
    gc.collect()
    (addition,) = read_module(module).nodes()
    assert np.shares_memory(addition.operands[1], held_once(values))
    assert np.array_equal(qext.compile(module).run(values)[0], 2 * values)


def weight_only(layer):
    def operators(weight):
        real = dequantize(weight)
        return [real, layer(real.output)]

    return operators


PACKED_LAYERS = {
    "int4": (dense(rows=1), "int4"),
    "blockwise int4": (dense(rows=1), "int4", 128),
    "blockwise int2 table": (lookup(), "int2", 128),
    "weight-only int8": (weight_only(dense(rows=1)), "int8"),
    "weight-only int4": (weight_only(dense(rows=1)), "int4", 128),
    "weight-only int4 table": (weight_only(lookup()), "int4"),
}


def results(model):
    (data,) = model.inputs
    return model.run(np.arange(np.prod(data.shape)).reshape(data.shape).astype(data.dtype))[0]


@pytest.mark.parametrize("kind", PACKED_LAYERS)
def test_large_weights_are_never_widened_whole(kind, monkeypatch):
    units, depth = 1000, 4096
    content = weighted(*PACKED_LAYERS[kind], units=units, depth=depth)
    with monkeypatch.context() as patch:
        patch.setattr(large, "_LARGE_BYTES", np.inf)
        patch.setattr(packed_matrix, "_PIECE_ELEMENTS", 2**40)
        whole = qext.compile(content)
    gc.collect()  # or the weights would not be packed again
    monkeypatch.setattr(packed_matrix, "_PIECE_ELEMENTS", 2**16)
    in_pieces, peak = with_peak_bytes(lambda: qext.compile(content))
    assert peak < len(content) + units * depth * 3 // 4  # the packed constants, and less than a byte for each weight
    assert np.array_equal(in_pieces.executor.constants, whole.executor.constants)
    assert np.array_equal(results(in_pieces), results(whole))


@pytest.mark.parametrize("layer", [dense(rows=1), dense("int8", rows=1), weight_only(dense(rows=1))])
def test_canonical_forms_widen_packed_weights(layer, monkeypatch):
    content = weighted(layer, "int4", 32, "int8", units=16)
    with tvm.transform.PassContext(opt_level=0):
        expected = results(qext.compile(content))
        monkeypatch.setattr(large, "_LARGE_BYTES", 1024)
        assert np.array_equal(results(qext.compile(content)), expected)


def test_the_hosts_own_build_widens_packed_weights(monkeypatch):
    content = weighted(dense(rows=1), "int4")
    monkeypatch.setattr(large, "_LARGE_BYTES", 1024)
    assert_runs_like_interpreter(stock_build(from_tflite(content)[0]), content)


def test_a_file_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "model.tflite", "wb") as file:
        file.write(with_external_buffers(1, 4))
        file.truncate(MAX_FILE_BYTES + 1)  # a hole, which takes no room
    with pytest.raises(qext.UnsupportedError, match="the limit is 17,179,869,184"):
        qext.compile(tmp_path / "model.tflite")


def tied(weight):
    rows = lookup()(weight)
    return [rows, Op("FULLY_CONNECTED", [rows.output, weight, None], Tensor("float32", (5, weight.shape[0])), {})]


@pytest.mark.parametrize("instruction_set", ["avx512-vnni", "avx2", "neon-dotprod"])
@pytest.mark.parametrize(("dtype", "block"), [("int8", None), ("int4", 32), ("int2", None)])
def test_a_tied_table_is_stored_once(dtype, block, instruction_set):
    units, depth = 1001, 1120
    content = weighted(tied, dtype, block, units=units, depth=depth)
    model = compile_for_set(content, instruction_set)
    assert model.executor.constants.size < 1.3 * len(content)
    feeds = [[np.array([0, 63, 64, 937, 1000], "int32")]]
    expected = run_reference(content, feeds, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)[0]
    assert_same(model.run(*feeds[0]), expected)
    assert_same(qext.compile(content, CANONICAL).run(*feeds[0]), expected)
