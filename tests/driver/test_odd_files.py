"""A file that is odd but valid gives the interpreter's results, through every command."""

import io
import json
import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import relay_qext as qext
from relay_qext.host.dialect import expressions
from tests.support.cross import Platform
from tests.support.exactness import assert_same, seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, build_model, constant, pack, serialize
from tests.support.tiny_models import accumulator, chain, expected, noise

EVIL = 'a"]; */ /* // # %x @y ??/\nEVIL\r\x1b[2J\u202e模\\'
NAMES = [EVIL, EVIL, "", "../x.npy", "main", "7"]
DUMPS = "relay", "tir", "ll", "asm"


def awkward():
    """Hostile, equal and absent names; unused, scalar and empty inputs; no bias; outputs that no operator writes."""
    shapes = (2, 4), (), (0, 4), (3,), (2, 4), (1,)
    x, scalar, empty, _unused, passed, other = inputs = [
        Tensor("int8", shape, 0.5, name=name) for shape, name in zip(shapes, NAMES, strict=True)
    ]
    weights = Tensor("int8", (3, 4), 1 / 256, data=noise((3, 4)) | 1, name=EVIL)
    layers = [
        Op("ADD", [x, scalar], Tensor("int8", (2, 4), 1.0, name=EVIL), {}),
        Op("FULLY_CONNECTED", [x, weights, None], Tensor("int8", (2, 3), 0.5, name=""), {}),
        Op("MAXIMUM", [empty, other], empty.like()),
        Op("MUL", [scalar, scalar], Tensor("int8", (), 32.0, name=f"{EVIL}\0"), {}),
    ]
    outputs = [*(layer.output for layer in layers), passed, passed, weights, constant(7), empty]
    return serialize(Graph(layers, inputs, outputs, name=EVIL, signature=EVIL))


def assert_is_text(printed):
    """No name has begun a line or brought a control character along."""
    assert printed.replace("\n", "").replace("\t", "").isprintable()
    assert not re.search("^EVIL", printed, re.MULTILINE)


def test_an_awkward_model_through_every_command(tvmc):
    content = awkward()
    Path("model").write_bytes(content)
    assert tvmc(f"compile model --dump-code {','.join(DUMPS)}").status == 0
    for suffix in DUMPS:
        assert_is_text(Path(f"module.tar.{suffix}").read_bytes().decode())

    names = [tensor["name"] for tensor in json.loads(tvmc("inspect module.tar --json").out)["subgraphs"][0]["inputs"]]
    assert names == [EVIL, f"{EVIL}_1", "tensor_5", *NAMES[3:]]
    (feed,) = seeded_feeds(content, 1)
    np.savez("x.npz", **dict(zip(names, feed, strict=True)))
    assert tvmc("run module.tar -i x.npz -o y.npz").status == 0
    assert_same(list(np.load("y.npz").values()), expected(content, *feed))

    for line in (
        "run module.tar --profile --number 1 --print-top 2",
        f"verify model -i x.npz --input-shapes {shlex.quote(f'{EVIL}:[2,4]')}",
        "inspect module.tar",
        "inspect model",
        "inspect model --dot",
        f"inspect model --tensor {shlex.quote(EVIL)}",
    ):
        result = tvmc(line)
        assert result.status == 0 and result.out, result
        assert_is_text(result.out + result.err)


@pytest.mark.parametrize("target", ["llvm -mcpu=native", "c"])
def test_an_awkward_model_as_a_standalone_library(target):
    Platform(target, linking="").assert_exact({"awkward": awkward()})


def test_a_hostile_name_of_state_matches_its_parameter():
    content = accumulator().replace(b"total", b"*/\n/*")
    module, first_values = qext.frontend.from_tflite(content)
    assert list(first_values) == [expressions.name_of(module["main"].params[-1])] == [r"*\/\n/\*"]
    assert list(qext.compile(module, "llvm").read_state()) == ["*/\n/*"]


def test_a_custom_operators_name_stays_text_in_an_error():
    with pytest.raises(qext.UnsupportedError) as caught:
        qext.compile(serialize(Op(EVIL, [Tensor("int8", (1,))], Tensor("int8", (1,)), custom=True)))
    assert str(caught.value).isprintable()


def test_an_input_that_is_listed_twice(tvmc):
    x = Tensor("int8", (4,), 0.5)
    content = serialize(Graph([Op("ADD", [x, x], x.like(), {})], inputs=[x, x]))
    Path("model").write_bytes(content)
    feed = noise((4,), 1), noise((4,), 2)
    assert_same(qext.compile(content).run(*feed), expected(content, *feed))
    assert [tvmc(line).status for line in ("compile model", "run module.tar", "verify model")] == [0, 0, 0]


def old_with_labels():
    """The chain with only deprecated operator codes, its buffers behind the flatbuffer, and a zip behind those."""
    model, start, stored = schema.ModelT.InitFromPackedBuf(chain()), 4097, b""
    model.operatorCodes[0].builtinCode = 0
    for index, buffer in enumerate(model.buffers[1:], 1):
        model.buffers[index] = schema.BufferT(offset=start + len(stored), size=buffer.data.size)
        stored += buffer.data.tobytes()
    file = io.BytesIO(pack(model).ljust(start, b"\0") + stored)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return file.getvalue()


def test_the_content_decides_however_it_is_stored_and_named(tvmc):
    name = "My modèle 模型.ZIP"
    Path(name).write_bytes(old_with_labels())
    assert tvmc(f"compile '{name}' -o '{name} out'").status == 0
    with open("INPUT", "wb") as file:
        np.save(file, noise())
    assert tvmc(f"run '{name} out' -i INPUT -o y").status == 0
    assert_same(list(np.load("y.npz").values()), expected(chain(), noise()))
    assert tvmc(f"verify '{name}'").status == 0
    assert tvmc(f"inspect '{name}'") == tvmc("inspect chain.tflite")


def test_a_saved_array_may_be_byte_swapped_and_in_fortran_order(tvmc):
    x = Tensor("int16", (3, 5), 1 / 3, name="x")
    content = pack(build_model(Op("QUANTIZE", [x], Tensor("int8", (3, 5), 90.0))))
    qext.compile(content).save("model.tar")
    ((array,),) = seeded_feeds(content, 1)
    stored = np.asfortranarray(array.astype(array.dtype.newbyteorder()))
    np.save("x.npy", stored)
    np.savez_compressed("x.npz", x=stored)
    for name in "x.npy", "x.npz":
        assert tvmc(f"run model.tar -i {name} -o y.npz").status == 0
        assert_same(list(np.load("y.npz").values()), expected(content, array))


def test_a_terminal_that_lacks_a_letter_gets_an_escape(tvmc, monkeypatch):
    Path("model").write_bytes(awkward())
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert tvmc("inspect model").status == 0
    assert rb"\u6a21" in terminal.buffer.getvalue()
