"""The tuned AArch64 kernels under QEMU, each on a CPU that has its instructions and no later ones."""

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.target import this_cpu
from tests.support.cases import CASES, draw
from tests.support.cases.activation import rectifier, squash
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.matmul import matmul
from tests.support.cases.pool import pool
from tests.support.cases.resize import resize
from tests.support.cross import Platform
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.real_models import EXHAUSTIVE, needs_real_models, real_model

# The target's options, QEMU's CPU, and the instruction that the set is for.
SETS = {
    "neon": ("-mcpu=cortex-a53", "cortex-a53", "smlal"),
    "neon-dotprod": ("-mcpu=cortex-a76", "cortex-a76", "sdot"),
    "neon-i8mm": ("-mcpu=cortex-a76 -mattr=+i8mm", "max,sve=off", "smmla"),
}
every_set = pytest.mark.parametrize("name", SETS)


def platform(name):
    options, cpu, _ = SETS[name]
    return Platform(f"llvm -mtriple=aarch64-linux-gnu {options}", "aarch64-linux-gnu-gcc", f"qemu-aarch64 -cpu {cpu}")


def network(dtype):
    """Reaches each of the set's primitives."""
    rng = np.random.default_rng(0)
    stem = conv(rng, dtype, 3, 16, stride=(2, 2), size=(13, 18), batch=1, activation="RELU6")
    expand = conv(rng, stem.output, 16, 35, (1, 1))
    gate = Op("LOGISTIC", [expand.output], Tensor(dtype, expand.output.shape, 1 / 256, np.iinfo(dtype).min))
    depthwise = conv(rng, gate.output, 35, 35, depthwise=True)
    project = conv(rng, depthwise.output, 35, 16, (1, 1))
    total = binary(rng, "ADD", (stem.output, project.output))
    return serialize([stem, expand, gate, depthwise, project, total, conv(rng, total.output, 16, 9)])


def other_steps():
    """The kernels between convolutions, and those of a transformer."""
    rng = np.random.default_rng(0)
    spectrum, scores = Tensor("complex64", (5, 1, 33)), Tensor("uint8", (19, 21))
    return serialize(
        [
            resize(rng, "RESIZE_BILINEAR", "uint8", shape=(1, 3, 4, 21), output_size=(6, 8), half_pixel=True),
            resize(rng, "RESIZE_BILINEAR", "int8"),
            rectifier(rng, "PRELU", "int8", shape=(1, 5, 6, 40)),
            squash(rng, "SOFTMAX", "int8", shape=(9, 70)),
            matmul(rng, "int8", (2,), (2,), sizes=(7, 36, 20)),
            Op("ARG_MAX", [scores, constant(1)], Tensor("int32", (19,)), {"output_type": "int32"}),
            Op("RFFT2D", [Tensor("float32", (5, 1, 64)), constant([1, 64])], spectrum),
            Op("COMPLEX_ABS", [spectrum], Tensor("float32", spectrum.shape)),
        ]
    )


@every_set
def test_the_target_selects_its_kernels(name):
    dumps = {}
    options = CompileOptions(platform(name).target, dump=dumps.__setitem__, dump_formats=("asm",))
    model = compile_with(draw("conv__int8_3_to_17_stride2"), options)
    assert f" {name} (" in model.manifest.steps[0].kernel
    assert SETS[name][2] in dumps["asm"]
    if model.manifest.architecture != this_cpu.architecture():
        with pytest.raises(qext.TargetError, match="aarch64"):
            model.run(np.zeros(model.inputs[0].shape, "int8"))


@every_set
def test_kernels_equal_the_interpreter(name):
    models = {"int8": network("int8"), "dense": draw("dense__uint8_ties")}
    models["window_sums"] = draw("conv__uint8_40_to_33_constant_channel")
    if EXHAUSTIVE:
        families = "binary", "conv", "dense", "matmul", "pool", "reduce"
        chosen = [case for case in CASES if case.startswith(families) and "int" in case]
        models |= {"uint8": network("uint8"), "steps": other_steps(), **{case: draw(case) for case in chosen}}
    platform(name).assert_exact(models)


def test_float_kernels_agree_with_the_interpreter():
    rng = np.random.default_rng(0)
    stem = conv(rng, "float32", 3, 16, stride=(2, 2), size=(23, 24), batch=1)
    swish = Op("HARD_SWISH", [stem.output], stem.output.like())
    body = conv(rng, swish.output, 16, 32)
    pooled = pool(rng, "MAX_POOL_2D", body.output, (2, 2), (2, 2))
    platform("neon").assert_exact({"floats": serialize([stem, swish, body, pooled, conv(rng, pooled.output, 32, 2)])})


@every_set
@needs_real_models
@pytest.mark.skipif(not EXHAUSTIVE, reason="set QEXT_EXHAUSTIVE=1")
def test_real_models_equal_the_interpreter(name):
    names = "mlperf_tiny_kws_int8", "mlperf_tiny_resnet8_int8", "mlperf_tiny_vww_int8", "mnist_lstm_int8"
    platform(name).assert_exact({model: real_model(model).read_bytes() for model in names})
