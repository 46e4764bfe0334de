"""Each command answers broken input with exit code 4 and the cause, and Python with a `qext.Error`."""

import gzip
import io
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import relay_qext as qext
from tests.frontend.test_reader_errors import FOREIGN_FILES, altered
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.tiny_models import CHAIN_INPUT, chain, convolution, noise


def damaged(part, **fields):
    return altered(schema.ModelT.InitFromPackedBuf(convolution()), part, fields)


def for_accelerator(code):
    return serialize(Op(code, [Tensor("uint8", (1, 4), 0.5)], Tensor("uint8", (1, 4), 0.5), b"\x01code", custom=True))


def with_external_weights():
    model = schema.ModelT.InitFromPackedBuf(convolution())
    model.externalBufferGroups = [schema.ExternalBufferGroupT(name="weights.bin")]
    model.externalBuffers = [schema.ExternalBufferT(id=1, length=162)]
    return altered(model, "weights", {"buffer": 0, "externalBuffer": 1})


UNREADABLE = {
    **{cause: FOREIGN_FILES[cause] for cause in ("is empty", "HTML", "Git LFS", "ONNX", "Keras", "PyTorch")},
    "truncated": chain()[:900],
    "tensor index 99 is out of range": damaged("operator", inputs=[0, 99, 2]),
    "cycle": damaged("operator", inputs=[3, 1, 2]),
    "too short": damaged("weights", shape=[6, 3, 3, 4]),
    "zero point must fit int32": damaged("quantization", zeroPoint=[2**31]),
    "2 scales for axis 0": damaged("quantization", scale=[1, 1]),
}
# `inspect` lists these, with the cause.
UNCOMPILABLE = {
    "tensor 't1': its data is in a separate file": with_external_weights(),
    "compiled for the Edge TPU": for_accelerator("edgetpu-custom-op"),
    "compiled for Ethos-U": for_accelerator("ethos-u"),
    "stride": damaged("options", strideW=0),
    "CONV_2D.*does not fit": damaged("input", shape=[1, 5, 4, 4]),
}


def assert_refused(tvmc, line, cause):
    files = sorted(os.listdir())
    result = tvmc(line)
    assert (result.status, result.out) == (4, ""), result
    assert re.search(cause, result.err) and "error: unexpected" not in result.err and len(result.err.splitlines()) <= 4
    assert sorted(os.listdir()) == files


@pytest.mark.parametrize("cause", UNREADABLE | UNCOMPILABLE)
def test_a_broken_model(tvmc, cause):
    Path("model.tflite").write_bytes((UNREADABLE | UNCOMPILABLE)[cause])
    for command in "compile", "compile -f standalone", "verify":
        assert_refused(tvmc, f"{command} model.tflite", cause)
    if cause in UNREADABLE:
        assert_refused(tvmc, "inspect model.tflite", cause)
    else:
        assert re.search(f"(?s)unsupported:\n.*{cause}", tvmc("inspect model.tflite").out)
    for function in qext.compile, qext.verify, qext.frontend.from_tflite:
        with pytest.raises(qext.Error, match=cause):
            function("model.tflite")


@pytest.mark.parametrize("command", ["compile", "compile -f standalone", "verify"])
def test_a_mistaken_flag_is_quoted(tvmc, command):
    target = "--target 'llvm -mtriple=x86_64-linux-gnu -mcpu=haswel'"
    assert_refused(tvmc, f"{command} chain.tflite {target}", "'haswel'.*did you mean 'haswell'")
    assert_refused(tvmc, f"{command} chain.tflite --input-shapes x:[1,16]", f"no input 'x'.*'{CHAIN_INPUT}'")
    assert_refused(tvmc, f"{command} chain.tflite --input-shapes {CHAIN_INPUT}:[1,15]", "FULLY_CONNECTED, 'first'")


def npy_with_header(header):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def npz_with_field(offset, value):
    """With one byte of the zip's directory entry replaced."""
    content = bytearray(saved(np.savez, **{CHAIN_INPUT: noise()}))
    content[content.index(b"PK\x01\x02") + offset] = value
    return bytes(content)


def zip_of_text():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("labels.txt", "cat")
    return file.getvalue()


BROKEN_INPUTS = {
    "floats": (saved(np.save, noise().astype(np.float32)), "must be int8, got float32; quantize it first"),
    "objects": (saved(np.save, np.array([{}])), "cannot read 'x'"),
    "short npy": (saved(np.save, noise())[:-1], "cannot read 'x'"),
    "short npz": (saved(np.savez, noise())[:-30], "cannot read 'x'"),
    "open header": (npy_with_header("{'shape': ("), "cannot read 'x'"),
    "huge": (npy_with_header(f"{{'descr': 'i1', 'fortran_order': False, 'shape': ({2**60},)}}"), "cannot read 'x'"),
    "encrypted": (npz_with_field(8, 1), "cannot read 'x'.*encrypted"),
    "unknown compression": (npz_with_field(10, 99), "cannot read 'x'.*compression"),
    "zip of text": (zip_of_text(), "'labels.txt' is not an array"),
}


@pytest.mark.parametrize("name", BROKEN_INPUTS)
def test_a_broken_file_of_inputs(tvmc, name):
    content, cause = BROKEN_INPUTS[name]
    Path("x").write_bytes(content)
    assert_refused(tvmc, "run chain.tar -i x -o y.npz", cause)


def test_an_archive_that_is_cut_anywhere(tvmc):
    content = Path("chain.tar").read_bytes()
    for length in range(1, len(content.rstrip(b"\0")), 509):
        Path("short.tar").write_bytes(content[:length])
        with pytest.raises(qext.ArchiveError, match="truncated"):
            qext.load("short.tar")
    for length in 100, 4000:
        Path("short.tar").write_bytes(content[:length])
        for command in "run", "inspect":
            assert_refused(tvmc, f"{command} short.tar", "truncated")


def test_a_compressed_archive_runs_unless_it_is_damaged(tvmc):
    content = gzip.compress(Path("chain.tar").read_bytes())
    Path("chain.tgz").write_bytes(content)
    assert tvmc("run chain.tgz -i x.npz --print-top 8") == tvmc("run chain.tar -i x.npz --print-top 8")
    for position in range(20, len(content), 199):
        for broken in content[:position], content[:position] + b"\xff" * 8 + content[position + 8 :]:
            Path("chain.tgz").write_bytes(broken)
            assert_refused(tvmc, "run chain.tgz", "truncated|damaged")


def test_verify_survives_a_kernel_of_the_interpreter_that_traps(tvmc):
    a, b = Tensor("int32", (1,), name="a"), Tensor("int32", (1,), name="b")
    Path("model").write_bytes(serialize(Op("FLOOR_MOD", [a, b], a.like())))
    np.savez("x.npz", a=np.int32([-(2**31)]), b=np.int32([-1]))
    assert_refused(tvmc, "verify model -i x.npz", "no reference: the interpreter crashed")
