"""Weights that lie after the flatbuffer, as they must in a file of more than 2 GiB."""

import gc
import weakref

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend.cpu import entries
from relay_qext.frontend.reader.limits import MAX_FILE_BYTES
from relay_qext.graph import Graph, TensorType
from relay_qext.graph.large import held_once
from relay_qext.host.reader import read_module
from relay_qext.host.writer import write_module
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.model_builder import Op, Tensor, build_model, pack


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


def test_a_file_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "model.tflite", "wb") as file:
        file.write(with_external_buffers(1, 4))
        file.truncate(MAX_FILE_BYTES + 1)  # a hole, which takes no room
    with pytest.raises(qext.UnsupportedError, match="the limit is 17,179,869,184"):
        qext.compile(tmp_path / "model.tflite")
