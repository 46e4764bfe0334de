"""Weights that lie after the flatbuffer, as they must in a file of more than 2 GiB."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend.cpu import entries
from relay_qext.frontend.reader.limits import MAX_FILE_BYTES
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


def test_a_file_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "model.tflite", "wb") as file:
        file.write(with_external_buffers(1, 4))
        file.truncate(MAX_FILE_BYTES + 1)  # a hole, which takes no room
    with pytest.raises(qext.UnsupportedError, match="the limit is 17,179,869,184"):
        qext.compile(tmp_path / "model.tflite")
